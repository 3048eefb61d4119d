"""Sources computed from others: pieces side by side, sums, and element-wise functions."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from paramkit.errors import DTypeError, LayoutError, ShapeError
from paramkit.sources.base import Source
from paramkit.sources.memory import part_of
from paramkit.sources.views import View
from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region, Shape, intersect, relative, shape_of, show, whole


class Pieces(Source):
    """Sources that each hold one region of a whole. Regions do not overlap, but may leave gaps."""

    __slots__ = ("pieces",)

    def __init__(self, shape: Shape, dtype: DType, pieces: Sequence[tuple[Region, Source]]) -> None:
        super().__init__(shape, dtype)
        self.pieces = pieces

    def read(self, region: Region, out: Array) -> None:
        for common, place, piece in self._covering(region):
            piece.read(relative(common, place), part_of(out, relative(common, region)))

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(piece, relative(common, place)) for common, place, piece in self._covering(region)]

    def _covering(self, region: Region) -> list[tuple[Region, Region, Source]]:
        found = [
            (common, place, piece) for place, piece in self.pieces if (common := intersect(place, region)) is not None
        ]
        if sum(math.prod(shape_of(common)) for common, _, _ in found) != math.prod(shape_of(region)):
            raise LayoutError(
                f"part of region {show(region)} of shape {self.shape} is held by another process; "
                "use shards() for the local pieces, or save from every rank and load the checkpoint"
            )
        return found

    def storage_order(self) -> Sequence[int]:
        return self.pieces[0][1].storage_order() if self.pieces else super().storage_order()


class Mapped(View):
    """`apply(out, values)` computes each element from the base's element in the same place."""

    __slots__ = ("_apply",)

    def __init__(self, base: Source, dtype: DType, apply: Callable[[Array, Array], object]) -> None:
        super().__init__(base, base.shape)
        self.dtype, self.role = dtype, base.role
        self._apply = apply

    def read(self, region: Region, out: Array) -> None:
        values = np.empty_like(out, self.base.dtype)
        self.base.read(region, values)
        self._apply(out, values)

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
