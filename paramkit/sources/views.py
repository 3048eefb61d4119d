"""Lazy views of one Source: slices, flips, transposes and reshapes."""

import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np

from paramkit.errors import IndexingError, ShapeError
from paramkit.sources.base import Source, read_small
from paramkit.sources.memory import copy_array
from paramkit.values.dtypes import Array
from paramkit.values.regions import Region, Shape, flat_regions, runs, shape_of

_MAX_SKIPPED = 1 << 20  # elements read in one go to pick some of them


class View(Source):
    """A Source made from one other, whose convention it keeps."""

    __slots__ = ("base",)

    def __init__(self, base: Source, shape: Shape) -> None:
        super().__init__(shape, base.dtype, base.convention)
        self.base = base


class Sliced(View):
    __slots__ = ("_ranges",)

    def __init__(self, base: Source, ranges: Sequence[range]) -> None:
        super().__init__(base, tuple(map(len, ranges)))
        self.role = base.role
        self._ranges = tuple(ranges)

    def read(self, region: Region, out: Array) -> None:
        picked = self._picked(region)
        out = np.flip(out, tuple(axis for axis, r in enumerate(self._ranges) if r.step < 0))
        self._read_rising(picked, out)

    def _read_rising(self, picked: list[range], out: Array) -> None:
        box = _box(picked)
        shape = shape_of(box)
        if shape == out.shape:
            self.base.read(box, out)
        elif math.prod(shape) > _MAX_SKIPPED:
            axis = next(axis for axis in self.storage_order() if out.shape[axis] > 1)
            first, second = np.array_split(out, 2, axis)
            for part, half in (first, slice(first.shape[axis])), (second, slice(first.shape[axis], None)):
                self._read_rising([*picked[:axis], picked[axis][half], *picked[axis + 1 :]], part)
        else:
            staged = np.empty(shape, self.dtype)
            self.base.read(box, staged)
            copy_array(out, staged[tuple(slice(None, None, r.step) for r in picked)])

    def _picked(self, region: Region) -> list[range]:
        return [r[cut] if r.step > 0 else r[cut][::-1] for r, cut in zip(self._ranges, region, strict=True)]

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, _box(self._picked(region)))]

    def storage_order(self) -> Sequence[int]:
        return self.base.storage_order()

    def identity(self) -> Hashable:
        return self.base.identity(), self._ranges


def _box(rising: Sequence[range]) -> Region:
    return tuple([slice(r[0], r[-1] + 1) for r in rising])


class Transposed(View):
    __slots__ = ("axes", "_inverse")

    def __init__(self, base: Source, axes: Shape) -> None:
        self.base, self.axes = base, axes
        self.dtype, self.convention, self.role = base.dtype, base.convention, None
        self.shape, self._inverse = _permuted(base.shape, axes)

    def read(self, region: Region, out: Array) -> None:
        self.base.read(self._inner(region), out.transpose(self._inverse))

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        read_small([(source.base, out.transpose(source._inverse)) for source, out in jobs])

    def peek(self, region: Region) -> Array | None:
        values = self.base.peek(self._inner(region))
        return None if values is None else values.transpose(self.axes)

    def _inner(self, region: Region) -> Region:
        return tuple([region[axis] for axis in self._inverse])

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, self._inner(region))]

    def origin(self) -> Source | None:
        return self.base.origin()

    def storage_order(self) -> Sequence[int]:
        return [self._inverse[axis] for axis in self.base.storage_order()]

    def identity(self) -> Hashable:
        return self.base.identity(), "transposed", self.axes


