"""Locking a folder against other processes. A lock ends with its process, however that ends."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module

_LOCK_FILE = ".paramkit.lock"
_RETRY_SECONDS = 0.01


def exclusive(folder: str) -> AbstractContextManager[None]:
    """Waits for the lock. Where the file system has no locks, it does nothing."""
    return _by_lock_file(folder) if sys.platform == "win32" else _by_flock(folder)


@contextmanager
def _by_flock(folder: str) -> Iterator[None]:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do if a forked child has the descriptor
        os.close(descriptor)


@contextmanager
def _by_lock_file(folder: str) -> Iterator[None]:
    """Windows cannot open a folder. It deletes no open file, so the last to leave is the one that removes this."""
    msvcrt = import_module("msvcrt")  # which has no types on other systems
    path = os.path.join(folder, _LOCK_FILE)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(OSError):
            while True:
                with suppress(PermissionError):  # another process has it
                    msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                    break
                time.sleep(_RETRY_SECONDS)
        yield
    finally:
        with suppress(OSError):
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        os.close(descriptor)
        with suppress(OSError):
            os.unlink(path)
