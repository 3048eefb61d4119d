"""Which entries of two checkpoints mean the same, with both in one arrangement."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from paramkit.checkpoints import containers, edits, labels
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.readings import (
    Reading,
    check_distinct,
    layers_of,
    leaves_in,
    main_entry,
    own_names,
    stated_roles,
)
from paramkit.checkpoints.steps import FLATTENED
from paramkit.conventions.tables import CANONICAL, CONVENTIONS, NORMS, check_convention, leaves_of
from paramkit.conventions.translate import same_arrangement, stored_tensor
from paramkit.errors import ShapeError
from paramkit.sources.base import Source
from paramkit.values import patterns
from paramkit.values.role import BOOKKEEPING


class Pair(NamedTuple):
    names: tuple[str, str]
    a: Source
    b: Source


_Fit: TypeAlias = tuple[Reading, Reading, list[Pair]]


@dataclass
class Counterparts:
    pairs: list[Pair] = field(default_factory=list)
    constants: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    only_a: list[str] = field(default_factory=list)
    only_b: list[str] = field(default_factory=list)
    bookkeeping: list[str] = field(default_factory=list)  # that only one side has
    assumed: str | None = None


def counterparts(
    a: Checkpoint,
    b: Checkpoint,
    convention: str | None,
    rename: patterns.Rename | None,
    ignore: patterns.Patterns,
    roles: Mapping[str, str],
) -> Counterparts:
    check_convention(convention)
    if ignore := patterns.as_patterns(ignore):
        idle = [patterns.select(ignore, side.sources | side.constants)[1] for side in (a, b)]
        edits.refuse_idle("ignore", [pattern for pattern in idle[0] if pattern in idle[1]], a)
        a, b = (edits.selected(s, (), [p for p in ignore if p not in i]) for s, i in zip((a, b), idle, strict=True))
    a = a if rename is None else edits.renamed(a, rename)
    (stated_a, idle_a), (stated_b, idle_b) = stated_roles(roles, a), stated_roles(roles, b)
    edits.refuse_idle("roles", [pattern for pattern in idle_a if pattern in idle_b], a)
    found = Counterparts()
    sides = _Side(a, b, stated_a, convention), _Side(b, a, stated_b, convention)
    _pair_by_name(*sides, found, only_alike=True)
    if sides[0].left and sides[1].left:
        found.assumed = next((side.assumed for side in sides if side.is_assumed and not convention), None)
        _pair_by_role(*sides, found)
        _pair_by_name(*sides, found, only_alike=False)
    _pair_constants(*sides, found)
    order = {name: place for place, name in enumerate(a)}
    found.pairs.sort(key=lambda pair: order[pair.names[0]])
    for side, only in zip(sides, (found.only_a, found.only_b), strict=True):
        for name in side.left:
            (found.bookkeeping if side.is_bookkeeping(name) else only).append(name)
        only += side.constants
    return found


class _Side:
    """`left` and `constants` hold what is not paired yet."""

    def __init__(self, checkpoint: Checkpoint, other: Checkpoint, stated: dict[str, str], convention: str | None):
        self.checkpoint, self.stated = checkpoint, stated
        self.left, self.constants = dict(checkpoint.sources), dict(checkpoint.constants)
        theirs = next((source.convention for source in other.values() if source.convention), None)
        self.is_assumed = bool(theirs) and not any(source.convention for source in checkpoint.values())
        self.assumed = convention or theirs or CANONICAL
        if not convention and (not self.is_assumed or _shapes_differ(checkpoint, other)):
            self.assumed = labels.unlabelled_convention(checkpoint, self.assumed, stated, trust=True)

    def convention(self, name: str) -> str:
        return self.checkpoint[name].convention or self.assumed

    def is_bookkeeping(self, name: str) -> bool:
        finder = CONVENTIONS[self.convention(name)].bookkeeping
        return self.checkpoint[name].role == BOOKKEEPING or bool(finder and finder.search(name))

    def layers(self) -> tuple[dict[str, list[Reading]], set[str]]:
        """The readings of each layer, by its plain prefix, and the plain names that are the user's own."""
        layers: dict[str, list[Reading]] = {}
        own: set[str] = set()
        parts = labels.by_convention(self.checkpoint, self.checkpoint.sources, self.stated, self.assumed)
        for convention, found in parts.items():
            for reading in itertools.chain.from_iterable(found.groups):
                for (prefix, kind), layer in layers_of(reading).items():
                    layers.setdefault(containers.plain_name(prefix), []).append(layer)
                    own.update(map(containers.plain_name, own_names(layer, prefix, kind, convention)))
        return layers, own

    def still_left(self, layers: list[Reading]) -> list[Reading]:
        return [left for layer in layers if (left := {name: role for name, role in layer.items() if name in self.left})]


def _shapes_differ(a: Checkpoint, b: Checkpoint) -> bool:
    return a.keys() != b.keys() or any(source.shape != b[name].shape for name, source in a.items())


def _pair_by_name(a: _Side, b: _Side, found: Counterparts, *, only_alike: bool) -> None:
    """`only_alike` takes just the entries that are certainly stored the same way."""
    plain = {} if only_alike else {containers.plain_name(name): name for name in b.left}
    for name, x in list(a.left.items()):
        other = name if name in b.left or only_alike else plain.get(containers.plain_name(name), name)
        if (y := b.left.get(other)) is None:
            continue
        differs = x.role and y.role and not same_arrangement(x.role, y.role)
        if not only_alike or (a.convention(name) == b.convention(name) and not differs):
            found.pairs.append(Pair((name, other), a.left.pop(name), b.left.pop(other)))


