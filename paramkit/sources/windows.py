"""Looking at a file's bytes in the page cache, which spares a copy.

Touching a mapped page that was truncated away kills the process. So a window needs a Linux lease, which makes a writer
wait for the few milliseconds of one task. Without a window, callers read the bytes.
"""

import mmap
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from paramkit.values.dtypes import Array


class _Task(threading.local):
    leases: ExitStack | None = None


_task = _Task()


@contextmanager
def allowed() -> Iterator[None]:
    """This thread gets windows only inside, and must not use them afterwards."""
    outer = _task.leases
    with ExitStack() as _task.leases:
        try:
            yield
        finally:
            _task.leases = outer


def window(descriptor: int, offset: int, length: int) -> Array | None:
    """Mapped pages count as memory in use, so keep it small. Only a file's owner gets one, while nobody writes it."""
    if sys.platform != "linux" or _task.leases is None:
        return None
    skip = offset % mmap.ALLOCATIONGRANULARITY
    try:
        _task.leases.enter_context(_lease(descriptor))
        mapped = mmap.mmap(descriptor, skip + length, access=mmap.ACCESS_READ, offset=offset - skip)
    except (OSError, ValueError):
        return None
    return np.frombuffer(mapped, np.uint8, offset=skip)


@contextmanager
def _lease(descriptor: int) -> Iterator[None]:
    assert sys.platform == "linux"
    import fcntl

    with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as own:  # a lease belongs to one opening of a file
        fcntl.fcntl(own, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored; a waiting writer would send a fatal SIGIO
        fcntl.fcntl(own, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        try:
            yield
        finally:
            with suppress(OSError):  # closing is not enough if another thread has forked
                fcntl.fcntl(own, fcntl.F_SETLEASE, fcntl.F_UNLCK)
