"""Regrouping a source's entries without reading them. Each function returns every entry, as a dict of Sources."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from paramkit.checkpoints.checkpoint import Checkpoint, NotedEntries, as_checkpoint
from paramkit.conventions.tables import COMPOSITES, CONVENTIONS
from paramkit.conventions.translate import as_linear
from paramkit.errors import OptionError, ParamkitError, ShapeError
from paramkit.sources.base import Source
from paramkit.sources.composite import join
from paramkit.values import patterns
from paramkit.values.names import listed, shown
from paramkit.values.role import Role

Changes = list[tuple[str, Source, list[str]]]  # each new entry, and the old ones that it is made from


def fuse(source: Any, parts: Sequence[str], whole: str, *, axis: int | None = None) -> dict[str, Any]:
    """Join entries along their outputs, as in `fuse(source, ["**.q.*", "**.k.*", "**.v.*"], "**.qkv.*")`."""
    checkpoint = as_checkpoint(source)
    sources = checkpoint.sources
    found = [_by_new_name(pattern, whole, sources) for pattern in _several(parts)]
    changes: Changes = []
    for name in dict.fromkeys(name for names in found for name in names):
        if absent := [pattern for pattern, names in zip(parts, found, strict=True) if name not in names]:
            raise OptionError(
                f"cannot make {shown(name)}: {absent[0]!r} has no entry for it; add one, or narrow the patterns"
            )
        pieces = [_as_part(sources[names[name]]) for names in found]
        changes.append(
            (name, _joined(name, pieces, _output_axis(name, pieces[0], axis)), [names[name] for names in found])
        )
    return _changed(checkpoint, changes)


def split(
    source: Any, whole: str, parts: Sequence[str], *, axis: int | None = None, sizes: Sequence[int] | None = None
) -> dict[str, Any]:
    """Cut entries along their outputs, the reverse of `fuse`. The parts are equal unless `sizes` are given."""
    checkpoint = as_checkpoint(source)
    sources = checkpoint.sources
    found = [{old: new for new, old in _by_new_name(whole, part, sources).items()} for part in _several(parts)]
    changes: Changes = []
    for name in found[0]:
        joined = _as_part(sources[name])
        along = _output_axis(name, joined, axis)
        lengths = sizes or [joined.shape[along] // len(parts)] * len(parts)
        if len(lengths) != len(parts) or sum(lengths) != joined.shape[along] or min(lengths) < 0:
            raise ShapeError(
                f"{shown(name)}: axis {along} of shape {joined.shape} does not divide into {len(parts)} parts of "
                f"{list(lengths)}; pass axis= or sizes="
            )
        for names, bounds in zip(found, pairwise([0, *accumulate(lengths)]), strict=True):
            changes.append((names[name], joined[*[slice(None)] * along, slice(*bounds)], [name]))
    return _changed(checkpoint, changes)


def stack(source: Any, layers: str) -> dict[str, Any]:
    """Stack repeated layers along a new first axis, for scan: with "h.*", each `h.0.x`, `h.1.x`, ... becomes `h.x`."""
    checkpoint = as_checkpoint(source)
    sources = checkpoint.sources
    outer = _outer(layers)
    groups: dict[tuple[str, str], dict[int, str]] = {}
    counts: dict[str, int] = {}
    for name in _matching(f"{layers}.**", sources):
        *_, index, inner = patterns.captures(f"{layers}.**", name)
        if index.isdecimal():
            head = name[: len(name) - len(inner) - bool(inner) - len(index) - 1] if outer else ""
            groups.setdefault((head, inner), {})[int(index)] = name
            counts[head] = max(counts.get(head, 0), int(index) + 1)
    if not groups:
        raise OptionError(f"the last * of {layers!r} matches no index; it should stand for 0, 1, ...")
    changes: Changes = []
    for (head, inner), members in groups.items():
        name = f"{head}.{inner}".strip(".")
        if len(members) < counts[head]:
            absent = next(index for index in range(counts[head]) if index not in members)
            raise OptionError(f"cannot stack {shown(name)}: layer {absent} has no such entry; leave the others out")
        pieces = [sources[members[index]] for index in range(len(members))]
        changes.append(
            (name, _joined(name, [_restacked(piece, piece[None], 1) for piece in pieces], 0), list(members.values()))
        )
    return _changed(checkpoint, changes)


def unstack(source: Any, layers: str) -> dict[str, Any]:
    """The reverse of `stack`, with the same pattern."""
    checkpoint = as_checkpoint(source)
    sources = checkpoint.sources
    pattern = f"{_outer(layers)}.**".lstrip(".")
    names = _matching(pattern, sources)
    changes: Changes = []
    for name in names:
        stacked, inner = sources[name], patterns.captures(pattern, name)[-1]
        if not stacked.ndim or not stacked.size:
            raise ShapeError(f"{shown(name)}: expected layers along the first axis, found shape {stacked.shape}")
        head = name[: len(name) - len(inner)].rstrip(".") + layers[-2:-1]
        changes += [
            (f"{head}{index}.{inner}".rstrip("."), _restacked(stacked, stacked[index], -1), [name])
            for index in range(stacked.shape[0])
        ]
    return _changed(checkpoint, changes)


def _several(parts: Sequence[str]) -> tuple[str, ...]:
    if len(listing := patterns.as_patterns(parts)) < 2 or len(set(listing)) < len(listing):
        raise OptionError(f"expected two or more different patterns for the parts, found {parts!r}")
    return listing


def _outer(layers: str) -> str:
    if not isinstance(layers, str) or not (layers == "*" or layers.endswith((".*", "_*"))):
        raise OptionError(
            f"expected a pattern that ends in the layer's index, as 'h.*' or 'blocks_*', found {layers!r}"
        )
    return layers[:-2]


def _matching(pattern: str, names: Mapping[str, Source]) -> list[str]:
    if not (found := patterns.matching(pattern, names)):
        raise OptionError(f"the pattern {pattern!r} matches no name in the source, which has {listed(names)}")
    return found


def _by_new_name(pattern: str, replacement: str, sources: Mapping[str, Source]) -> dict[str, str]:
    olds: dict[str, str] = {}
    for old, new in patterns.renamed({pattern: replacement}, _matching(pattern, sources))[0].items():
        if olds.setdefault(new, old) != old:
            raise OptionError(f"{replacement!r} sends {listed([olds[new], old])} to one name, {shown(new)}")
    return olds


def _as_part(source: Source) -> Source:
    """Once it is cut or joined, a tensor of an attention or recurrent layer is only a linear layer's."""
    role = source.role
    return (
        source.labelled(source.convention, as_linear(role))
        if role and role.parts and role.kind in COMPOSITES
        else source
    )


