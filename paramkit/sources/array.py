"""Sources over values that are already in memory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np

from paramkit.sources.base import Source
from paramkit.sources.memory import address_of, copy_array, extent_of, part_of
from paramkit.values.dtypes import Array, DType, as_dtype
from paramkit.values.regions import Region, Shape


class ArraySource(Source):
    """A host array of any strides and byte order."""

    __slots__ = ("array",)

    def __init__(self, array: Array, convention: str | None = None) -> None:
        super().__init__(array.shape, as_dtype(array.dtype), convention)
        self.array = array

    def read(self, region: Region, out: Array) -> None:
        copy_array(out, part_of(self.array, region))

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        for source, out in jobs:
            out[...] = source.array

    def peek(self, region: Region) -> Array | None:
        return part_of(self.array, region) if self.array.dtype.isnative else None

    def storage_order(self) -> Sequence[int]:
        return order_of(self.array.strides)

    def identity(self) -> Hashable:
        return address_of(self.array), self.shape, self.array.strides, self.array.dtype

    def extent(self) -> tuple[int, int]:
        return extent_of(address_of(self.array), self.shape, self.array.strides, self.dtype.itemsize)


class FetchedSource(Source):
    """Values that a function brings to the host region by region, such as a tensor on a GPU."""

    __slots__ = ("_fetch", "_extent")

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        fetch: Callable[[Region], Array],
        extent: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(shape, dtype)
        self._fetch = fetch
        self._extent = extent

    def read(self, region: Region, out: Array) -> None:
        copy_array(out, self._fetch(region))

    def extent(self) -> tuple[int, int] | None:
        return self._extent


def zeros(shape: Shape, dtype: DType) -> Source:
    return ArraySource(np.broadcast_to(np.zeros((), dtype), shape))


def order_of(strides: Shape) -> Sequence[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