def _set_apart(layers: dict[str, list[Reading]], own: Collection[str]) -> dict[str, list[Reading]]:
    """Each entry with a name in `own` becomes a layer by itself, under that name, so that it pairs by name."""
    found: dict[str, list[Reading]] = {}
    for prefix, readings in layers.items():
        for layer in readings:
            parts: dict[str, Reading] = {}
            for name, role in layer.items():
                plain = containers.plain_name(name)
                parts.setdefault(plain if plain in own else prefix, {})[name] = role
            for key, part in parts.items():
                found.setdefault(key, []).append(part)
    return found


def _pair_by_role(a: _Side, b: _Side, found: Counterparts) -> None:
    undecided: dict[str, tuple[str, list[str]]] = {}
    (ours, own_a), (theirs, own_b) = a.layers(), b.layers()
    if own := own_a | own_b:
        ours, theirs = _set_apart(ours, own), _set_apart(theirs, own)
    for prefix, readings in ours.items():
        # More than once where a layer is in two places, as in Linen's params and batch_stats.
        while fits := _best_fits(a.still_left(readings), b.still_left(theirs.get(prefix, [])), a, b):
            x, y, pairs = fits[0]
            if len(fits) > 1 and all(pair.a.shape == pair.b.shape for pair in pairs):  # else they differ anyway
                kinds = list(dict.fromkeys(next(iter(reading.values())).kind for reading, _, _ in fits))
                undecided[main_entry(x, a.left)] = f"may be {' or '.join(kinds)}", kinds
            found.pairs += pairs
            for place, (side, layer, other) in enumerate([(a, x, y), (b, y, x)]):
                shared = {leaf for role in other.values() for leaf in leaves_of(role)}
                covered = {name for name, role in layer.items() if shared.issuperset(leaves_of(role))}
                for name in covered | {pair.names[place] for pair in pairs}:
                    del side.left[name]
    if undecided:
        raise labels.roles_needed(f"{a.checkpoint.label} and {b.checkpoint.label}", a.checkpoint, undecided)


def _best_fits(ours: list[Reading], theirs: list[Reading], a: _Side, b: _Side) -> list[_Fit]:
    """The readings under which most shapes agree, one for each way of comparing the same entries."""
    fits = [(x, y, pairs) for x in ours for y in theirs if (pairs := _aligned(x, y, a.left, b.left))]
    scores = [(sum(pair.a.shape == pair.b.shape for pair in pairs), len(pairs)) for _, _, pairs in fits]
    best = [fit for fit, score in zip(fits, scores, strict=True) if score == max(scores)]
    rivals = [fit for fit in best if fit[2][0].names == best[0][2][0].names]
    return list({_recipe(*fit): fit for fit in reversed(rivals)}.values())[::-1]


def _aligned(x: Reading, y: Reading, ours: Mapping[str, Source], theirs: Mapping[str, Source]) -> list[Pair]:
    """The tensors of one layer, in the first side's arrangement or, since a sum cannot be undone, in the sum's."""
    kinds = {role.kind for role in (*x.values(), *y.values())}
    if len(kinds) > 1 and not kinds <= set(NORMS):
        return []
    sums = [sum(len(part) > 1 for role in layer.values() for part in role.parts) for layer in (x, y)]
    if sums[1] > sums[0]:
        return [Pair(pair.names[::-1], pair.b, pair.a) for pair in _aligned(y, x, theirs, ours)]
    holder = {leaf: name for name, role in y.items() for leaf in leaves_of(role)}
    pairs = []
    try:
        check_distinct(x)
        leaves = leaves_in(y, theirs)
        for name, role in x.items():
            if all(leaf in holder for leaf in leaves_of(role)):
                other = stored_tensor(leaves.__getitem__, role._replace(zero=()), ours[name].shape)
                source, partner = ours[name], holder[leaves_of(role)[0]]
                is_flat = any((one.convention, role.kind) in FLATTENED for one in (source, theirs[partner]))
                if is_flat and source.ndim != other.ndim and math.prod(source.shape) == math.prod(other.shape):
                    other = other.reshape(source.shape)  # a file does not say which axes a vector stands for
                pairs.append(Pair((name, partner), source, other))
    except ShapeError:
        return []
    return pairs


def _recipe(x: Reading, y: Reading, pairs: list[Pair]) -> Any:
    """Equal for two readings that compare the same elements."""
    roles = [(pair.names, x[pair.names[0]], y[pair.names[1]]) for pair in pairs]
    return frozenset((names, same_arrangement(p, q) or (p.order, q.order, len(p.parts))) for names, p, q in roles)


def _pair_constants(a: _Side, b: _Side, found: Counterparts) -> None:
    """Some formats store a number as a tensor with no axes."""

    def take(side: _Side, name: str) -> Any:
        return side.constants.pop(name) if name in side.constants else np.asarray(side.left.pop(name)).item()

    for name in list(a.constants | b.constants):
        if all(name in side.constants or getattr(side.left.get(name), "shape", None) == () for side in (a, b)):
            found.constants[name] = take(a, name), take(b, name)
