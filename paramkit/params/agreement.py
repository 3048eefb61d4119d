"""Keeping the processes of a job in step, so that what fails in one of them raises in all."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from paramkit import errors
from paramkit.backends.protocol import Backend
from paramkit.errors import LoadError, ParamkitError, PartialLoadError, StorageError
from paramkit.params.given import slot_of
from paramkit.sources.held import Gather, Job
from paramkit.trees.slot import Slot
from paramkit.trees.walk import Walk
from paramkit.values.collector import collector_paused

Result = TypeVar("Result")

_MAX_MESSAGE = 4000  # characters; every process receives every other's


class _Report(msgspec.Struct, array_like=True):
    value: Any = None
    kind: str | None = None
    message: str = ""


def job_of(walk: Walk) -> Job | None:
    """The job that shares tensors of the tree. None for a tree that is this process's alone."""
    slots: list[Slot] = walk.tensors
    for state in walk.states:  # a fresh optimiser has nothing but its parameters to tell by
        slots = slots + [s for p in (state.rule.members or _nothing)(state.owner) if (s := slot_of(p))]
    backends: dict[Backend, None] = dict.fromkeys([slot.backend for slot in slots])
    jobs = (backend.job(slot.tensor for slot in slots if slot.backend is backend) for backend in backends)
    return next(filter(None, jobs), None)


def _nothing(_: Any) -> tuple[()]:
    return ()


def agreed(gather: Gather | None, step: Callable[[], Any], outcome: str) -> list[Any]:
    """What `step`, which gives plain data, gave in each process. `outcome` words what a failure leaves behind."""
    if gather is None:
        return [step()]
    try:
        value = step()
    except Exception as failure:
        _announce(gather, failure)
        raise
    return _confirm(gather, value, outcome)


@collector_paused()
def all_or_none(target: Any, check: Callable[[], tuple[Walk, Callable[[], Result]]]) -> Result:
    """`check` gives the walk of `target` and the function that writes it, which runs if no process's check failed."""
    try:
        walk, write = check()
    except Exception as failure:
        with suppress(ParamkitError):  # a tree that cannot be walked fails in every process by itself
            if job := job_of(Walk(target, anything=True)):
                _announce(job.gather, failure)
        raise
    if not (job := job_of(walk)):
        return write()
    _confirm(job.gather, None, "nothing was changed")
    try:
        result = write()
    except Exception as failure:
        _announce(job.gather, PartialLoadError(str(failure)))
        raise
    try:
        _confirm(job.gather, None, "this rank has its new values")
    except PartialLoadError as error:
        raise PartialLoadError(str(error), [slot.name for slot in walk.tensors]) from None
    return result


def _announce(gather: Gather, failure: Exception) -> None:
    is_ours = isinstance(failure, ParamkitError)
    message = (str(failure) if is_ours else repr(failure))[:_MAX_MESSAGE].encode(errors="replace").decode()
    with suppress(StorageError):  # the failure itself says more than a lost connection
        _exchange(gather, _Report(None, type(failure).__name__ if is_ours else "", message))


def _confirm(gather: Gather, value: Any, outcome: str) -> list[Any]:
    """The error has the class of the first failed process's, so that all take the same `except` branch."""
    reports = _exchange(gather, _Report(value))
    failed = [(rank, report) for rank, report in enumerate(reports) if report.kind is not None]
    if not failed:
        return [report.value for report in reports]
    rank, first = failed[0]
    others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    message = f"rank {rank}{others} failed, and {outcome}: {first.message}"
    kind = getattr(errors, first.kind or "", ParamkitError)
    raise LoadError(message, [f"rank {rank}: {first.message}"]) if kind is LoadError else kind(message)


def _exchange(gather: Gather, report: _Report) -> list[_Report]:
    message = msgspec.msgpack.encode(report)
    try:
        answers = gather(message)
    except (RuntimeError, OSError) as error:
        raise StorageError(f"another rank died or does not answer: {error}") from error
    return [msgspec.msgpack.decode(answer, type=_Report) for answer in answers]
