"""The manifest: everything about a checkpoint but its tensors' bytes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec

from paramkit.attrs import Attrs
from paramkit.conventions.tables import check_convention
from paramkit.formats.contents import MAX_NESTING
from paramkit.formats.native.notes import Notes
from paramkit.sources.base import Source
from paramkit.values import plain
from paramkit.values.layout import Layout
from paramkit.values.names import KeyPath, dotted
from paramkit.values.role import BOOKKEEPING, Role
from paramkit.values.wrapped import Wrapped

KEY = "paramkit"
VERSION = 1

_Index = Annotated[int, msgspec.Meta(ge=0)]


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is known about an entry. Models repeat a few labels many times."""

    convention: str | None = None
    role: Role | None = None
    attrs: str | None = None
    layout: str | None = None
    tag: str | None = None
    settings: str | None = None


class Manifest(msgspec.Struct, omit_defaults=True):
    version: int
    names: list[str]
    labels: list[Label]
    label_of: list[_Index]
    convention: str | None = None
    tree: Any = None  # None: one dict, whose keys are `names`
    stored_as: dict[str, str] = {}  # entries whose bytes are under another name, such as ties
    dtypes: dict[str, str] = {}  # stored names whose dtype safetensors lacks: U8, with a last axis of bytes
    members: dict[str, list[str]] = {}


class _Versioned(msgspec.Struct):
    version: int


def version_of(text: str | bytes) -> int:
    return msgspec.json.decode(text, type=_Versioned).version


def describe(tree: Any, sources: Mapping[str, Source], notes: Notes, convention: str | None) -> Manifest:
    """`sources` has the tensors of `tree` in its order, under their dotted names."""
    keys: dict[tuple[Any, ...], int] = {}
    attrs, layouts, tags, settings = notes.attrs.get, notes.layouts.get, notes.tags.get, notes.settings.get
    label_of = [
        keys.setdefault(
            (
                s.convention,
                s.role,
                attrs(name),
                (cut := layouts(name)) and (cut, len(cut.spec)),  # equality overlooks trailing Nones
                tags(name),
                (found := settings(name)) and tuple(found.items()),
            ),
            len(keys),
        )
        for name, s in sources.items()
    ]
    labels = [
        Label(
            label,
            role,
            a and a.to_json(),
            layout and layout[0].to_json(),
            tag,
            _settings_json(items) if items else None,
        )
        for label, role, a, layout, tag, items in keys
    ]
    is_flat = type(tree) is dict and list(tree) == list(sources) and all(isinstance(s, Source) for s in tree.values())
    encoded = None if is_flat else _encode(tree, (), iter(range(len(sources))).__next__)
    return Manifest(VERSION, list(sources), labels, label_of, convention, encoded, members=notes.members)


def _settings_json(items: Sequence[tuple[str, Any]]) -> str:
    return msgspec.json.encode(plain.encode(dict(items))).decode()


def _encode(node: Any, path: KeyPath, next_index: Callable[[], int]) -> Any:
    if isinstance(node, Source):
        return next_index()
    cls = type(node)
    if cls in (list, tuple):
        return {cls.__name__: [_encode(child, (*path, i), next_index) for i, child in enumerate(node)]}
    name = dotted(path) or "the root"
    if not isinstance(node, dict | Wrapped):
        return {"value": plain.encode(node, name)}
    children = node.children if isinstance(node, Wrapped) else node
    record = {
        "keys": plain.encode(list(children), f"a key of {name}"),
        "dict": [_encode(child, (*path, key), next_index) for key, child in children.items()],
    }
    if isinstance(node, Wrapped):
        record |= {"class": node.name, "aux": plain.encode(node.aux, f"the auxiliary data of {name}")}
    return record


def restore(manifest: Manifest, sources: list[Source]) -> tuple[Any, Notes]:
    """Label `sources`, one per name, and put them in their tree. Raises ValueError or the like if it is malformed."""
    check_convention(manifest.convention)
    notes = Notes(members=manifest.members)
    names: list[list[str]] = [[] for _ in manifest.labels]
    meanings = [(label.convention, _checked(label.role)) for label in manifest.labels]
    for name, source, index in zip(manifest.names, sources, manifest.label_of, strict=True):
        source.convention, source.role = meanings[index]
        names[index].append(name)
    for label, bearers in zip(manifest.labels, names, strict=True):
        check_convention(label.convention)
        if label.attrs is not None:
            notes.attrs.update(dict.fromkeys(bearers, Attrs.from_json(label.attrs)))
        if label.layout is not None:
            notes.layouts.update(dict.fromkeys(bearers, Layout.from_json(label.layout)))
        if label.tag is not None:
            notes.tags.update(dict.fromkeys(bearers, label.tag))
        if label.settings is not None:
            settings = dict(plain.decode(msgspec.json.decode(label.settings)))
            notes.settings.update(dict.fromkeys(bearers, settings))
    if manifest.tree is None:
        return dict(zip(manifest.names, sources, strict=True)), notes
    return _decode(manifest.tree, sources, MAX_NESTING), notes


def _checked(role: Role | None) -> Role | None:
    if role and (role.depth < 1 or not all(role.parts)):
        raise ValueError(f"{role} is no role")
    return BOOKKEEPING if role == BOOKKEEPING else role


def _decode(node: Any, sources: list[Source], room: int) -> Any:
    if type(node) is int:
        return sources[node]
    if "value" in node:
        return plain.decode(node["value"])
    if not room:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
    kind = "list" if "list" in node else "tuple" if "tuple" in node else "dict"
    children = [_decode(child, sources, room - 1) for child in node[kind]]
    if kind != "dict":
        return children if kind == "list" else tuple(children)
    by_key = dict(zip(plain.decode(node["keys"]), children, strict=True))
    return Wrapped(str(node["class"]), plain.decode(node["aux"]), by_key) if "class" in node else by_key
