"""A load that has been checked but not carried out."""

import os
from collections.abc import Hashable, Mapping
from typing import Any, Generic, TypeVar, cast

from paramkit.checkpoints.checkpoint import as_checkpoint
from paramkit.errors import LoadError
from paramkit.plans import report
from paramkit.plans.options import Options
from paramkit.plans.transfer import Transfer
from paramkit.sources.engine import Progress
from paramkit.sources.integrity import fingerprint
from paramkit.values.casting import Casting
from paramkit.values.patterns import Patterns, Rename

Model = TypeVar("Model")


class Plan(Generic[Model]):
    """Print it to see what would be loaded from where. `ok` says whether `apply` would succeed."""

    def __init__(self, source: Any, target: Model, options: Options) -> None:
        self._source, self._target = source, target
        self._transfer = Transfer(as_checkpoint(source, verify=options.verify), target, options)
        self._stamps = _stamps(self._transfer)

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(self._transfer.problems)

    @property
    def ok(self) -> bool:
        return not self._transfer.problems

    def apply(self) -> Model:
        """Load, and return the target. Raises if the source or the target is no longer what was planned for."""
        if not self.ok:
            return cast(Model, self._transfer.run())
        for file in self._transfer.offer.checkpoint.files:
            if not file.is_at_its_path():
                raise _stale("source")
        is_path = isinstance(self._source, str | os.PathLike)
        checkpoint = self._transfer.offer.checkpoint if is_path else as_checkpoint(self._source)
        transfer = Transfer(checkpoint, self._target, self._transfer.options)
        source, target = _stamps(transfer)
        if target != self._stamps[1]:
            raise _stale("target")
        if transfer.problems or source == self._stamps[0]:
            return cast(Model, transfer.run())
        raise _stale("source")

    def __str__(self) -> str:
        return report.render(self._transfer)

    __repr__ = __str__


def _stamps(transfer: Transfer) -> tuple[Hashable, Hashable]:
    """What tells a changed source, and a changed target. An optimiser's state is made anew by every walk."""
    offer, walk = transfer.offer, transfer.walk
    values = (
        fingerprint(part for write in transfer.writes for part in write.local_parts()) if not transfer.problems else 0
    )
    source = values, tuple(offer.sources), repr(offer.constants)
    own = [slot for slot in walk.tensors if slot.place and slot.place.root is walk.root]
    return source, tuple([(slot.name, id(slot.tensor), slot.describe()) for slot in own])


def _stale(side: str) -> LoadError:
    return LoadError.listing("by this plan", [f"the {side} changed since the plan was made; make a new plan"])


def plan(
    source: Any,
    into: Model,
    *,
    rename: Rename | None = None,
    ignore: Patterns = (),
    allow_missing: Patterns = (),
    skip_mismatched: Patterns = (),
    convention: str | None = None,
    roles: Mapping[str, str] | None = None,
    casting: Casting = "same_kind",
    attrs: bool = False,
    verify: bool = True,
    device: Any = None,
    progress: Progress | None = None,
) -> Plan[Model]:
    """What `load` would do with the same options. Every check runs, and nothing is written."""
    options = Options(
        rename,
        ignore,
        allow_missing,
        skip_mismatched,
        convention,
        roles,
        casting,
        attrs,
        verify,
        device,
        progress,
    )
    return Plan(source, into, options)
