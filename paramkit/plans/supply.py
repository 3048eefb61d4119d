"""Finding, by name and role, the source entries that make up one target entry."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from paramkit.conventions.stated import AS_IS, stated_role
from paramkit.conventions.tables import CANONICAL, CONVENTIONS, NORMS, holders, leaves_of
from paramkit.conventions.translate import canonical_leaves, layer_prefix, same_arrangement, stored_tensor
from paramkit.errors import ShapeError
from paramkit.sources.base import Source
from paramkit.trees.slot import Slot
from paramkit.values.regions import PartialShape
from paramkit.values.role import BOOKKEEPING, Role


class Supply(NamedTuple):
    """`source` is in the target's own arrangement, and was made from the entries `names`."""

    source: Source
    names: tuple[str, ...]
    doubtful: bool = False  # a square matrix of no known role, between conventions that orient matrices differently


class Supplier:
    """`assumed` is the convention of unlabelled entries; None reads each in its target's convention."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        targets: Collection[Slot],
        stated: Mapping[str, str],
        assumed: str | None,
    ) -> None:
        self._sources, self._targets, self._stated, self._assumed = sources, targets, stated, assumed

    def supply(self, target: Slot, shape: PartialShape | None) -> Supply | None:
        """Raises ShapeError where entries were found but cannot be rearranged."""
        source = self._sources.get(target.name)
        convention = target.convention
        if source is not None and not self._stated:  # the usual case: the same name, meaning the same
            if convention is None or (source.role and source.role == target.role):
                return Supply(source, (target.name,))
            if (source.convention or self._assumed or convention) == convention and not source.role:
                return Supply(source, (target.name,))
        if convention is None:
            return None if source is None else Supply(source, (target.name,))
        return self._translated(target, convention, shape)

    def _translated(self, target: Slot, convention: str, shape: PartialShape | None) -> Supply | None:
        exact = self._find(target.name)
        stated = self._stated.get(target.name) or (exact and self._stated.get(exact)) or None
        role = target.role
        if role is None and stated and stated != AS_IS:
            role = stated_role(stated, target.name, len(shape or ()), convention, is_source=False)
        if role and role.parts and (supply := self._by_role(target, role, shape, stated)):
            return supply
        if exact is None:
            return None
        source = self._sources[exact]
        theirs = source.convention or self._assumed or convention
        if role and role.parts and stated != AS_IS:
            if not stated and not source.role:
                # Another framework's word for this leaf says nothing sure about its axes.
                return Supply(source, (exact,)) if source.ndim < 2 else None
            held = self._role_of(exact, source.role or role, theirs, stated)
            return self._rearranged(dict.fromkeys(leaves_of(role), (exact, held)), role, shape)
        is_square = source.ndim == 2 and source.shape[0] == source.shape[1] > 1
        differs = CONVENTIONS[theirs].inputs_first != CONVENTIONS[convention].inputs_first
        is_table = source.role is not None and source.role.kind == "embedding"
        return Supply(source, (exact,), is_square and differs and not stated and not is_table)

    def _by_role(self, target: Slot, role: Role, shape: PartialShape | None, stated: str | None) -> Supply | None:
        prefix = layer_prefix(target.name, role)
        found: dict[str, tuple[str, Role]] = {}
        for leaf in leaves_of(role):
            if not (holder := self._holder(prefix, role.kind, leaf, target.convention or CANONICAL)):
                return None
            name, held, theirs = holder
            stated = stated or self._stated.get(name)
            if stated == AS_IS:
                return Supply(self._sources[name], (name,))
            found[leaf] = name, self._role_of(name, held, theirs, stated)
        if not stated:
            self._check_kinds(found.values(), role, target)
        return self._rearranged(found, role, shape)

    def _role_of(self, name: str, held: Role, theirs: str, stated: str | None) -> Role:
        return stated_role(stated, name, self._sources[name].ndim, theirs, is_source=True) if stated else held

    def _check_kinds(self, found: Iterable[tuple[str, Role]], role: Role, target: Slot) -> None:
        for name, held in found:
            alike = held.kind == role.kind or (held.kind in NORMS and role.kind in NORMS)
            if not alike and self._sources[name].convention != target.convention:
                raise ShapeError(
                    f"expected a {role.kind}, but {name} belongs to a {held.kind}; state its role in roles="
                )

    def _rearranged(self, found: Mapping[str, tuple[str, Role]], role: Role, shape: PartialShape | None) -> Supply:
        entries = dict(found.values())
        if len(entries) == 1 and same_arrangement(role, *entries.values()):
            return Supply(self._sources[next(iter(entries))], tuple(entries))
        leaves = {name: canonical_leaves(self._sources[name], held) for name, held in entries.items()}
        for leaf, (name, held) in found.items():
            if leaf not in leaves[name]:
                raise ShapeError(
                    f"expected the {leaf} of a {role.kind}, but {name} is the {leaves_of(held)} of a {held.kind}"
                )
        return Supply(stored_tensor(lambda leaf: leaves[found[leaf][0]][leaf], role, shape), tuple(entries))

    def _holder(self, prefix: str, kind: str, leaf: str, own: str) -> tuple[str, Role, str] | None:
        """The entry that holds a canonical leaf of the layer at `prefix`, with its role and convention."""
        unlabelled = self._assumed or own
        if name := self._recorded.get(self._plain(prefix + leaf)):
            source = self._sources[name]
            return name, source.role or BOOKKEEPING, source.convention or unlabelled
        for convention in {label or unlabelled for label in self._labels}:
            for stored, role in holders(convention, kind, leaf):
                name = self._find(prefix + stored)
                if name is not None:
                    source = self._sources[name]
                    if source.role is None and (source.convention or unlabelled) == convention:
                        return name, role, convention
        return None

    def _find(self, name: str) -> str | None:
        if name in self._sources:
            return name
        return self._by_plain_name.get(self._plain(name)) if self._containers else None

    def _plain(self, name: str) -> str:
        return _without(self._containers, name)

    @cached_property
    def _labels(self) -> set[str | None]:
        return {source.convention for source in self._sources.values()}

    @cached_property
    def _recorded(self) -> dict[str, str]:
        return {
            self._plain(layer_prefix(name, source.role) + leaf): name
            for name, source in self._sources.items()
            if source.role
            for leaf in leaves_of(source.role)
        }

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {self._plain(name): name for name in self._sources}

    @cached_property
    def _containers(self) -> list[re.Pattern[str]]:
        """Segments to overlook, provided that names on both sides stay distinct without them."""
        ours = {target.convention for target in self._targets if target.convention}
        theirs = {name for label in self._labels if (name := label or self._assumed)}
        found = {pattern for name in ours | theirs if (pattern := CONVENTIONS[name].containers)}
        if not theirs or ours == theirs:
            return []
        sides = self._sources, [target.name for target in self._targets]
        distinct = all(len({_without(found, name) for name in side}) == len(side) for side in sides)
        return list(found) if distinct else []

    def is_bookkeeping(self, name: str) -> bool:
        source = self._sources[name]
        labels = [source.convention] if source.convention else list(CONVENTIONS)
        finders = (CONVENTIONS[label].bookkeeping for label in labels)
        return source.role == BOOKKEEPING or any(finder and finder.search(name) for finder in finders)


def _without(patterns: Iterable[re.Pattern[str]], name: str) -> str:
    for pattern in patterns:
        name = pattern.sub("", name)
    return name
