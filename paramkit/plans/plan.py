"""A load that has been checked but not carried out."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar, cast

from paramkit.checkpoints.checkpoint import as_checkpoint
from paramkit.errors import LoadError
from paramkit.params.agreement import all_or_none, job_of
from paramkit.plans import report
from paramkit.plans.options import Options
from paramkit.plans.transfer import Transfer
from paramkit.sources.engine import Progress
from paramkit.sources.integrity import fingerprint
from paramkit.trees.walk import Walk
from paramkit.values.casting import Casting
from paramkit.values.collector import collector_paused
from paramkit.values.patterns import Patterns, Rename

Model = TypeVar("Model")


class Plan(Generic[Model]):
    """Print it to see what would be loaded from where. `ok` says whether `apply` would succeed."""

    def __init__(self, source: Any, target: Model, options: Options) -> None:
        self._source, self._target = source, target
        self._transfer: Transfer | Exception
        try:
            with collector_paused():
                self._transfer = Transfer(as_checkpoint(source, verify=options.verify), target, options)
                self._stamps = _stamps(self._transfer)
        except Exception as error:
            if not job_of(Walk(target, anything=True)):
                raise
            self._transfer = error  # planning never communicates, so the other ranks learn of it in `apply`

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(self._transfer.problems) if isinstance(self._transfer, Transfer) else (str(self._transfer),)

    @property
    def ok(self) -> bool:
        return not self.problems

    def apply(self) -> Model:
        """Load, and return the target. Raises if the source or the target is no longer what was planned for."""
        return cast(Model, all_or_none(self._target, self._checked_again))

    def _checked_again(self) -> tuple[Walk, Callable[[], Any]]:
        if not isinstance(self._transfer, Transfer):
            raise self._transfer
        self._transfer.cleared()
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
            return transfer.cleared()
        raise _stale("source")

    def __str__(self) -> str:
        return report.render(self._transfer) if isinstance(self._transfer, Transfer) else f"problem: {self._transfer}"

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        return report.render_html(self._transfer) if isinstance(self._transfer, Transfer) else None


def _stamps(transfer: Transfer) -> tuple[Hashable, Hashable]:
    """What tells a changed source, and a changed target. An optimiser's state is made anew by every walk."""
    offer, walk = transfer.offer, transfer.walk
    skipped = transfer.problems or offer.checkpoint.format == "sharded"  # which reads no live memory
    values = 0 if skipped else fingerprint(part for write in transfer.writes for part in write.local_parts())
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
