"""Sources computed from others: pieces side by side, sums, and element-wise functions."""

import bisect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Self

import numpy as np

from paramkit.errors import DTypeError, LayoutError, ShapeError
from paramkit.sources.base import Source, read_small
from paramkit.sources.memory import part_of
from paramkit.sources.stored import FileSource
from paramkit.sources.views import View
from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region, Shape, intersect, relative, shape_of, show, whole

_FEW_PIECES = 8


class Part(View):
    """One region of a Source. It costs far less than `source[region]`, which takes any index."""

    __slots__ = ("_region",)

    def __init__(self, base: Source, region: Region, shape: Shape) -> None:
        self.base, self._region = base, region
        self.shape, self.dtype, self.convention, self.role = shape, base.dtype, base.convention, base.role

    def _outer(self, region: Region) -> Region:
        pairs = zip(region, self._region, strict=True)
        return tuple([slice(axis.start + own.start, axis.stop + own.start) for axis, own in pairs])

    def read(self, region: Region, out: Array) -> None:
        self.base.read(self._region if out.shape == self.shape else self._outer(region), out)

    def peek(self, region: Region) -> Array | None:
        return self.base.peek(self._outer(region))

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, self._outer(region))]

    def storage_order(self) -> Sequence[int]:
        return self.base.storage_order()

    def identity(self) -> Hashable:
        return self.base.identity(), tuple([(axis.start, axis.stop) for axis in self._region])


def part(source: Source, region: Region) -> Source:
    """A region of `source`, as the plainest Source that reads it: the engine and the writer are quickest on those."""
    if isinstance(source, Pieces) and len(source.pieces) == 1 and source.pieces[0][0] == region:
        return source.pieces[0][1]
    shape = shape_of(region)
    if shape == source.shape:
        return source
    if type(source) is FileSource and source.strides is None and shape[1:] == source.shape[1:]:
        skip = region[0].start * math.prod(shape[1:]) * source.dtype.itemsize
        return FileSource(source.file, source.offset + skip, shape, source.dtype)
    if isinstance(source, Pieces):
        for place, piece in source.near(region):
            if place == region:
                return piece
    return Part(source, region, shape)


class Pieces(Source):
    """Sources that each hold one region of a whole. Regions do not overlap, but may leave gaps."""

    __slots__ = ("pieces", "_sorted")

    def __init__(self, shape: Shape, dtype: DType, pieces: Sequence[tuple[Region, Source]]) -> None:
        super().__init__(shape, dtype)
        self.pieces = pieces
        self._sorted: _Sorted | None = None

    def read(self, region: Region, out: Array) -> None:
        for common, place, piece in self._covering(region):
            piece.read(relative(common, place), part_of(out, relative(common, region)))

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(piece, relative(common, place)) for common, place, piece in self._covering(region)]

    def near(self, region: Region) -> Sequence[tuple[Region, Source]]:
        """Every piece that meets `region`, and few others."""
        if len(self.pieces) <= _FEW_PIECES:
            return self.pieces
        self._sorted = self._sorted or _Sorted(self.pieces)
        return self._sorted.near(region)

    def _covering(self, region: Region) -> list[tuple[Region, Region, Source]]:
        found = [
            (common, place, piece)
            for place, piece in self.near(region)
            if (common := intersect(place, region)) is not None
        ]
        if sum(math.prod(shape_of(common)) for common, _, _ in found) != math.prod(shape_of(region)):
            raise LayoutError(
                f"part of region {show(region)} of shape {self.shape} is held by another process; "
                "use shards() for the local pieces, or save from every rank and load the checkpoint"
            )
        return found

    def storage_order(self) -> Sequence[int]:
        return self.pieces[0][1].storage_order() if self.pieces else super().storage_order()


