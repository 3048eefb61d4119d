"""Pairing every target entry with its source, by names and shapes alone."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field

from paramkit.backends.protocol import Spec
from paramkit.conventions.tables import CANONICAL
from paramkit.errors import ShapeError
from paramkit.plans.supply import Supplier, Supply
from paramkit.sources.base import Source
from paramkit.sources.scans import same_values
from paramkit.trees.slot import Slot
from paramkit.values.names import listed, shown
from paramkit.values.regions import fits
from paramkit.values.role import BOOKKEEPING

# A tensor to load: its identity, its tied names, and its shape, dtype and state.
Target = tuple[Hashable, list[Slot], Spec]


@dataclass
class Pairing:
    """One reading of a source. `assumed` is the convention that unlabelled entries were read in."""

    assumed: str | None
    paired: list[tuple[Target, list[tuple[Slot, Supply]]]] = field(default_factory=list)
    missing: list[Slot] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    misshapen: list[tuple[Slot, Supply]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    # What the caller or a rule allows to stay as it is.
    allowed: list[Slot] = field(default_factory=list)
    skipped: list[tuple[Slot, Supply]] = field(default_factory=list)
    own_bookkeeping: list[Target] = field(default_factory=list)
    dropped_bookkeeping: list[str] = field(default_factory=list)
    dropped_ties: list[str] = field(default_factory=list)
    ambiguity: str | None = None

    def misfit(self) -> tuple[int, int]:
        return len(self.missing) + len(self.extra), len(self.misshapen) + len(self.faults)


@dataclass
class Pairer:
    sources: Mapping[str, Source]
    tie_key: Callable[[str], Hashable]
    targets: list[Target]
    slots: list[Slot]
    stated: Mapping[str, str]
    allow_missing: Collection[str]
    skip_mismatched: Collection[str]

    def pair(self) -> Pairing:
        """Unlabelled entries are read in the target's convention or torch's, whichever fits."""
        own = self._reading(None)
        conventions = {slot.convention for slot in self.slots} - {None}
        if not conventions or all(source.convention for source in self.sources.values()):
            return own
        own.assumed = " and ".join(sorted(map(str, conventions)))
        if conventions == {CANONICAL}:
            return own
        other = self._reading(CANONICAL)
        if own.misfit() == other.misfit() == (0, 0) and (names := _differing(own, other)):
            own.ambiguity = (
                f"the source names no convention, and fits both {own.assumed} and {CANONICAL}, which give "
                f'{listed(names)} different values; say which, as in convention="{CANONICAL}"'
            )
        return other if other.misfit() < own.misfit() else own

    def _reading(self, assumed: str | None) -> Pairing:
        pairing = Pairing(assumed)
        supplier = Supplier(self.sources, self.slots, self.stated, assumed)
        used: set[str] = set()
        for target in self.targets:
            _, ties, (shape, _, _) = target
            supplies = []
            refused = False
            for slot in ties:
                try:
                    supply = supplier.supply(slot, shape)
                except ShapeError as error:
                    pairing.faults.append(f"{shown(slot.name)}: {error}")
                    used.add(slot.name)
                    refused = True
                    continue
                if supply is None:
                    continue
                used.update(supply.names)
                if supply.source.shape == shape or fits(supply.source.shape, shape):
                    supplies.append((slot, supply))
                else:
                    skips = any(alias.name in self.skip_mismatched for alias in ties)
                    (pairing.skipped if skips else pairing.misshapen).append((slot, supply))
                    refused = True
            if refused:
                continue
            if supplies:
                pairing.paired.append((target, supplies))
            elif ties[0].role is BOOKKEEPING:
                pairing.own_bookkeeping.append(target)
            else:
                allowed = any(slot.name in self.allow_missing for slot in ties)
                (pairing.allowed if allowed else pairing.missing).extend(ties)
        self._account_for_the_rest(pairing, supplier, used)
        return pairing

    def _account_for_the_rest(self, pairing: Pairing, supplier: Supplier, used: set[str]) -> None:
        left = [name for name in self.sources if name not in used]
        # Another name of a tensor that is loaded holds nothing more.
        loaded = {self.tie_key(name) for name in used if name in self.sources} if left else set()
        for name in left:
            if supplier.is_bookkeeping(name):
                pairing.dropped_bookkeeping.append(name)
            else:
                (pairing.dropped_ties if self.tie_key(name) in loaded else pairing.extra).append(name)


def _differing(a: Pairing, b: Pairing) -> list[str]:
    first, second = ({slot.name: supply.source for _, found in p.paired for slot, supply in found} for p in (a, b))
    return [
        name
        for name in first | second
        if name not in first
        or name not in second
        or (first[name].shape, first[name].dtype) != (second[name].shape, second[name].dtype)
        or not same_values(first[name], second[name])
    ]