def _output_axis(name: str, source: Source, axis: int | None) -> int:
    role: Role | None = source.role
    if axis is None and source.ndim == 1:
        axis = 0
    elif axis is None and role and role.kind in ("linear", "conv"):
        axis = {"canonical": role.stacked, "transposed": -1, "kernel_first": -1}.get(role.order)
    elif axis is None and source.convention and source.ndim == 2 and not role:
        axis = -1 if CONVENTIONS[source.convention].inputs_first else 0
    if axis is None or not -source.ndim <= axis < source.ndim:
        raise OptionError(f"{shown(name)}: cannot tell which axis of shape {source.shape} has the outputs; pass axis=")
    return axis % source.ndim


def _joined(name: str, pieces: Sequence[Source], axis: int) -> Source:
    if len({piece.role and piece.role.order for piece in pieces} - {None}) > 1:
        raise ShapeError(f"cannot make {shown(name)}: its parts store their axes in different orders")
    try:
        return join(pieces, axis)
    except ParamkitError as error:
        raise type(error)(f"cannot make {shown(name)}: {error}") from None


def _restacked(original: Source, view: Source, change: int) -> Source:
    role = original.role
    if role and role.parts:
        role = role._replace(stacked=max(role.stacked + change, 0))
    return view.labelled(original.convention, role)


def _changed(checkpoint: Checkpoint, changes: Changes) -> dict[str, Any]:
    removed = {old for _, _, olds in changes for old in olds}
    result = {name: entry for name, entry in checkpoint.sources.items() if name not in removed} | checkpoint.constants
    for name, source, _ in changes:
        if result.setdefault(name, source) is not source:
            raise OptionError(f"two entries would be named {shown(name)}; choose another name")
    return NotedEntries(result, checkpoint.notes, {name: olds for name, _, olds in changes})
