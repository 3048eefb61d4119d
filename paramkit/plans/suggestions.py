"""Renames that might pair what is left over. They are only ever shown: nothing is paired by likeness."""

import difflib
import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from paramkit.values.names import printable
from paramkit.values.patterns import generalised
from paramkit.values.regions import PartialShape

_MOST_LAYERS = 60  # on each side, since each is compared with each
_LONGEST = 120  # characters compared


class _Outline(NamedTuple):
    """A repeated layer. Sizes stay the same when a tensor is transposed or spelt differently."""

    sizes: frozenset[int]
    tensors: int


def pasted(mapping: Mapping[str, str]) -> str:
    return printable(json.dumps(mapping, ensure_ascii=False))


def nearest_layers(
    missing: Iterable[tuple[str, PartialShape | None]], extra: Iterable[tuple[str, PartialShape | None]]
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The likeliest extra layers for each missing one, and a rename that gives each the best that is still free.

    Both sides are given as tensors. A repeated layer counts as one pattern.
    """
    ours, theirs = _outlines(missing), _outlines(extra)
    scores = {
        (old, new): _likeness(old, new) + (theirs[old] == ours[new]) + (theirs[old].sizes == ours[new].sizes)
        for new in ours
        for old in theirs
        if old != new and old.count("*") == new.count("*") and theirs[old].sizes & ours[new].sizes
    }
    nearest: dict[str, list[str]] = {new: [] for new in ours}
    chosen: dict[str, str] = {}
    for old, new in sorted(scores, key=scores.__getitem__, reverse=True):
        nearest[new].append(old)
        if old not in chosen and new not in chosen.values():
            chosen[old] = new
    rename = {f"{old}.*": f"{chosen[old]}.*" for old in theirs if old in chosen}
    return {new: olds[:3] for new, olds in nearest.items() if olds}, rename


def _outlines(tensors: Iterable[tuple[str, PartialShape | None]]) -> dict[str, _Outline]:
    sizes: dict[str, list[int]] = {}
    for name, shape in tensors:
        if layer := name.rpartition(".")[0]:
            sizes.setdefault(generalised(layer), []).append(math.prod(size or 0 for size in shape or ()))
    return {layer: _Outline(frozenset(found), len(found)) for layer, found in list(sizes.items())[:_MOST_LAYERS]}


def _likeness(old: str, new: str) -> float:
    """The last segment says most about a layer."""
    old, new = old[-_LONGEST:].lower(), new[-_LONGEST:].lower()
    pairs = (old, new), (old.rpartition(".")[2], new.rpartition(".")[2])
    return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs) / 2


def prefix_rename(missing: Collection[str], extra: Collection[str]) -> str | None:
    """A change of prefix that gives most missing layers a counterpart. Leaves may be spelt differently."""
    layers, others = ({tuple(name.split(".")[:-1]) for name in names} for names in (missing, extra))
    votes: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()
    depth = range(4)
    endings: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for layer in layers:
        for cut in depth:
            if layer[cut:] or (cut == len(layer) and len(layers) == 1 == len(others)):
                endings.setdefault(layer[cut:], set()).add(layer[:cut])
    for other in others:
        for cut in depth[: len(other) + 1]:
            if len(prefixes := endings.get(other[cut:], set())) <= len(depth):
                votes.update((other[:cut], prefix) for prefix in prefixes if prefix != other[:cut])
    if not votes:
        return None
    (old, new), count = max(votes.items(), key=lambda vote: (vote[1], -len(vote[0][0] + vote[0][1]), vote[0]))
    if 2 * count < min(len(layers), len(others)):
        return None
    return pasted({".".join((*old, "**")): ".".join((*new, "**"))})
