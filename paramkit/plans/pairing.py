"""Pairing every target entry with its source, by names, roles and shapes."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from paramkit.backends.protocol import Spec
from paramkit.conventions.stated import AS_IS
from paramkit.conventions.tables import CANONICAL
from paramkit.plans.supply import Refused, Supplier, Supply
from paramkit.sources.base import Source
from paramkit.sources.scans import same_values
from paramkit.trees.slot import Slot
from paramkit.values.names import listed, shown
from paramkit.values.regions import fits
from paramkit.values.role import BOOKKEEPING, Role

# A tensor to load: its identity, its tied names, and its shape, dtype and state.
Target = tuple[Hashable, list[Slot], Spec]


@dataclass
class Pairing:
    """One reading of a source. `assumed` is the convention that unlabelled entries were read in."""

    assumed: str | None
    stated: Mapping[str, str]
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

    def fits(self) -> bool:
        return self.misfit() == (0, 0)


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
        conventions = {slot.convention for slot in self.slots} - {None}
        if not conventions:
            return self._into_bare_arrays()
        if all(source.convention for source in self.sources.values()):
            return self._reading(None)
        if conventions == {CANONICAL}:
            return self._reading(CANONICAL)
        own = self._reading(None, gives_up=True)
        other = self._reading(CANONICAL, gives_up=own.fits())
        if not own.fits() and (other.fits() or other.misfit() < (own := self._reading(None)).misfit()):
            return other
        own.assumed = " and ".join(sorted(map(str, conventions)))
        if other.fits() and (names := _differing(own, other)):
            own.ambiguity = (
                f"the source names no convention, and fits both {own.assumed} and {CANONICAL}, which give "
                f'{listed(names)} different values; say which, as in convention="{CANONICAL}"'
            )
        return own

    def _into_bare_arrays(self) -> Pairing:
        pairing = self._reading(None)
        if names := [name for name, stated in self.stated.items() if stated != AS_IS]:
            pairing.faults.append(
                f"roles= would do nothing for {listed(names)}, since bare arrays take values as they are stored; "
                "pass the entry's .T from pk.open, or give Linen's variables their roles with pk.porting.linen"
            )
        return pairing

    def _reading(self, assumed: str | None, gives_up: bool = False) -> Pairing:
        """With `gives_up`, it ends at the first target that does not fit."""
        pairing = Pairing(assumed, self.stated)
        supplier = Supplier(self.sources, self.slots, self.stated, assumed)
        used: set[str] = set()
        for target in self.targets:
            _, ties, (shape, dtype, _) = target
            supplies = []
            refused = False
            for slot in ties:
                try:
                    supply = supplier.supply(slot, shape, dtype)
                except Refused as error:
                    pairing.faults.append(f"{shown(slot.name)}: {error}")
                    used.update(error.names)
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
            if supplies and not refused:
                pairing.paired.append((target, supplies))
                continue
            if not refused and ties[0].role is BOOKKEEPING:
                pairing.own_bookkeeping.append(target)
            elif not refused:
                allowed = any(slot.name in self.allow_missing for slot in ties)
                (pairing.allowed if allowed else pairing.missing).extend(ties)
            if gives_up and not pairing.fits():
                return pairing
        if supplier.has_translated and not pairing.faults:
            pairing.faults += _shared_or_split(pairing)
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


def _shared_or_split(pairing: Pairing) -> Iterator[str]:
    """No value of the source may go to two tensors, and no part of an entry may be left over."""
    takers: dict[Hashable, Hashable] = {}
    wanting: dict[str, Role] = {}
    others = [
        ((slot.identity(), [slot], None), [(slot, supply)]) for slot, supply in pairing.skipped + pairing.misshapen
    ]
    for (identity, _, _), supplies in [*pairing.paired, *others]:
        for slot, supply in supplies:
            claims: Sequence[Hashable] = supply.names
            if supply.taken:
                claims = [(holder.name, holder.leaf) for holder in supply.taken]
                wanting.update(zip(supply.names, supply.roles, strict=False))
            for claim in claims:
                if takers.setdefault(claim, identity) != identity:
                    yield f"{shown(slot.name)}: {listed(supply.names)} fills another tensor too; rename one of them"
                    break
    for name, role in wanting.items():
        # The later terms of a stored sum are zero.
        if name not in takers and (left := [leaf for leaf, *_ in role.parts if (name, leaf) not in takers]):
            yield (
                f"{shown(name)}: the target has no place for its {listed(left)}; "
                "take the part that you need from pk.open, or cut it with pk.porting.split"
            )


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
