"""Renames that might pair what is left over. They are only ever shown: nothing is paired by likeness."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from paramkit.values.names import printable
from paramkit.values.patterns import generalised
from paramkit.values.regions import PartialShape

_MOST_LAYERS = 60  # on each side, since each is compared with each
_LONGEST = 120  # characters compared
_MARGIN = 0.05
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")


class _Outline(NamedTuple):
    """A repeated layer. Sizes stay the same when a tensor is transposed or spelt differently."""

    sizes: frozenset[int]
    tensors: int


def pasted(mapping: Mapping[str, str]) -> str:
    return printable(json.dumps(mapping, ensure_ascii=False))


def nearest_layers(
    missing: Iterable[tuple[str, PartialShape | None]], extra: Iterable[tuple[str, PartialShape | None]]
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The likeliest extra layers for each missing one, and a rename for those whose best stands out.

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
    free = dict(sorted(scores.items(), key=lambda item: -item[1]))
    for old, new in free:
        nearest[new].append(old)
    while free:
        (old, new), best = next(iter(free.items()))
        # A rename that swapped two layers of one size would load without a word, so ties are left to the reader.
        tied = [pair for pair, score in free.items() if score > best - _MARGIN and (pair[0] == old or pair[1] == new)]
        if len(tied) == 1:
            chosen[old] = new
        olds, news = map(set, zip(*tied, strict=True))
        free = {pair: score for pair, score in free.items() if pair[0] not in olds and pair[1] not in news}
    rename = {f"{old}.*": f"{chosen[old]}.*" for old in theirs if old in chosen}
    return {new: olds[:3] for new, olds in nearest.items() if olds}, rename


def _outlines(tensors: Iterable[tuple[str, PartialShape | None]]) -> dict[str, _Outline]:
    sizes: dict[str, list[int]] = {}
    for name, shape in tensors:
        if layer := name.rpartition(".")[0]:
            sizes.setdefault(generalised(layer), []).append(math.prod(size or 0 for size in shape or ()))
    return {layer: _Outline(frozenset(found), len(found)) for layer, found in list(sizes.items())[:_MOST_LAYERS]}


def _likeness(old: str, new: str) -> float:
    """The share of words that have a counterpart, such as "attn" in "attention" or "q" in "query"."""
    a, b = ([word.lower() for word in _WORD.findall(name[-_LONGEST:])] for name in (old, new))
    found = [any(_abbreviates(x, y) or _abbreviates(y, x) for y in ys) for xs, ys in [(a, b), (b, a)] for x in xs]
    return sum(found) / (len(found) or 1)


def _abbreviates(short: str, word: str) -> bool:
    letters = iter(word)
    return short[0] == word[0] and all(letter in letters for letter in short)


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
