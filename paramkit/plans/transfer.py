"""One load: every check, and only then the writes."""

import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from paramkit.attrs import DEFAULT, Attrs
from paramkit.checkpoints.checkpoint import Checkpoint, members
from paramkit.errors import LoadError, ParamkitError, UnsupportedError
from paramkit.params import given
from paramkit.params.commit import commit
from paramkit.params.initial import fresh_bookkeeping
from paramkit.params.lazy import guard, uncomputed
from paramkit.params.overlap import clash_errors
from paramkit.params.write import Write, overflow_errors, refusals
from paramkit.plans.growing import regrown
from paramkit.plans.offer import Offer, idle_problems
from paramkit.plans.options import Options
from paramkit.plans.pairing import Pairer
from paramkit.plans.problems import pairing_problems, respelt_problems
from paramkit.plans.supply import Supply
from paramkit.sources import integrity
from paramkit.sources.base import Source
from paramkit.sources.composite import cast
from paramkit.sources.scans import same_values
from paramkit.trees.slot import Slot, rebind, tie_groups
from paramkit.trees.walk import Walk
from paramkit.values import patterns
from paramkit.values.names import listed, shown
from paramkit.values.tags import is_hint


class Transfer:
    """The writes that make up a load, and every problem with them."""

    def __init__(self, checkpoint: Checkpoint, target: Any, options: Options) -> None:
        self.options = options
        self.offer = offer = Offer(checkpoint, options)
        self.walk = walk = Walk(target, lambda name: offer.subtree(name)[1])
        if walk.sources:
            raise walk.sources[0].about(UnsupportedError("a Source can be read but not loaded into"))
        self.problems = [*offer.problems, *uncomputed(walk)]
        self.constants: list[tuple[Slot, Any]] = []
        self.kept_constants: list[str] = []
        self.lists: list[tuple[Any, list[Any]]] = []  # each of the target's that is refilled, and its new items
        self.writes: list[Write] = []
        self._pair()
        self._check()

    def _pair(self) -> None:
        walk, offer = self.walk, self.offer
        allow_missing = self._named("allow_missing", self.options.allow_missing)
        sources, missing, extra = self._pair_constants(allow_missing)
        for name, items, stored in regrown(walk, offer, missing + extra) if missing or extra else ():
            self.lists.append((items, stored))
            missing, extra = ([n for n in names if not n.startswith(f"{name}.")] for names in (missing, extra))
        stated: dict[str, str] = {}
        if self.options.roles:
            stated, idle = patterns.assign(self.options.roles, {slot.name for slot in walk.tensors} | set(sources))
            self.problems += idle_problems("roles", idle, "the source or the target")
        targets = [(identity, ties, ties[0].describe()) for identity, ties in tie_groups(walk.tensors).items()]
        skip_mismatched = self._named("skip_mismatched", self.options.skip_mismatched)
        self.pairing = Pairer(
            sources, self._tie_key, targets, walk.tensors, stated, allow_missing, skip_mismatched
        ).pair()
        self.problems += pairing_problems(self.pairing, offer, missing, extra)
        if self.options.rename is not None and self.pairing.assumed:
            self.problems += respelt_problems(self.pairing, offer)

    def _tie_key(self, name: str) -> Any:
        return self.offer.checkpoint.tie_key(self.offer.original(name)) if name in self.offer.sources else name

    def _named(self, option: str, given_patterns: patterns.Patterns) -> Collection[str]:
        if not given_patterns:
            return ()
        names, idle = patterns.select(given_patterns, {slot.name for slot in self.walk.leaves})
        self.problems += idle_problems(option, idle, "the target")
        return names

    def _pair_constants(self, allow_missing: Collection[str]) -> tuple[dict[str, Source], list[str], list[str]]:
        """Returns the Sources for the target's tensors, and the missing and extra constants.

        A number and a 0-d tensor stand in for each other.
        """
        sources, constants = self.offer.sources, dict(self.offer.constants)
        missing: list[str] = []
        if not constants and not self.walk.constants:
            return sources, missing, []
        sources = dict(sources)
        for slot in self.walk.constants:
            if slot.name in constants:
                self.constants.append((slot, constants.pop(slot.name)))
            elif slot.name in sources and not sources[slot.name].ndim and slot.tensor is not None:
                value = np.asarray(sources.pop(slot.name))[()]
                self.constants.append((slot, value if isinstance(slot.tensor, np.generic) else value.item()))
            elif slot.tensor is not None:
                (self.kept_constants if slot.name in allow_missing else missing).append(slot.name)
        for slot in self.walk.tensors:
            if isinstance(constants.get(slot.name), bool | int | float | complex | np.generic):
                sources[slot.name] = given.as_source(constants.pop(slot.name), slot.describe()[1])
        return sources, missing, [name for name, value in constants.items() if value is not None]

    def _check(self) -> None:
        casting = self.options.casting
        rivals: list[tuple[Write, Slot, Source]] = []
        for (identity, ties, (_, dtype, filled)), supplies in self.pairing.paired:
            supply = supplies[0][1]
            write = Write(ties, supply.source, dtype, not filled, identity)
            by_kind = given.is_python(self.offer.constants.get(supply.names[0])) if self.offer.constants else False
            if error := refusals(write, "same_kind" if by_kind else casting, rebuilds=True):
                self.problems.append(str(error))
                continue
            self.writes.append(write)
            if len(supplies) > 1:
                rivals += [(write, slot, other.source) for slot, other in supplies[1:]]
        for identity, ties, (shape, dtype, filled) in self.pairing.own_bookkeeping:
            if not filled:
                sizes: Any = shape
                self.writes.append(Write(ties, fresh_bookkeeping(ties[0], sizes, dtype), dtype, True, identity))
        self.problems += self._reordered_optimizers()
        self.problems += self._clashing_attrs() if self.options.attrs else ()
        try:
            parts = [part for write in self.writes for part in write.local_parts()]
            for write, _, other in rivals:
                parts += write.local_parts(other) if other.shape == write.source.shape else []
            integrity.verify(parts, checksums=self.options.verify)
            self.problems += map(str, (*overflow_errors(self.writes), *clash_errors(self.writes)))
            self.problems += _disagreements(rivals)
        except ParamkitError as error:
            self.problems.append(str(error))

    def _reordered_optimizers(self) -> Iterator[str]:
        """torch keeps an optimiser's state by position, so its parameters must come in the order they were saved in."""
        for name, ours in members(self.walk).items():
            theirs = self.offer.checkpoint.notes.members.get(self.offer.subtree(name)[0], [])
            origins = {
                slot.name: self.offer.original(s.names[0]) for _, found in self.pairing.paired for slot, s in found
            }
            moved = [a for a, b in zip(ours, theirs, strict=False) if origins.get(a, b) != b and origins[a] in theirs]
            if moved:
                yield (
                    f"{shown(name)}: the optimiser was saved with its parameters in another order, so {listed(moved)} "
                    f"would get another's state; build it with the order {listed(theirs)}"
                )

    def differing_attrs(self) -> Iterator[tuple[Slot, Attrs, Attrs]]:
        """Each target entry whose attributes are not the source's: the slot, its own, and the source's."""
        stored = self.offer.checkpoint.notes.attrs
        for (_, ties, _), supplies in self.pairing.paired if stored else ():
            if given_attrs := self._stored_attrs(supplies):
                yield from ((s, ours, given_attrs[0]) for s in ties if (ours := s.attrs()) and ours != given_attrs[0])

    def _stored_attrs(self, supplies: list[tuple[Slot, Supply]]) -> list[Attrs]:
        """The distinct attributes of the entries that make up one tensor."""
        stored, original = self.offer.checkpoint.notes.attrs, self.offer.original
        found = (stored.get(original(name)) for _, supply in supplies for name in supply.names)
        return list(dict.fromkeys(filter(None, found)))

    def _clashing_attrs(self) -> Iterator[str]:
        for (_, ties, _), supplies in self.pairing.paired:
            if len(self._stored_attrs(supplies)) > 1 and ties[0].attrs() is not None:
                names = listed([self.offer.original(name) for _, supply in supplies for name in supply.names])
                yield f"{shown(ties[0].name)} is made of {names}, whose attributes differ; load without attrs=True"

    def _homeless_attrs(self) -> list[str]:
        return [
            ties[0].name
            for (_, ties, _), supplies in self.pairing.paired
            if ties[0].attrs() is None and set(self._stored_attrs(supplies)) - {DEFAULT} and not ties[0].is_statistic()
        ]

    def _hinted(self) -> Iterator[tuple[Slot, Any]]:
        tags = self.offer.checkpoint.tags
        for _, supplies in self.pairing.paired if tags else ():
            for slot, supply in supplies:
                tag = tags.get(self.offer.original(supply.names[0]), "")
                if is_hint(tag) and (successor := slot.backend.tagged(slot.tensor, tag)) is not slot.tensor:
                    yield slot, successor

    def cleared(self) -> tuple[Walk, Callable[[], Any]]:
        """Raises if there are problems. Otherwise gives the target's walk, and the function that writes it."""
        if self.problems:
            raise LoadError.listing(self.offer.checkpoint.label, self.problems)
        return self.walk, self._write

    def _write(self) -> Any:
        """Returns the target, or its successor if it is immutable."""
        attrs = list(self.differing_attrs()) if self.options.attrs else []
        if self.options.attrs and (names := self._homeless_attrs()):
            warnings.warn(
                f"{listed(names)} cannot hold the source's attributes, as bare arrays have none; "
                "give them to pk.training.optimizer(..., attrs=pk.training.export_attrs(source))",
                stacklevel=2,
            )
        commit(self.writes, self.options.device, self.options.progress)
        rebind([*self.constants, *self._hinted()])
        for items, stored in self.lists:
            items.clear()
            items.extend(stored)
        for state in self.walk.states:
            state.rule.restore(state.owner, state.root.value)
        for slot, _, theirs in attrs:
            slot.set_attrs(theirs)
        if self.pairing.allowed or self.pairing.skipped or any(write.renewing for write in self.writes):
            guard(self.walk)
        return self.walk.root.value


def _disagreements(rivals: list[tuple[Write, Slot, Source]]) -> Iterator[str]:
    for write, slot, other in rivals:
        if other.shape != write.source.shape or not all(
            same_values(cast(ours, write.dtype), cast(theirs, write.dtype))
            for ours, theirs in zip(write.local_parts(), write.local_parts(other), strict=True)
        ):
            names = listed([alias.name for alias in write.slots])
            yield (
                f"{names} are tied in the target, but the source gives {shown(slot.name)} other values; "
                "untie them, or leave one out by ignore="
            )
