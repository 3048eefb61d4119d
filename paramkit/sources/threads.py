"""Sharing tasks among threads. NumPy, xxhash and file reads all release the GIL."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Task = TypeVar("Task")

_MAX_THREADS = 8  # memory bandwidth is used up by then, and each thread stages a chunk
_BYTES_PER_THREAD = 1 << 20


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)


def run(work: Callable[[Task], object], tasks: Sequence[Task], nbytes: int) -> None:
    """Call `work` on every task, starting them in order; `nbytes` is the size of the whole job.

    After a failure or an interrupt no task starts, and none is still running when the error is raised.
    Threads last for one call, so a fork inherits none.
    """
    wanted = min(len(tasks), nbytes // _BYTES_PER_THREAD)
    if wanted < 2:
        for task in tasks:
            work(task)
        return
    queue = iter(tasks)
    failures: list[BaseException] = []

    def drain() -> None:
        try:
            for task in queue:
                if failures:
                    return
                work(task)
        except BaseException as failure:
            failures.append(failure)

    helpers = []
    with suppress(RuntimeError):  # no thread starts while the interpreter exits, or past a limit; fewer will do
        for _ in range(min(wanted, thread_count()) - 1):
            helper = threading.Thread(target=drain)
            helper.start()
            helpers.append(helper)
    drain()
    for helper in helpers:
        while helper.is_alive():
            try:
                helper.join()
            except BaseException as interrupt:
                failures.append(interrupt)
    if failures:
        raise failures[0]
