"""A tensor that lies uncompressed in a file."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import itemgetter
from typing import Self, TypeAlias

import numpy as np

from paramkit.sources.array import order_of
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.memory import copy_array, extent_of
from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region, Shape, dense_strides, shape_of, whole

_MAX_SPAN = 16 << 20  # bytes that are staged or mapped at once
_MAX_SPAN_WITH_GAPS = 1 << 19  # these stay in cache while the wanted ones are picked out
_SMALL_BYTES = 1 << 17
_MAX_GAP = 1 << 14  # reading this much costs about as much as one more call

_Read: TypeAlias = tuple[int, int, Array]  # a start and a stop in a file, and where those bytes go


class FileSource(Source):
    """`strides` count bytes and are not negative; None means row-major with no gaps.

    The reader that makes one has checked that it lies inside the file.
    """

    __slots__ = ("file", "offset", "strides")

    def __init__(
        self,
        file: File,
        offset: int,
        shape: Shape,
        dtype: DType,
        convention: str | None = None,
        strides: Shape | None = None,
    ) -> None:
        # Spelt out, since a header may list a million entries.
        self.shape, self.dtype, self.convention, self.role = shape, dtype, convention, None
        self.file, self.offset, self.strides = file, offset, strides

    def read(self, region: Region, out: Array) -> None:
        if self.strides is None and out.nbytes < _SMALL_BYTES and out.shape == self.shape:  # a whole small tensor
            staged = np.empty(self.shape, self.dtype)
            self.file.read_into(self.offset, [staged], staged.nbytes)
            out[...] = staged
            return
        offset, strides = self._corner(region)
        order = order_of(strides)
        self._read(offset, tuple([strides[axis] for axis in order]), out.transpose(order))

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        """Tensors that lie close together are read in one call."""
        files: dict[File, list[_Read]] = defaultdict(list)
        for source, out in jobs:
            if source.strides is None:
                files[source.file].append((source.offset, source.offset + out.nbytes, out))
            else:
                source.read(whole(source.shape), out)
        for file, reads in files.items():
            for start, stop, near in _neighbours(reads):
                data = np.empty(stop - start, np.uint8)
                file.read_into(start, [data], stop - start)
                for offset, _, out in near:
                    out[...] = np.ndarray(out.shape, out.dtype, data, offset - start)

    def peek(self, region: Region) -> Array | None:
        offset, strides = self._corner(region)
        return None if offset % self.dtype.itemsize else self._mapped(offset, shape_of(region), strides)

    def _mapped(self, offset: int, shape: Shape, strides: Shape) -> Array | None:
        _, span = extent_of(0, shape, strides, self.dtype.itemsize)
        data = self.file.window(offset, span) if _SMALL_BYTES < span <= _MAX_SPAN else None
        return None if data is None else np.ndarray(shape, self.dtype, data, 0, strides)

    def _read(self, offset: int, strides: Shape, out: Array) -> None:
        _, span = extent_of(0, out.shape, strides, out.itemsize)
        limit = _MAX_SPAN_WITH_GAPS if out.nbytes < span <= _MAX_SPAN else _MAX_SPAN
        gapless = all(n == 1 or a == b for n, a, b in zip(out.shape, strides, out.strides, strict=True))
        if gapless and out.flags.c_contiguous:
            self.file.read_into(offset, [out], span)
        elif (values := self._mapped(offset, out.shape, strides)) is not None:
            copy_array(out, values)
        elif span > limit and out.size > 1:
            axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
            step = max(1, out.shape[axis] // -(-span // limit))
            for start in range(0, out.shape[axis], step):
                self._read(
                    offset + start * strides[axis], strides, out[(*[slice(None)] * axis, slice(start, start + step))]
                )
        else:
            staged = np.empty(span, np.uint8)
            self.file.read_into(offset, [staged], span)
            copy_array(out, np.ndarray(out.shape, out.dtype, staged, 0, strides))

    def _corner(self, region: Region) -> tuple[int, Shape]:
        strides = self.strides or dense_strides(self.shape, self.dtype.itemsize)
        return self.offset + sum([r.start * stride for r, stride in zip(region, strides, strict=True)]), strides

    def byte_range(self, region: Region) -> tuple[int, int]:
        """The part of the file that `region` lies in."""
        offset, strides = self._corner(region)
        return extent_of(offset, shape_of(region), strides, self.dtype.itemsize)

    def storage_order(self) -> Sequence[int]:
        return order_of(self.strides) if self.strides else range(len(self.shape))

    def identity(self) -> Hashable:
        return self.file, self.offset, self.shape, self.strides, self.dtype


def _neighbours(reads: list[_Read]) -> Iterator[tuple[int, int, list[_Read]]]:
    """Runs of reads with only narrow gaps between them, each with its start and its stop."""
    reads.sort(key=itemgetter(0))
    first, start, stop = 0, reads[0][0], reads[0][0]
    for index, (offset, end, _) in enumerate(reads):
        if offset > stop + _MAX_GAP or end > start + _MAX_SPAN:
            yield start, stop, reads[first:index]
            first, start = index, offset
        if end > stop:
            stop = end
    yield start, stop, reads[first:]