class _Sorted:
    """Pieces in their order along the axis that tells most of them apart."""

    def __init__(self, pieces: Sequence[tuple[Region, Source]]) -> None:
        axes = range(len(pieces[0][0]))
        self._axis = axis = max(axes, key=lambda axis: len({place[axis].start for place, _ in pieces}))
        self._pieces = sorted(pieces, key=lambda piece: piece[0][axis].start)
        self._starts = [place[axis].start for place, _ in self._pieces]
        self._reach = list(itertools.accumulate([place[axis].stop for place, _ in self._pieces], max))

    def near(self, region: Region) -> Sequence[tuple[Region, Source]]:
        span = region[self._axis]
        return self._pieces[bisect.bisect_right(self._reach, span.start) : bisect.bisect_left(self._starts, span.stop)]


class Mapped(View):
    """`apply(out, values)` computes each element from the base's element in the same place, and only reads `values`."""

    __slots__ = ("_apply",)

    def __init__(self, base: Source, dtype: DType, apply: Callable[[Array, Array], object]) -> None:
        self.base, self._apply = base, apply
        self.shape, self.dtype, self.convention, self.role = base.shape, dtype, base.convention, base.role

    def read(self, region: Region, out: Array) -> None:
        values = self.base.peek(region) if out.flags.c_contiguous else None
        if values is None or not values.flags.c_contiguous:
            values = np.empty_like(out, self.base.dtype)
            self.base.read(region, values)
        self._apply(out, values)

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        staged = [(source.base, np.empty(out.shape, source.base.dtype)) for source, out in jobs]
        read_small(staged)
        for (source, out), (_, values) in zip(jobs, staged, strict=True):
            source._apply(out, values)

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, region)]

    def storage_order(self) -> Sequence[int]:
        return self.base.storage_order()


class Sum(View):
    __slots__ = ("_other",)

    def __init__(self, base: Source, other: Source) -> None:
        _check_alike([base, other], "add", None)
        super().__init__(base, base.shape)
        self._other = other

    def read(self, region: Region, out: Array) -> None:
        addend = np.empty_like(out)
        self.base.read(region, out)
        self._other.read(region, addend)
        out += addend

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, region), (self._other, region)]


def cast_array(out: Array, values: Array) -> None:
    if not np.can_cast(values.dtype, out.dtype, "unsafe"):  # ml_dtypes lacks some casts between its own types
        values = values.astype(np.float32)
    np.copyto(out, values, casting="unsafe")


def cast(source: Source, dtype: DType, convert: Callable[[Array, Array], object] = cast_array) -> Source:
    """`source` as `dtype`, unchecked: `scans.overflows` comes first."""
    return source if source.dtype == dtype else Mapped(source, dtype, convert)


def join(sources: Sequence[Source], axis: int = 0) -> Source:
    """Concatenate. The result has the convention that the labelled ones share."""
    if not sources:
        raise ShapeError("there is nothing to concatenate")
    first = sources[0]
    if not -first.ndim <= axis < first.ndim:
        raise ShapeError(f"shape {first.shape} has no axis {axis}")
    axis %= first.ndim
    _check_alike(sources, "concatenate", axis)
    conventions = {source.convention for source in sources} - {None}
    if len(conventions) > 1:
        raise ShapeError(f"cannot concatenate Sources of the conventions {sorted(map(str, conventions))}")
    pieces, length = [], 0
    for source in sources:
        box = whole(source.shape)
        pieces.append(((*box[:axis], slice(length, length + source.shape[axis]), *box[axis + 1 :]), source))
        length += source.shape[axis]
    joined = Pieces((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype, pieces)
    joined.convention = next(iter(conventions), None)
    roles = {source.role for source in sources} - {None}
    joined.role = roles.pop() if len(roles) == 1 else None
    return joined


def _check_alike(sources: Sequence[Source], verb: str, free_axis: int | None) -> None:
    first = sources[0]
    for other in sources[1:]:
        if other.ndim != first.ndim or any(
            other.shape[axis] != size for axis, size in enumerate(first.shape) if axis != free_axis
        ):
            raise ShapeError(f"cannot {verb} shapes {first.shape} and {other.shape}")
        if other.dtype != first.dtype:
            raise DTypeError(f"cannot {verb} {first.dtype} and {other.dtype}")
