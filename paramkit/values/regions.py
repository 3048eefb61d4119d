"""Shapes, and regions: boxes inside a shape, as one `slice(start, stop)` per axis."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from paramkit.errors import ShapeError

Shape: TypeAlias = tuple[int, ...]
PartialShape: TypeAlias = tuple[int | None, ...]  # None is a size that is not known yet
Region: TypeAlias = tuple[slice, ...]

MAX_AXES = 32  # NumPy 1's limit


def as_shape(shape: Any) -> PartialShape:
    """A caller's shape, checked. A bare integer is one axis."""
    try:
        given = shape if isinstance(shape, Sequence) or getattr(shape, "shape", None) else (shape,)
        sizes = tuple(None if size is None else operator.index(size) for size in given)
    except TypeError:
        raise ShapeError(f"a shape is a tuple of integers and None, not {shape!r}") from None
    if any(size is not None and size < 0 for size in sizes):
        raise ShapeError(f"shape {sizes} has a negative size; None marks an unknown one")
    return sizes


def fits(shape: PartialShape, pattern: PartialShape | None) -> bool:
    """Whether `shape` has every size that `pattern` knows. A pattern of None does not even know its rank."""
    if pattern is None or shape == pattern:
        return True
    return len(shape) == len(pattern) and all(
        known is None or known == size for size, known in zip(shape, pattern, strict=True)
    )


def whole(shape: Shape) -> Region:
    return tuple([slice(0, size) for size in shape])


def shape_of(region: Region) -> Shape:
    return tuple([axis.stop - axis.start for axis in region])


def intersect(a: Region, b: Region) -> Region | None:
    """The elements in both, or None if there are none."""
    common = tuple([slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)])
    return common if all(axis.start < axis.stop for axis in common) else None


def relative(region: Region, outer: Region) -> Region:
    """`region` counted from the corner of `outer`."""
    return tuple([slice(r.start - o.start, r.stop - o.start) for r, o in zip(region, outer, strict=True)])


def show(region: Region) -> str:
    return "[" + ", ".join(f"{axis.start}:{axis.stop}" for axis in region) + "]"


def split(shape: Shape, limit: int, order: Sequence[int] | None = None) -> Iterator[Region]:
    """Cut `shape` into regions of at most `limit` elements, each one run when the axes are laid out in `order`."""
    size = math.prod(shape)
    if not size:
        return
    cuts = [[axis] for axis in whole(shape)]
    for axis in range(len(shape)) if order is None else order:
        if size <= limit:
            break
        length = shape[axis]
        size //= length
        step = max(1, limit // size)
        cuts[axis] = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    yield from itertools.product(*cuts)


def flat_regions(shape: Shape, start: int, stop: int) -> Iterator[Region]:
    """The few regions that make up elements `start:stop` in row-major order."""
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    row = math.prod(shape[1:])
    while start < stop:
        index, within = divmod(start, row)
        if not within and (rows := (stop - start) // row):
            yield (slice(index, index + rows), *whole(shape[1:]))
            start += rows * row
        else:
            end = min(row, within + stop - start)
            for rest in flat_regions(shape[1:], within, end):
                yield (slice(index, index + 1), *rest)
            start += end - within


def runs(shape: Shape, region: Region) -> Iterator[tuple[int, int]]:
    """`region` as (start, stop) ranges of row-major element indices, in order."""
    sizes = shape_of(region)
    if 0 in sizes:
        return
    strides = dense_strides(shape, 1)
    last_cut = max((axis for axis, size in enumerate(sizes) if size != shape[axis]), default=0)
    length = math.prod(sizes[last_cut:])
    corner = sum(axis.start * stride for axis, stride in zip(region, strides, strict=True))
    for steps in itertools.product(*(range(0, sizes[a] * strides[a], strides[a]) for a in range(last_cut))):
        start = corner + sum(steps)
        yield start, start + length


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))