@lru_cache(maxsize=1024)
def _permuted(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The new shape, and the order that leads back."""
    return tuple([shape[axis] for axis in axes]), tuple([axes.index(axis) for axis in range(len(axes))])


class Reshaped(View):
    """Axes that were only split or merged map boxes to boxes; other regions are read run by run."""

    __slots__ = ("_groups",)

    def __init__(self, base: Source, shape: Shape) -> None:
        super().__init__(base, shape)
        self._groups = _matching_axes(shape, base.shape) if self.size else []

    def read(self, region: Region, out: Array) -> None:
        choices = self._choices(region)
        merged = tuple([sum(math.prod(shape_of(box)) for box in boxes) for boxes in choices])
        staged = out if out.flags.c_contiguous else np.empty(out.shape, self.dtype)
        self._read_groups(choices, (), staged.reshape(merged))
        if staged is not out:
            copy_array(out, staged)

    def _read_groups(self, choices: list[list[Region]], chosen: Region, out: Array) -> None:
        if not choices:
            self.base.read(chosen, out.reshape(shape_of(chosen)))  # only splits axes, so it is a view
            return
        axis, start = out.ndim - len(choices), 0
        for box in choices[0]:
            stop = start + math.prod(shape_of(box))
            self._read_groups(choices[1:], chosen + box, out[(slice(None),) * axis + (slice(start, stop),)])
            start = stop

    def _choices(self, region: Region) -> list[list[Region]]:
        """For each group of axes, the boxes of the base that `region` covers, in row-major order."""
        return [
            [box for run in runs(self.shape[mine], region[mine]) for box in flat_regions(self.base.shape[its], *run)]
            for mine, its in self._groups
        ]

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        bounds = [
            slice(min(cut.start for cut in cuts), max(cut.stop for cut in cuts))
            for boxes in self._choices(region)
            for cuts in zip(*boxes, strict=True)
        ]
        return [(self.base, tuple(bounds))]

    def identity(self) -> Hashable:
        return self.base.identity(), "reshaped", self.shape


def _matching_axes(a: Shape, b: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold equally many elements in both shapes."""
    groups, i, j = [], 0, 0
    while i < len(a) and j < len(b):
        start_a, start_b, size_a, size_b = i, j, a[i], b[j]
        i, j = i + 1, j + 1
        while size_a != size_b:
            if size_a < size_b:
                size_a, i = size_a * a[i], i + 1
            else:
                size_b, j = size_b * b[j], j + 1
        groups.append((slice(start_a, i), slice(start_b, j)))
    if i < len(a) or j < len(b):
        groups.append((slice(i, None), slice(j, None)))  # trailing axes of size 1
    return groups


def indexed(source: Source, index: Any) -> Source:
    """NumPy's basic indexing: integers, slices, `...` and None."""
    items = list(index) if isinstance(index, tuple) else [index]
    spare = source.ndim - sum(item is not None and item is not ... for item in items)
    dots = [place for place, item in enumerate(items) if item is ...]
    if spare < 0 or len(dots) > 1:
        raise IndexingError(f"too many indices for shape {source.shape}")
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        try:
            picked = range(source.shape[len(ranges)])[item if not isinstance(item, bool) else None]  # type: ignore[index]
        except (IndexError, TypeError, ValueError):
            raise IndexingError(
                f"cannot take {item!r} from axis {len(ranges)} of shape {source.shape}; "
                "a Source takes integers in range, slices, ... and None"
            ) from None
        if isinstance(picked, range):
            shape.append(len(picked))
        ranges.append(picked if isinstance(picked, range) else range(picked, picked + 1))
    unchanged = all(r == range(size) for r, size in zip(ranges, source.shape, strict=True))
    return reshaped(source if unchanged else Sliced(source, ranges), shape)


def transposed(source: Source, axes: Sequence[int]) -> Source:
    if (order := _order(tuple(axes), len(source.shape))) is None:
        raise ShapeError(f"axes {tuple(axes)} are not an order of the axes of shape {source.shape}")
    if isinstance(source, Transposed) and source.convention == source.base.convention:
        order = tuple([source.axes[axis] for axis in order])
        source = source.base
    return source if order == tuple(range(len(order))) else Transposed(source, order)


@lru_cache(maxsize=1024)
def _order(axes: Shape, ndim: int) -> Shape | None:
    order = tuple([axis + ndim if axis < 0 else axis for axis in axes])
    return order if sorted(order) == list(range(ndim)) else None


def reshaped(source: Source, shape: Sequence[int]) -> Source:
    sizes = tuple(map(operator.index, shape))
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = tuple([source.size // known if size == -1 else size for size in sizes])
    if math.prod(sizes) != source.size or min(sizes, default=0) < 0:
        raise ShapeError(f"cannot reshape {source.shape} to {tuple(shape)}")
    return source if sizes == source.shape else Reshaped(source, sizes)
