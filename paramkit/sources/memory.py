"""Host memory: allocating it, viewing it, and copying between any two strides."""

import ctypes
import itertools
import math
import mmap
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region, Shape

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_TILE_ROWS = 256
_TILE_BYTES = 1 << 19
# One array type for every view: ctypes would otherwise make, and keep, a class per size.
_Bytes = ctypes.c_char * (2**62)


def view_at(address: int, shape: Shape, dtype: DType, owner: object, strides: Shape | None = None) -> Array:
    """A writable array over a framework's memory, which keeps `owner` alive."""
    if not address:  # an empty tensor
        return np.empty(shape, dtype)
    lowest = extent_of(address, shape, strides, dtype.itemsize)[0] if strides else address
    memory: Any = _Bytes.from_address(lowest)
    memory.owner = owner
    return np.ndarray(shape, dtype, memory, address - lowest, strides)


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def extent_of(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The lowest address of a strided tensor, and the one past its highest."""
    if 0 in shape:
        return address, address
    reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return address + sum(r for r in reach if r < 0), address + sum(r for r in reach if r > 0) + itemsize


def allocate(shape: Shape, dtype: DType) -> Array:
    """An ordinary array that is quick to fill."""
    array = np.empty(shape, dtype)
    if array.nbytes >= _HUGE_PAGE:
        prefer_huge_pages(address_of(array), array.nbytes)
    return array


def allocate_aligned(shape: Shape, dtype: DType) -> Array:
    """An array aligned well enough for a framework to adopt it without a copy."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _HUGE_PAGE:
        raw = np.empty(nbytes + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, raw, -address_of(raw) % _CACHE_LINE)
    # A mapping of its own, where the slack and the last part of a huge page are never touched.
    raw = np.frombuffer(mmap.mmap(-1, nbytes + _HUGE_PAGE, access=mmap.ACCESS_COPY), np.uint8)
    offset = -address_of(raw) % _HUGE_PAGE
    prefer_huge_pages(address_of(raw) + offset, nbytes)
    return np.ndarray(shape, dtype, raw, offset)


def allocate_many(specs: Sequence[tuple[Shape, DType]]) -> list[Array]:
    """Arrays that will be freed together. They share one allocation, which is the quickest to fill."""
    sizes = [-(-math.prod(shape) * dtype.itemsize // _CACHE_LINE) * _CACHE_LINE for shape, dtype in specs]
    block = allocate_aligned((sum(sizes),), np.dtype(np.uint8))
    offsets = itertools.accumulate(sizes, initial=0)
    return [np.ndarray(shape, dtype, block, offset) for (shape, dtype), offset in zip(specs, offsets, strict=False)]


def prefer_huge_pages(address: int, nbytes: int) -> None:
    """Page faults are most of the cost of filling new memory. Only Linux takes this hint."""
    if nbytes >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skip = -address % mmap.PAGESIZE
        libc().madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(nbytes - skip), mmap.MADV_HUGEPAGE)


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def part_of(array: Array, region: Region) -> Array:
    """A view, even of a 0-d array."""
    return array[region] if region else array


def as_bytes(array: Array) -> Array:
    """A contiguous array as flat bytes."""
    return array.reshape(-1).view(np.uint8)


def copy_array(out: Array, values: Array) -> None:
    """`out[...] = values` for equal shapes and dtypes, in cache-sized tiles where that transposes."""
    if out.size < 4096:
        out[...] = values
        return
    if out.dtype == values.dtype and out.itemsize <= 2:  # ml_dtypes' own strided loops are slow
        out, values = out.view(f"u{out.itemsize}"), values.view(f"u{out.itemsize}")
    if (axis := _fastest_axis(out)) == _fastest_axis(values):
        np.copyto(out, values, casting="equiv")
        return
    order = sorted(range(out.ndim), key=lambda other: (other != axis, -abs(values.strides[other])))
    out, values = out.transpose(order), values.transpose(order)
    rows = min(len(out), _TILE_ROWS)
    column_bytes = math.prod(out.shape[2:]) * out.itemsize
    columns = min(out.shape[1], max(1, _TILE_BYTES // (rows * column_bytes)))
    # Rows that lie a power of two apart evict each other from the cache, so those are staged with a gap.
    stage = _padded((rows, columns, *out.shape[2:]), out.dtype) if values.strides[0] % 512 == 0 else None
    for row in range(0, len(out), rows):
        for column in range(0, out.shape[1], columns):
            place = slice(row, row + rows), slice(column, column + columns)
            tile = values[place]
            if stage is not None:
                staged = stage[: tile.shape[0], : tile.shape[1]]
                staged[...] = tile
                tile = staged
            out[place] = tile


def _fastest_axis(array: Array) -> int:
    return min((abs(array.strides[axis]), axis) for axis in range(array.ndim) if array.shape[axis] > 1)[1]


def _padded(shape: Shape, dtype: DType) -> Array:
    row = math.prod(shape[1:])
    lines = -(-row * dtype.itemsize // _CACHE_LINE) | 1
    return np.empty((shape[0], lines * _CACHE_LINE // dtype.itemsize), dtype)[:, :row].reshape(shape)
