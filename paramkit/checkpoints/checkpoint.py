"""Named Sources, from a file or from a live tree."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, NoReturn, Self

from paramkit.errors import MissingEntryError, ParamkitError, UnsupportedError
from paramkit.formats import detect
from paramkit.formats.contents import Contents
from paramkit.formats.native import index
from paramkit.formats.native.notes import NotedContents, Notes
from paramkit.params.given import filled_source
from paramkit.sources import integrity
from paramkit.sources.base import Source
from paramkit.sources.held import Held, Placement
from paramkit.trees.slot import Slot
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import dtype_named
from paramkit.values.names import listed, printable
from paramkit.values.regions import Region


class Checkpoint(Mapping[str, Source]):
    """A mapping from dotted names to Sources. No tensor data is read until one of them is."""

    def __init__(self, contents: Contents, label: str) -> None:
        self.label = label
        self.format, self.convention, self.metadata = contents.format, contents.convention, contents.metadata
        self.tree = contents.tree  # the stored structure, with Sources for tensors
        self.files, self._deep_check = contents.files, contents.deep_check and cache(contents.deep_check)
        self._notes = contents.notes if isinstance(contents, NotedContents) else Notes()
        self.sources: dict[str, Source]
        self.constants: dict[str, Any] = {}  # the leaves that are no tensors, such as a step count
        tree = self.tree
        is_flat = type(tree) is dict and set(map(type, tree)) <= {str}
        if is_flat and all(issubclass(cls, Source) for cls in set(map(type, tree.values()))):
            self.sources = tree
        else:
            self.sources = {slot.name: slot.tensor for slot in self.walk.sources}
            self.constants = {slot.name: slot.tensor for slot in self.walk.constants}

    @cached_property
    def walk(self) -> Walk:
        return Walk(self.tree, anything=True)

    @property
    def notes(self) -> Notes:
        return self._notes

    @property
    def tags(self) -> dict[str, str]:
        """`notes.tags`, which a live tree can give without gathering the other notes."""
        return self._notes.tags

    @cached_property
    def ties(self) -> list[list[str]]:
        """The groups of names that share one tensor."""
        groups: dict[Hashable, list[str]] = {}
        for name in self.sources:
            groups.setdefault(self.tie_key(name), []).append(name)
        return [names for names in groups.values() if len(names) > 1]

    def tie_key(self, name: str) -> Hashable:
        source = self.sources[name]
        return source.identity() if 0 not in source.shape else id(source)

    @property
    def has_checksums(self) -> bool:
        return bool(self._deep_check) or self.format in ("paramkit", "sharded")

    def verify(self) -> None:
        """Check every checksum that the format carries, and raise FormatError on a mismatch."""
        integrity.verify(self.sources.values())
        self.verify_crcs()

    def verify_crcs(self) -> None:
        """Only the checksums that are too slow for every load. A file is read for them once."""
        if self._deep_check:
            self._deep_check()

    def close(self) -> None:
        for file in self.files:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Source:
        if name not in self.sources:
            raise MissingEntryError(f"{self.label} has no entry {name!r}; it has {listed(self.sources) or 'none'}")
        return self.sources[name]

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.label}: {self.format}, {len(self)} tensors>"


class NotedEntries(dict[str, Any]):
    """Sources by name that keep the attributes, tags and settings of the entries they were made from."""

    def __init__(self, entries: Mapping[str, Any], notes: Notes, origins: Mapping[str, Sequence[str]]) -> None:
        """A joined entry has what all its `origins` agree on. One that is not listed there keeps its own."""
        super().__init__(entries)
        self.notes = Notes()
        for table in "attrs", "tags", "settings":
            for name in entries if (old := getattr(notes, table)) else ():
                first, *others = [old.get(origin) for origin in origins.get(name, [name])]
                if first is not None and all(other == first for other in others):
                    getattr(self.notes, table)[name] = first


class LiveCheckpoint(Checkpoint):
    """A model, or a tree of models, arrays and Sources. Its Sources are views of the tensors' memory."""

    def __init__(self, tree: Any) -> None:
        self.walk = walk = Walk(tree)
        self._notes = tree.notes if isinstance(tree, NotedEntries) else Notes()
        self._slots = {slot.name: slot for slot in walk.tensors}
        tensors = {slot.name: _source_of(slot) for slot in walk.tensors}
        constants = {slot.name: slot.tensor for slot in walk.constants}
        found = tensors | {slot.name: slot.tensor for slot in walk.sources}
        self.sources = {slot.name: found[slot.name] for slot in walk.leaves if slot.name not in constants}
        self.constants = constants
        conventions = {source.convention for source in self.sources.values()}
        self.convention = conventions.pop() if len(conventions) == 1 else None
        self.label, self.format, self.metadata = f"the {type(tree).__name__}", "live", {}
        self.files, self._deep_check = [], None

    @cached_property
    def tree(self) -> Any:
        return self.walk.skeleton(lambda slot: self.sources.get(slot.name, slot.tensor))

    @cached_property
    def notes(self) -> Notes:
        given = self._notes
        notes = Notes(dict(given.attrs), {}, self.tags, dict(given.settings), members(self.walk))
        for name, slot in self._slots.items():
            if (attrs := slot.attrs()) is not None:
                notes.attrs[name] = attrs
            if isinstance(source := self.sources[name], Held) and source.placement.layout:
                notes.layouts[name] = source.placement.layout
            if slot.role and (settings := slot.settings()):
                notes.settings[name] = dict(settings)
        return notes

    @cached_property
    def tags(self) -> dict[str, str]:
        found = {name: tag for name, slot in self._slots.items() if (tag := slot.backend.tag(slot.tensor))}
        return self._notes.tags | found

    def tie_key(self, name: str) -> Hashable:
        return self._slots[name].identity() if name in self._slots else super().tie_key(name)


