"""An open file that many threads read by offset."""

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from paramkit.errors import FormatError, StorageError, storage_error
from paramkit.sources import windows
from paramkit.values.dtypes import Array
from paramkit.values.names import printable

MAX_BUFFERS = 1024  # IOV_MAX on Linux and macOS


class Checksums(Protocol):
    """What a format with checksums attaches to its File."""

    def verify(self, file: "File", ranges: Iterable[tuple[int, int]]) -> None:
        """Raise FormatError unless the bytes in these (start, stop) ranges are intact."""


class File:
    """Closed by `close`, or when the last Source that reads it is gone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self.name = printable(os.fspath(path))
        self.checksums: Checksums | None = None
        try:
            self._stream = open(path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise storage_error(path, error) from None
        self.close = weakref.finalize(self, self._stream.close)
        self._seeking = threading.Lock()
        status = os.fstat(self._stream.fileno())
        self.size = status.st_size
        self.stamp = _stamp(status)

    def damaged(self, problem: str) -> FormatError:
        return FormatError(f"{self.name}: {problem}")

    def check_range(self, offset: int, length: int, what: str = "its data") -> None:
        """Call this on every size that a file declares, before anything is allocated for it."""
        if offset < 0 or length < 0:
            raise self.damaged(f"malformed: {what} has a negative offset or size")
        if offset + length > self.size:
            raise self.damaged(
                f"truncated: {what} ends at byte {offset + length}, but the file has {self.size}; "
                "copy or download it again"
            )

    def check_unchanged(self) -> None:
        status = os.fstat(self._descriptor())
        if _stamp(status) != self.stamp:
            change = "truncated" if status.st_size < self.size else "changed"
            raise self.damaged(f"the file was {change} after it was opened; open it again")

    def is_at_its_path(self) -> bool:
        """Whether opening the path again would give this file, unchanged."""
        try:
            return _stamp(os.stat(self.path)) == self.stamp
        except OSError:
            return False

    def read(self, offset: int, length: int, what: str = "its data") -> bytearray:
        self.check_range(offset, length, what)
        data = bytearray(length)
        self.read_into(offset, [data], length)
        return data

    def read_into(self, offset: int, buffers: Sequence[Any], nbytes: int) -> None:
        """Fill up to MAX_BUFFERS contiguous buffers, `nbytes` in all, with the bytes from `offset` on."""
        descriptor = self._descriptor()
        try:
            if hasattr(os, "preadv") and os.preadv(descriptor, buffers, offset) == nbytes:
                return
            # Windows has no positional read, and elsewhere one may stop short.
            with self._seeking, open(descriptor, "rb", closefd=False) as stream:
                stream.seek(offset)
                found = sum(stream.readinto(buffer) for buffer in buffers)
        except OSError as error:
            raise storage_error(self.path, error) from None
        if found != nbytes:
            raise self.damaged("the file was truncated while it was being read")

    def window(self, offset: int, length: int) -> Array | None:
        """These bytes with no copy, if that is safe here and now."""
        return windows.window(self._descriptor(), offset, length)

    def _descriptor(self) -> int:
        if self._stream.closed:
            raise StorageError(f"{self.name} is closed; read its entries inside the `with pk.open(...)` block")
        return self._stream.fileno()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
