"""Saving in the background. Saves finish in the order they were asked for, and the process waits for them."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.engine import copy
from paramkit.sources.memory import allocate_many

if TYPE_CHECKING:
    from concurrent.futures import Future

_NAME = "paramkit: saving "
_queueing = threading.Lock()
_writers: list[threading.Thread] = []


class Process(NamedTuple):
    """What tells this process's unfinished saves from those of an earlier one."""

    token: str
    start: int  # in nanoseconds


def _born() -> None:
    global _process
    _process = Process(os.urandom(8).hex(), time.time_ns())


_process: Process
_born()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_born)


def this_process() -> Process:
    return _process


def wait_for_earlier(keep: int = 0) -> None:
    """Wait until at most `keep` saves are unfinished."""
    with _queueing:
        _writers[:] = [writer for writer in _writers if writer.is_alive()]
        earlier = _writers[: max(0, len(_writers) - keep)]
    for writer in earlier:
        if writer is not threading.current_thread():  # a callback on the future may save again
            writer.join()


def wait_for_path(path: str | os.PathLike[str]) -> None:
    """Wait for the unfinished saves to `path`, or into it, so that a reader gets the latest."""
    for writer in list(_writers):
        if writer is not threading.current_thread() and writer.is_alive():
            pair = os.path.realpath(path), os.path.realpath(writer.name.removeprefix(_NAME))
            if pair[0] == pair[1] or os.path.dirname(pair[1]) == pair[0]:
                writer.join()


def snapshot(sources: Mapping[str, Source]) -> dict[str, Source]:
    """Copies that later changes to the tensors cannot reach."""
    wait_for_earlier(keep=1)  # or a slow disk would let snapshots fill the memory
    arrays = allocate_many([(source.shape, source.dtype) for source in sources.values()])
    copy(list(zip(sources.values(), arrays, strict=True)))
    return dict(zip(sources, map(ArraySource, arrays), strict=True))


def start(write: Callable[[], None], path: str) -> Future[None]:
    import logging  # these two are slow to import, and most saves wait
    from concurrent.futures import Future

    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    pending = [write]  # emptied when it starts, so the snapshot is freed as soon as it is written

    def run(previous: list[threading.Thread]) -> None:
        for writer in previous:
            writer.join()
        try:
            pending.pop()()
        except BaseException as error:
            logging.getLogger("paramkit").error("saving %s failed: %s", path, error)  # nobody may ever ask the future
            future.set_exception(error)
        else:
            future.set_result(None)

    with _queueing:
        writer = threading.Thread(target=run, args=(_writers[-1:],), name=_NAME + path, daemon=False)
        writer.start()
        _writers.append(writer)
    return future