class Unreadable(Source):
    """A tensor that has no values to give. That matters only if something wants them."""

    __slots__ = ("error", "placement")

    def __init__(self, slot: Slot, error: ParamkitError) -> None:
        try:
            shape, dtype, _ = slot.describe()
        except ParamkitError:
            shape, dtype = None, dtype_named("float32")
        super().__init__(tuple([size or 1 for size in shape or ()]), dtype, slot.convention)
        self.role, self.error = slot.role, error
        self.placement: Placement | None = None  # so that a save tells the other ranks of the error
        with suppress(ParamkitError):
            self.placement = slot.backend.placement(slot.tensor)

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        raise self.error

    def read(self, region: Region, out: Any) -> NoReturn:
        raise self.error


def _source_of(slot: Slot) -> Source:
    try:
        return filled_source(slot)
    except ParamkitError as error:
        return Unreadable(slot, error)


def members(walk: Walk) -> dict[str, list[str]]:
    """For each optimiser whose parameters are all in the tree, their names in its order."""
    if not walk.states:
        return {}
    names = {id(slot.tensor): slot.name for slot in sorted(walk.tensors, key=lambda slot: slot.name, reverse=True)}
    found = {
        state.name: [names.get(id(member), "") for member in state.rule.members(state.owner)]
        for state in walk.states
        if state.rule.members
    }
    return {name: listing for name, listing in found.items() if all(listing)}


def open(path: str | os.PathLike[str], *, verify: bool = True) -> Checkpoint:
    """Open a file or folder of any format that paramkit reads, or "hf://owner/name". Only headers are read.

    `verify=False` skips checksums, to salvage a damaged file.
    """
    if not isinstance(path, str | os.PathLike):
        raise UnsupportedError(f"expected a path, found a {type(path).__qualname__}; for a model, use pk.parameters")
    local: str | os.PathLike[str] = os.path.expanduser(path)
    if isinstance(path, str) and path.startswith("hf://"):
        from paramkit.checkpoints import hub

        local = hub.download(path)
    if background := sys.modules.get("paramkit.checkpoints.background"):  # or nothing has been saved
        background.wait_for_path(local)
    contents = _read(os.fspath(local), verify)
    if not verify:
        contents.deep_check = None
        for file in contents.files:
            file.checksums = None
    elif isinstance(contents, NotedContents) and contents.damage:
        raise contents.damage
    return Checkpoint(contents, printable(os.fspath(path)))


def _read(path: str, verify: bool) -> Contents:
    folder = os.path.dirname(path) or "." if os.path.basename(path) == index.NAME and os.path.isfile(path) else path
    if not os.path.isdir(folder):
        return detect.read(path)
    from paramkit.formats.native import sharded_reader

    return sharded_reader.read(folder, verify)


def as_checkpoint(source: Any, *, verify: bool = True) -> Checkpoint:
    if isinstance(source, Checkpoint):
        return source
    return open(source, verify=verify) if isinstance(source, str | os.PathLike) else LiveCheckpoint(source)
