"""torch's sparse COO tensors, read as dense ones."""

import math
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from paramkit.formats.binary.tensors import Fallible
from paramkit.formats.contents import MAX_UNSTORED_BYTES
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.values.dtypes import Array
from paramkit.values.regions import Region, Shape, whole


class Coordinates(Fallible):
    """Zeros, plus each of `values` at the place that its column of `indices` gives. A place may repeat."""

    __slots__ = ("_indices", "_values", "_sorted")

    def __init__(self, file: File, shape: Shape, indices: Source, values: Source) -> None:
        super().__init__(file, shape, values.dtype, "torch")
        self._indices, self._values = indices, values
        self._sorted = cache(partial(_by_first_axis, indices, shape))  # opening a file reads no tensor data

    @staticmethod
    def can_hold(shape: Shape, indices: Any, values: Any) -> bool:
        if not (isinstance(indices, Source) and isinstance(values, Source) and indices.ndim == 2):
            return False
        axes, count = indices.shape
        fits = indices.dtype == np.int64 and 0 < axes <= len(shape) and values.shape == (count, *shape[axes:])
        return fits and math.prod(shape) * values.dtype.itemsize <= MAX_UNSTORED_BYTES

    def _entries(self) -> tuple[Array, Array]:
        if (entries := self._sorted()) is None:
            raise self._error(f"has indices outside its shape {self.shape}; save it again")
        return entries

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        self._entries()  # a load asks this before it writes anything
        return [(part, whole(part.shape)) for part in (self._indices, self._values)]

    def read(self, region: Region, out: Array) -> None:
        out[...] = 0
        indices, positions = self._entries()
        axes = len(indices)
        first, last = np.searchsorted(indices[0], [region[0].start, region[0].stop])
        places = indices[:, first:last] - [[axis.start] for axis in region[:axes]]
        inside = _are_inside(places, out.shape)
        if (positions := positions[first:last][inside]).size:
            start, stop = int(positions.min()), int(positions.max()) + 1
            values = np.empty((stop - start, *out.shape[axes:]), self.dtype)
            self._values.read((slice(start, stop), *region[axes:]), values)
            np.add.at(out, tuple(places[:, inside]), values[positions - start])


def _are_inside(places: Array, shape: Shape) -> Any:
    return ((places >= 0) & (places < [[size] for size in shape[: len(places)]])).all(axis=0)


def _by_first_axis(stored: Source, shape: Shape) -> tuple[Array, Array] | None:
    """The indices in that order, and the position of each among the values. None if one is out of range."""
    indices = engine.materialize(stored)
    if not _are_inside(indices, shape).all():
        return None
    positions = np.argsort(indices[0], kind="stable")
    return indices[:, positions], positions
