"""Ranges of bytes that tensors lie in, and a cursor to parse them with."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from paramkit.errors import FormatError
from paramkit.formats.contents import MAX_HEADER_BYTES
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import DType
from paramkit.values.regions import Shape

if TYPE_CHECKING:
    from paramkit.formats.binary.decoded import Decoded

_READ_AHEAD = 1 << 14


class Span:
    """`size` bytes from `start` on in `store`: the file itself, a decoded part of it, or bytes in memory."""

    __slots__ = ("file", "store", "start", "size")

    def __init__(self, file: File, store: File | Decoded | bytes, start: int, size: int) -> None:
        self.file, self.store, self.start, self.size = file, store, start, size

    @classmethod
    def of(cls, file: File) -> Span:
        return cls(file, file, 0, file.size)

    def overrun(self, stop: int, what: str) -> FormatError:
        """The error for `what`, which the file says ends at `stop`."""
        if self.store is self.file and self.start + self.size == self.file.size and stop > self.size:
            return self.file.damaged(
                f"truncated: {what} ends at byte {self.start + stop}, but the file has {self.file.size}; "
                "copy or download it again"
            )
        return self.file.damaged(f"malformed: {what} lies outside the {self.size} bytes that should hold it")

    def part(self, offset: int, size: int, what: str) -> Span:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self.overrun(offset + size, what)
        return Span(self.file, self.store, self.start + offset, size)

    def read(self, offset: int, size: int, what: str = "a header") -> bytes:
        start = self.part(offset, size, what).start
        if size > MAX_HEADER_BYTES:
            raise self.file.damaged(f"{what} has {size} bytes, and the limit is {MAX_HEADER_BYTES}")
        if isinstance(self.store, bytes):
            return self.store[start : start + size]
        return bytes(self.store.read(start, size))

    def tensor(
        self, offset: int, shape: Shape, dtype: DType, convention: str | None, strides: Shape | None = None
    ) -> Source:
        """The caller has checked that the tensor lies inside this span."""
        store = self.store
        if isinstance(store, File):
            return FileSource(store, self.start + offset, shape, dtype, convention, strides)
        if isinstance(store, bytes):
            return ArraySource(np.ndarray(shape, dtype, store, self.start + offset, strides), convention)
        return store.tensor(self.start + offset, shape, dtype, convention, strides)


class Cursor:
    """Reads a span front to back through a small buffer, so that skipping a tensor costs nothing."""

    __slots__ = ("span", "position", "_buffer", "_start", "_stop")

    def __init__(self, span: Span) -> None:
        self.span = span
        self.position = self._start = self._stop = 0
        self._buffer = b""

    def window(self, size: int) -> tuple[bytes, int]:
        """A buffer and the position's index in it. It holds the next `size` bytes, or all that are left."""
        position = self.position
        if position < self._start or position + size > self._stop < self.span.size:
            size = max(0, min(max(size, _READ_AHEAD), self.span.size - position))
            self._buffer = self.span.read(position, size)
            self._start, self._stop = position, position + size
        return self._buffer, position - self._start

    def skip(self, size: int, what: str = "a header") -> int:
        """Move past `size` bytes, and return where they start."""
        position = self.position
        if size < 0 or position + size > self.span.size:
            raise self.span.overrun(position + size, what)
        self.position = position + size
        return position

    def take(self, size: int, what: str = "a header") -> bytes:
        position = self.position
        if not self._start <= position <= position + size <= self._stop:
            self.span.part(position, size, what)
            self.window(size)
        self.position = position + size
        position -= self._start
        return self._buffer[position : position + size]

    def unpack(self, layout: struct.Struct, what: str = "a header") -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size, what))

    def integer(self, size: int, what: str = "a header") -> int:
        """An unsigned little-endian integer."""
        return int.from_bytes(self.take(size, what), "little")

    def text(self, size: int, what: str = "a name") -> str:
        try:
            return self.take(size, what).decode()
        except UnicodeDecodeError:
            raise self.span.file.damaged(f"malformed: {what} is not UTF-8") from None

    def line(self) -> bytes:
        """Up to and with the next line feed."""
        size = 128
        while True:
            buffer, at = self.window(size)
            if end := buffer.find(b"\n", at) + 1:
                return self.take(end - at)
            if len(buffer) - at < size:
                raise self.span.overrun(self.span.size + 1, "a line")
            size = 2 * (len(buffer) - at)
