"""Moving attributes without the weights."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from paramkit.attrs import Attrs
from paramkit.attrs.text import parsed
from paramkit.errors import FormatError, OptionError, UnsupportedError, storage_error
from paramkit.formats.atomic import replacing
from paramkit.params.initial import canonical_names
from paramkit.training.selection import holders
from paramkit.trees.walk import Walk
from paramkit.values.collector import collector_paused
from paramkit.values.names import listed, printable, shown

Path = str | os.PathLike[str]


class _File(msgspec.Struct, forbid_unknown_fields=True):
    paramkit_attrs: Literal[1]  # the version of the format
    attrs: dict[str, msgspec.Raw]


class Applied(NamedTuple):
    """The exported names, without the prefix, that were applied, and those for which the model has no parameter."""

    applied: list[str]
    skipped: list[str]


def export_attrs(model: Any, path: Path | None = None) -> dict[str, Attrs]:
    """The attributes of every parameter, by canonical name. With `path` they are also written there as JSON."""
    with collector_paused():
        slots = Walk(model).tensors
        found = {name: attrs for slot in slots if (attrs := slot.attrs()) for name in canonical_names(slot)}
    if path is not None:
        content = _File(1, {name: msgspec.Raw(attrs.to_json()) for name, attrs in found.items()})
        with replacing(os.path.expanduser(path)) as stream:
            stream.write(msgspec.json.encode(content))
    return found


def apply_attrs(model: Any, attrs: Mapping[str, Attrs] | Path, prefix: str = "") -> Applied:
    """Give what `export_attrs` returned or wrote to the parameters called `prefix` plus each name.

    A dot is added to a prefix that finds nothing as it is. Names that the model lacks are skipped and reported, with a
    warning if that is all of them. Nothing changes on an error.
    """
    given = _read(attrs) if isinstance(attrs, str | os.PathLike) else _checked(attrs)
    if not isinstance(prefix, str):
        raise OptionError(f"prefix is a string such as 'backbone.', not {prefix!r}")
    used: set[str] = set()
    writes = []
    with collector_paused():
        found = [(holder, holder.names()) for holder in holders(Walk(model).tensors)]
        known = {name for _, own in found for name in own}
        prefix = next((start for start in (prefix, prefix + ".") if any(start + n in known for n in given)), prefix)
        wanted = {prefix + name: value for name, value in given.items()}
        for holder, own in found:
            if names := [name for name in own if name in wanted]:
                new = wanted[names[0]]
                if any(wanted[name] != new for name in names[1:]):
                    raise OptionError(f"{listed(set(names))} are one parameter, but get different attributes; keep one")
                used.update(names)
                if new != holder.attrs:
                    writes.append((holder.slots[0], new))
        for slot, new in writes:
            slot.set_attrs(new)
    if given and not used:
        warnings.warn(
            f"no attributes were applied: expected parameters called {listed(wanted)}, found "
            f"{listed([own[0] for _, own in found]) or 'none'}; check the model and prefix=",
            stacklevel=2,
        )
    return Applied([name for name in given if prefix + name in used], [n for n in given if prefix + n not in used])


def _checked(attrs: Any) -> Mapping[str, Attrs]:
    if not isinstance(attrs, Mapping):
        raise UnsupportedError(f"expected what export_attrs returns or a path, found a {type(attrs).__qualname__}")
    for name, value in attrs.items():
        if not isinstance(name, str) or not isinstance(value, Attrs):
            raise UnsupportedError(f"expected names with pk.Attrs, found {name!r} with a {type(value).__qualname__}")
    return attrs


def _read(path: Path) -> dict[str, Attrs]:
    label = printable(os.fspath(path))
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            content = msgspec.json.decode(stream.read(), type=_File)
    except OSError as error:
        raise storage_error(path, error) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(
            f"{label} is not what export_attrs writes: {printable(str(error)[:300])}. "
            "For a checkpoint, use pk.load(..., attrs=True)"
        ) from None
    found = {}
    for name, raw in content.attrs.items():
        try:
            found[name] = parsed(bytes(raw))
        except FormatError as error:
            raise FormatError(f"{label}: {shown(name)}: {error}") from None
    return found
