"""Checkpoints made from others: entries left out, renamed, cast or replaced. Ties and notes follow their entries."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.errors import DTypeError, OptionError, RangeError
from paramkit.formats.native.notes import NotedContents, Notes
from paramkit.sources.base import Source
from paramkit.sources.composite import cast
from paramkit.sources.scans import overflows
from paramkit.trees.walk import Walk
from paramkit.values import patterns
from paramkit.values.casting import may_overflow
from paramkit.values.dtypes import DType, Kind, limits
from paramkit.values.layout import Layout
from paramkit.values.names import KeyPath, dotted, listed, shown
from paramkit.values.wrapped import Wrapped


class Entry(NamedTuple):
    """What takes the place of an old entry, and its notes. Entries of equal `tie` share one tensor."""

    name: str
    value: Any
    tie: Hashable = None
    layout: Layout | None = None


def entry_of(checkpoint: Checkpoint, name: str) -> Entry:
    if name in checkpoint.constants:
        return Entry(name, checkpoint.constants[name])
    return Entry(name, checkpoint.sources[name], checkpoint.tie_key(name), checkpoint.notes.layouts.get(name))


class Edited(Checkpoint):
    """`changes` gives the entries that replace each old one; any other stays. `flat` gives up the nesting."""

    def __init__(self, old: Checkpoint, changes: Mapping[str, Sequence[Entry]], flat: bool = False) -> None:
        paths = paths_in(old)
        entries = {name: changes[name] if name in changes else [entry_of(old, name)] for name in paths}
        _refuse_clashes(entries)
        origins: dict[int, tuple[str, Entry]] = {}  # by Source, since the new tree may escape names differently
        placed: dict[KeyPath, list[tuple[str | None, Any]]] = {}
        for name, successors in entries.items():
            placed[paths[name]] = []
            for entry in successors:
                value = entry.value
                if isinstance(value, Source):
                    value = value.labelled(value.convention, value.role) if id(value) in origins else value
                    origins[id(value)] = name, entry
                placed[paths[name]].append((None if entry.name == name else entry.name, value))
        notes = Notes()
        tree = _rebuilt(old.tree, placed, flat)
        contents = NotedContents(old.format, tree, old.files, None, old.metadata, old.verify_crcs, notes=notes)
        super().__init__(contents, old.label)
        conventions = {source.convention for source in self.sources.values()}
        self.convention = conventions.pop() if len(conventions) == 1 else None
        self._origins = {name: origins[id(source)] for name, source in self.sources.items()}
        self._old = old  # whose live tensors the tie keys refer to
        self._copy_notes(old.notes, notes)

    def _copy_notes(self, old: Notes, notes: Notes) -> None:
        tables: list[tuple[Any, Any]] = [(old.attrs, notes.attrs), (old.tags, notes.tags)]
        for before, after in [*tables, (old.settings, notes.settings)]:
            after.update({name: before[origin] for name, (origin, _) in self._origins.items() if origin in before})
        notes.layouts.update({name: entry.layout for name, (_, entry) in self._origins.items() if entry.layout})
        new_names = {origin: name for name, (origin, _) in self._origins.items()}
        for owner, members in old.members.items():
            if all(member in new_names for member in members):
                notes.members[owner] = [new_names[member] for member in members]

    def tie_key(self, name: str) -> Hashable:
        return self._origins[name][1].tie


def paths_in(checkpoint: Checkpoint) -> dict[str, KeyPath]:
    """Where each entry is in the stored structure, in which a model is one dict."""
    if checkpoint.tree is checkpoint.sources:
        return {name: (name,) for name in checkpoint.sources}
    return {slot.name: slot.path for slot in Walk(checkpoint.tree, anything=True).leaves}


def _refuse_clashes(entries: Mapping[str, Sequence[Entry]]) -> None:
    counts = Counter(entry.name for successors in entries.values() for entry in successors)
    for clash in [name for name, count in counts.items() if count > 1]:
        olds = [name for name, successors in entries.items() if any(entry.name == clash for entry in successors)]
        raise OptionError(f"{listed(olds)} would get the same name, {shown(clash)}; rename or leave out one")


def _children(node: Any) -> Mapping[Any, Any] | None:
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    return node.children if isinstance(node, Wrapped) else node if isinstance(node, dict) else None


def _nodes(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    yield path, node
    for key, child in (_children(node) or {}).items():
        yield from _nodes(child, (*path, key))


def _rebuilt(tree: Any, placed: Mapping[KeyPath, Sequence[tuple[str | None, Any]]], flat: bool) -> Any:
    """A value with a new name goes in the innermost of its old containers whose name still starts it."""
    if () in placed and [name for name, _ in placed[()]] == [None]:
        return placed[()][0][1]
    if flat or () in placed:
        return {dotted(path) if name is None else name: value for path in placed for name, value in placed[path]}
    containers = {path: node for path, node in _nodes(tree) if path not in placed}
    contents: dict[KeyPath, dict[Any, Any]] = {path: {} for path in containers}
    for path, _ in _nodes(tree):
        if path and path in containers:
            contents[path[:-1]][_Inner(path)] = None
        for name, value in placed.get(path, ()):
            home, key = path[:-1], path[-1]
            if name is not None:
                while home and not name.startswith(dotted(home) + "."):
                    home = home[:-1]
                key = name[len(dotted(home)) + 1 :] if home else name
            contents[home][key] = value

    def build(path: KeyPath) -> Any:
        children: dict[Any, Any] = {}
        for key, value in contents[path].items():
            if isinstance(key, _Inner):
                value = build(key.path)
                if _children(containers[key.path]) and not _children(value):  # all that it held has left
                    continue
                key = key.path[-1]
            if key in children:
                raise OptionError(f"{shown(dotted((*path, key)))} would name an entry and a container; rename one")
            children[key] = value
        old = containers[path]
        if isinstance(old, Wrapped) and children.keys() == old.children.keys():
            return replace(old, children=children)
        is_sequence = isinstance(old, list | tuple) and list(children) == list(range(len(children)))
        return type(old)(children.values()) if is_sequence else children

    return build(())


class _Inner(NamedTuple):
    """Keeps a container's place among its siblings."""

    path: KeyPath


