"""MXNet's `.params`: a list of arrays, and after it the list of their names."""

import math
import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from paramkit.formats import writing
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.binary.tensors import Refusal, Refused, check_unstored, checked_shape
from paramkit.formats.contents import Budget, Contents
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import Array, DType, dtype_named, name_of
from paramkit.values.names import shown
from paramkit.values.regions import MAX_AXES, Region, Shape, whole

_FILE_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # V3 has NumPy's shapes, in which () is a scalar
_DENSE, _ROW_SPARSE, _CSR = range(3)
_CPU = 1
_CODES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "uint8": 3,
    "int32": 4,
    "int8": 5,
    "int64": 6,
    "bool": 7,
    "bfloat16": 12,
}
_DTYPES = {code: name for name, code in _CODES.items()}
_DTYPES |= {8: "int16", 9: "uint16", 10: "uint32", 11: "uint64"}  # MXNet 2 only
_DEVICE_AND_DTYPE = struct.Struct("<8xi")
_UNKNOWN_RANK = 0xFFFFFFFF
_PREFIXES = ("arg:", "aux:")


def read(file: File) -> Contents:
    names, arrays = _entries(file)
    for name, array in zip(names or map(str, range(len(arrays))), arrays, strict=True):
        if isinstance(array, Refused):
            array.name = _bare(name)
    return Contents("mxnet", _by_name(file, names, arrays) if names or not arrays else arrays, [file], "mxnet")


def prefixes(file: File) -> dict[str, str]:
    """The `arg:` or `aux:` that `read` takes off each name."""
    return {_bare(name): name[:4] for name in _entries(file)[0] if name.startswith(_PREFIXES)}


def _bare(name: str) -> str:
    return name[4:] if name.startswith(_PREFIXES) else name


def _entries(file: File) -> tuple[list[str], list[Any]]:
    cursor = Cursor(Span.of(file))
    cursor.skip(16)
    count = cursor.integer(8)
    Budget(file).spend(count)
    arrays: list[Any] = []
    parser = _Parser(cursor)
    try:
        while len(arrays) < count:
            arrays.append(parser.array())
    except Refusal as refusal:
        raise file.damaged(f"array {len(arrays)} {refusal}") from None
    named = cursor.integer(8, "the list of names")
    if named not in (0, count):
        raise file.damaged(f"malformed: it has {count} arrays, but {named} names")
    return [cursor.text(cursor.integer(8, "a name")) for _ in range(named)], arrays


def _by_name(file: File, names: list[str], arrays: list[Any]) -> dict[str, Any]:
    tree = {}
    for name, array in zip(names, arrays, strict=True):
        if (bare := _bare(name)) in tree:
            raise file.damaged(f"two entries are named {shown(bare)}, once arg: and aux: are taken off")
        tree[bare] = array
    return tree


