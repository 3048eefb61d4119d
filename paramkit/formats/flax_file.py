"""Reading Flax's msgpack. A msgpack library would copy every array, so this one only notes where they lie."""

import struct
from collections.abc import Hashable
from typing import Any

from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.binary.tensors import Refusal, check_nbytes, checked_shape, from_flat_pieces
from paramkit.formats.contents import Budget, Contents
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import NAMES, DType, dtype_named
from paramkit.values.names import dotted, printable, shown
from paramkit.values.regions import Shape

ARRAY, COMPLEX, NUMPY_SCALAR, ORBAX_TUPLE = 1, 2, 3, 4  # extension types
CHUNKED = "__msgpack_chunked_array__"

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + index: struct.Struct(f">{code}") for index, code in enumerate("fdBHIQbhiq")}
# first byte -> kind, bytes in its length, the length where there are none
_SIZED = {
    **{0x80 + size: ("map", 0, size) for size in range(16)},
    **{0x90 + size: ("list", 0, size) for size in range(16)},
    **{0xA0 + size: ("text", 0, size) for size in range(32)},
    **{0xC4 + index: ("bytes", 1 << index, 0) for index in range(3)},
    **{0xC7 + index: ("extension", 1 << index, 0) for index in range(3)},
    **{0xD4 + index: ("extension", 0, 1 << index) for index in range(5)},
    **{0xD9 + index: ("text", 1 << index, 0) for index in range(3)},
    **{0xDC + index: ("list", 2 << index, 0) for index in range(2)},
    **{0xDE + index: ("map", 2 << index, 0) for index in range(2)},
}


def read(file: File) -> Contents:
    parser = _Parser(file)
    try:
        tree = parser.value(1, 0)
    except Refusal as refusal:
        raise file.damaged(f"{shown(dotted(tuple(parser.path)))} {refusal}") from None
    if spare := file.size - parser.cursor.position:
        raise file.damaged(f"malformed: {spare} bytes follow the end of the msgpack data")
    return Contents("flax", tree, [file], "linen", index_separator="/")


class _Parser:
    def __init__(self, file: File) -> None:
        self.cursor = Cursor(Span.of(file))
        self.path: list[Hashable] = []
        self._file, self._budget = file, Budget(file)
        # By the length of the whole extension. Models repeat a few headers many times.
        self._headers: dict[int, tuple[bytes, Shape, DType]] = {}

    def value(self, depth: int, prefix: int) -> Any:
        """`prefix` is the length of the value's dotted name."""
        cursor = self.cursor
        first = cursor.take(1, "the msgpack data")[0]
        if first not in _SIZED:
            return self._scalar(first)
        kind, width, size = _SIZED[first]
        if width:
            size = int.from_bytes(cursor.take(width), "big")
        if kind == "text":
            return cursor.text(size, "a text")
        if kind == "extension":
            return self._extension(size, depth, prefix)
        if kind == "bytes":
            return cursor.take(size, "a string of bytes")
        self._budget.spend(size, depth, size * prefix)
        if kind == "map":
            return self._map(size, depth, prefix)
        return [self.value(depth + 1, prefix + 8) for _ in range(size)]

    def _scalar(self, first: int) -> Any:
        if first in _NUMBERS:
            return self.cursor.unpack(_NUMBERS[first])[0]
        if first in _CONSTANTS:
            return _CONSTANTS[first]
        if first == 0xC1:
            raise Refusal("is malformed: it is not msgpack")
        return first if first < 0x80 else first - 0x100

    def _map(self, size: int, depth: int, prefix: int) -> Any:
        entries: dict[Any, Any] = {}
        for _ in range(size):
            key = self.value(depth + 1, prefix)
            if type(key) not in (str, int, bytes, float, bool) or key in entries:
                raise Refusal("is malformed: a key is repeated, or is neither text nor a number")
            self.path.append(key)
            entries[key] = self.value(depth + 1, prefix + (len(key) if type(key) in (str, bytes) else 8))
            self.path.pop()
        if CHUNKED in entries:
            return from_flat_pieces(_numbered(entries.get("chunks")), _numbered(entries.get("shape")))
        return entries

    def _extension(self, size: int, depth: int, prefix: int) -> Any:
        cursor = self.cursor
        code = cursor.take(1)[0]
        end = cursor.position + size
        if end > self._file.size:
            raise cursor.span.overrun(end, shown(dotted(tuple(self.path))))
        if code in (ARRAY, NUMPY_SCALAR):
            known = self._headers.get(size)
            if not known or not _is_next(cursor, known[0]):
                known = self._headers[size] = self._array_header(end)
            cursor.position = end
            return FileSource(self._file, end - size + len(known[0]), known[1], known[2], "linen")
        if code not in (COMPLEX, ORBAX_TUPLE):
            raise Refusal(f"is a msgpack extension of type {code}, which Flax does not write")
        self._budget.spend(0, depth)
        parts = self.value(depth + 1, prefix)
        if cursor.position == end and type(parts) is list:
            if code == ORBAX_TUPLE:
                return tuple(parts)
            if list(map(type, parts)) == [float, float]:
                return complex(*parts)
        raise Refusal("is malformed: it is not the extension that it claims to be")

    def _array_header(self, end: int) -> tuple[bytes, Shape, DType]:
        """An array is itself msgpack: a list of its shape, its dtype's name and its bytes."""
        cursor = self.cursor
        start = cursor.position
        if self._length("list") != 3:
            raise Refusal("is malformed: it is not an array")
        shape = checked_shape([self._integer() for _ in range(min(self._length("list"), 64))])
        name = cursor.text(self._length("text", "bytes"), "a dtype")
        if name not in NAMES:
            raise Refusal(f"has the dtype {printable(name[:32])}, which is not supported")
        nbytes = self._length("bytes", "text")
        check_nbytes(shape, dtype_named(name), nbytes)
        if cursor.position + nbytes != end:
            raise Refusal("is malformed: its data does not fill its record")
        cursor.position = start
        return cursor.take(end - nbytes - start), shape, dtype_named(name)

    def _integer(self) -> Any:
        first = self.cursor.take(1)[0]
        return None if first in _SIZED else self._scalar(first)

    def _length(self, *kinds: str) -> int:
        kind, width, size = _SIZED.get(self.cursor.take(1)[0], ("", 0, 0))
        if kind not in kinds:
            raise Refusal("is malformed: it is not an array")
        return int.from_bytes(self.cursor.take(width), "big") if width else size


def _is_next(cursor: Cursor, expected: bytes) -> bool:
    buffer, at = cursor.window(len(expected))
    return buffer.startswith(expected, at)


def _numbered(entries: Any) -> list[Any]:
    """Flax writes a list as a map with the keys "0", "1" and so on."""
    if type(entries) is not dict:
        raise Refusal("is malformed: it lacks the shape or the chunks of a chunked array")
    return [entries.get(str(index)) for index in range(len(entries))]