def refuse_idle(option: str, idle: Collection[str], checkpoint: Checkpoint) -> None:
    for pattern in idle:
        raise OptionError(
            f"the {option} pattern {pattern!r} matches no name in {checkpoint.label}, "
            f"which has {listed(checkpoint.sources, 4) or 'no tensors'}; correct or remove it"
        )


def selected(checkpoint: Checkpoint, select: Collection[str], ignore: Collection[str]) -> Checkpoint:
    """The entries that `select` matches, or all if it is empty, but for those that `ignore` matches."""
    names = checkpoint.sources.keys() | checkpoint.constants.keys()
    kept, idle = patterns.select(select, names) if select else (names, [])
    refuse_idle("select", idle, checkpoint)
    ignored, idle = patterns.select(ignore, names)
    refuse_idle("ignore", idle, checkpoint)
    dropped = [name for name in names if name not in kept or name in ignored]
    return Edited(checkpoint, dict.fromkeys(dropped, ())) if dropped else checkpoint


def renamed(checkpoint: Checkpoint, rename: patterns.Rename) -> Checkpoint:
    new_names, idle = patterns.renamed(rename, checkpoint.sources | checkpoint.constants)
    refuse_idle("rename", idle, checkpoint)
    return Edited(checkpoint, {old: [entry_of(checkpoint, old)._replace(name=new)] for old, new in new_names.items()})


def relabelled(checkpoint: Checkpoint, convention: str) -> Checkpoint:
    entries = [entry_of(checkpoint, name) for name in checkpoint]
    return Edited(checkpoint, {e.name: [e._replace(value=e.value.labelled(convention, e.value.role))] for e in entries})


def laid_out(checkpoint: Checkpoint, layouts: Mapping[str, Layout]) -> Checkpoint:
    """With these layouts, and no others."""
    return Edited(checkpoint, {n: [entry_of(checkpoint, n)._replace(layout=layouts.get(n))] for n in checkpoint})


def floats_as(checkpoint: Checkpoint, dtype: DType) -> Checkpoint:
    """Floats rounded to `dtype`, but for step counts. Reads those that might overflow, and refuses if one does."""
    if limits(dtype).kind != Kind.FLOAT:
        raise DTypeError(f"only floats are cast, and only to a floating-point dtype, which {dtype} is not")
    floats = [entry_of(checkpoint, name) for name, s in checkpoint.items() if limits(s.dtype).kind == Kind.FLOAT]
    floats = [entry for entry in floats if entry.value.shape or entry.name.rpartition(".")[2] != "step"]
    risky = list({entry.tie: entry for entry in floats if may_overflow(entry.value.dtype, dtype)}.values())
    if found := overflows([(entry.value, dtype) for entry in risky]):
        values = [f"{risky[index].name} ({found[index]:g})" for index in sorted(found)]
        raise RangeError(f"{dtype} cannot hold the values of {listed(values)}; choose a dtype of wider range")
    return Edited(checkpoint, {entry.name: [entry._replace(value=cast(entry.value, dtype))] for entry in floats})
