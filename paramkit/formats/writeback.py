"""Letting the disk work while a file is still being written, so that the final fsync has little left to do."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from paramkit.sources.memory import libc

_SECONDS_BETWEEN = 0.005
_SYNC_FILE_RANGE_WRITE = 2


def start(stream: BinaryIO, offset: int = 0, length: int = 0) -> None:
    """A length of 0 reaches to the end. Only Linux takes this hint."""
    if sys.platform == "linux":
        libc().sync_file_range(stream.fileno(), ctypes.c_int64(offset), ctypes.c_int64(length), _SYNC_FILE_RANGE_WRITE)


@contextmanager
def meanwhile(stream: BinaryIO) -> Iterator[None]:
    """For a writer that gives no hints of its own."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(_SECONDS_BETWEEN):
            start(stream)

    helper = threading.Thread(target=repeat)
    with suppress(RuntimeError):  # no thread starts while the interpreter exits
        helper.start()
    try:
        yield
    finally:
        done.set()
        if helper.is_alive():
            helper.join()