class _Parser:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._file = cursor, cursor.span.file
        self._known: dict[bytes, tuple[Shape, DType, int]] = {}  # models repeat a few headers many times

    def array(self) -> Source | None:
        """None for an array that was never given a value."""
        cursor = self._cursor
        start = cursor.position
        buffer, at = cursor.window(24 + 8 * MAX_AXES)
        header = buffer[at : at + 24 + 8 * buffer[at + 8]] if len(buffer) > at + 8 else b""  # if dense
        if known := self._known.get(header):
            cursor.position += len(header)
            return FileSource(self._file, cursor.skip(known[2], "an array"), known[0], known[1], "mxnet")
        magic = cursor.integer(4)
        storage = cursor.integer(4) if magic in (_V2, _V3) else _DENSE
        if storage == _UNKNOWN_RANK:
            storage = _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise Refusal(f"is malformed: it has the storage type {storage}")
        stored_shape = self._shape(cursor.integer(4)) if storage != _DENSE else ()
        ndim = cursor.integer(4) if magic in (_V1, _V2, _V3) else magic
        if ndim == _UNKNOWN_RANK or (ndim == 0 and magic != _V3):
            return None
        shape = self._shape(ndim, "q" if magic in (_V1, _V2, _V3) else "I")
        dtype = _dtype(cursor.unpack(_DEVICE_AND_DTYPE)[0])
        if storage == _DENSE:
            if cursor.position - start == len(header):
                self._known[header] = shape, dtype, math.prod(shape) * dtype.itemsize
            return self._data(shape, dtype)
        specs = [(_dtype(cursor.integer(4)), self._shape(cursor.integer(4))) for _ in range(storage)]
        values, *indices = (self._data(s, d) for d, s in [(dtype, stored_shape), *specs])
        if storage == _CSR:
            return Refused(self._file, shape, dtype, "mxnet", "is a CSR matrix; save it after tostype('default')")
        return _RowSparse(shape, values, indices[0])

    def _shape(self, ndim: int, code: str = "q") -> Shape:
        if ndim > MAX_AXES:
            raise Refusal(f"is malformed: it has {ndim} axes, and the limit is {MAX_AXES}")
        return checked_shape(self._cursor.unpack(struct.Struct(f"<{ndim}{code}")))

    def _data(self, shape: Shape, dtype: DType) -> Source:
        offset = self._cursor.skip(math.prod(shape) * dtype.itemsize, "an array")
        return FileSource(self._file, offset, shape, dtype, "mxnet")


def _dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise Refusal(f"is malformed: it has the unknown dtype {code}")
    return dtype_named(_DTYPES[code])


class _RowSparse(Source):
    """Zeros, but for the rows that are stored."""

    __slots__ = ("_values", "_rows")

    def __init__(self, shape: Shape, values: Source, rows: Source) -> None:
        super().__init__(shape, values.dtype, "mxnet")
        check_unstored(shape, values.dtype)
        if not shape or rows.dtype != np.int64 or rows.ndim != 1 or values.shape != rows.shape + shape[1:]:
            raise Refusal("is malformed: its stored rows do not suit its shape")
        self._values, self._rows = values, engine.materialize(rows)
        if rows.size and (
            self._rows.min() < 0 or self._rows.max() >= shape[0] or np.diff(self._rows).min(initial=1) < 1
        ):
            raise Refusal("is malformed: its row numbers are out of order or out of range")

    def read(self, region: Region, out: Array) -> None:
        out[...] = 0
        first, last = map(int, np.searchsorted(self._rows, [region[0].start, region[0].stop]))
        if first < last:
            rows = np.empty((last - first, *out.shape[1:]), self.dtype)
            self._values.read((slice(first, last), *region[1:]), rows)
            out[self._rows[first:last] - region[0].start] = rows

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self._values, whole(self._values.shape))]


def write(tree: Any, stream: BinaryIO) -> None:
    """Arrays are written in MXNet's default mode, which NumPy mode's `load_parameters` also takes."""
    flat = writing.flattened(tree, "mxnet", _leaf_problem)
    stream.write(struct.pack("<3Q", _FILE_MAGIC, 0, len(flat)))
    for source in flat.values():
        code = _CODES[name_of(source.dtype)]
        stream.write(struct.pack(f"<I2i{source.ndim}q3i", _V2, _DENSE, source.ndim, *source.shape, _CPU, 0, code))
        stream.writelines(slab.data for slab in engine.stream(source))
    is_list = not isinstance(tree, dict) and all(map(writing.is_leaf, tree))
    names = [] if is_list else [name.encode() for name in flat]
    stream.write(struct.pack("<Q", len(names)))
    stream.writelines(struct.pack("<Q", len(name)) + name for name in names)


def _leaf_problem(leaf: Any) -> str | None:
    if not isinstance(leaf, Source):
        return "is not a tensor"
    if not leaf.shape or 0 in leaf.shape:
        return "is empty" if leaf.shape else "has no axes"
    return writing.dtype_problem(leaf, _CODES)
