"""The stored pieces of one kind of tensor, worked out from its layout. Nothing lists them."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from paramkit.errors import LayoutError
from paramkit.sources.held import piece_count, splitting_axes
from paramkit.values.layout import Layout
from paramkit.values.regions import Region, Shape, dense_strides, relative, shape_of, show, whole

NOBODY = -1  # as a writer
_MAX_CELLS = 4_000_000


def check_count(layouts: Sequence[Layout]) -> None:
    """A few bytes of a manifest can stand for a million pieces. `layouts` has one entry for each kind of tensor."""
    counts = {layout: piece_count(layout) for layout in set(layouts)}
    if (count := sum(map(counts.__getitem__, layouts))) > _MAX_CELLS:
        raise LayoutError(f"its distinct shapes are cut into {count} pieces in all, and the limit is {_MAX_CELLS}")


class Cell(NamedTuple):
    """A distinct piece that is not empty. `skip` counts the bytes of the tensor's earlier ones by the same writer."""

    region: Region
    shape: Shape
    nbytes: int
    writer: int
    skip: int


class Overlap(NamedTuple):
    cell: Cell
    inside: Region  # the common elements, counted from the cell's corner
    place: Region  # and from the corner of the region that was asked for


class Grid:
    """A piece is written by the writer of the first rank that holds it. Without `writers`, each rank is its own."""

    def __init__(self, shape: Shape, itemsize: int, layout: Layout | None, writers: Sequence[int] | None) -> None:
        self._strips = [_strips(layout, shape, axis) for axis in range(len(shape))]
        self._starts = [[strip.start for strip, _ in strips] for strips in self._strips]
        self._strides = dense_strides(tuple(map(len, self._strips)), 1)
        self.cells: list[Cell] = []  # in row-major order
        self.bytes_by_writer: dict[int, int] = {}
        for strips in itertools.product(*self._strips):
            region, rank = tuple([strip for strip, _ in strips]), sum([step for _, step in strips])
            sizes, writer = shape_of(region), rank if writers is None else writers[rank]
            if writer == NOBODY:
                raise LayoutError(f"no process holds region {show(region)}, which belongs to rank {rank} of {layout!r}")
            cell = Cell(region, sizes, math.prod(sizes) * itemsize, writer, self.bytes_by_writer.get(writer, 0))
            self.cells.append(cell)
            self.bytes_by_writer[writer] = cell.skip + cell.nbytes

    def overlaps(self, region: Region) -> list[Overlap]:
        """The cells that meet `region`, which is not empty."""
        along = []
        for span, strips, starts, stride in zip(region, self._strips, self._starts, self._strides, strict=True):
            met = []
            for index in range(bisect.bisect_right(starts, span.start) - 1, bisect.bisect_left(starts, span.stop)):
                strip = strips[index][0]
                common = (slice(max(strip.start, span.start), min(strip.stop, span.stop)),)
                met.append((index * stride, *relative(common, (strip,)), *relative(common, (span,))))
            along.append(met)
        if not along:
            return [Overlap(self.cells[0], (), ())]
        found = (zip(*choice, strict=True) for choice in itertools.product(*along))
        return [Overlap(self.cells[sum(steps)], inside, place) for steps, inside, place in found]


def _strips(layout: Layout | None, shape: Shape, axis: int) -> list[tuple[slice, int]]:
    """The parts of one tensor axis that are not empty, in order, each with its share of the holder's rank."""
    if layout is None or axis >= len(layout.spec):
        return [(whole(shape)[axis], 0)] if shape[axis] else []
    mesh, steps = layout.mesh, [0]
    for index in map(mesh.names.index, splitting_axes(layout)[axis]):
        stride = math.prod(mesh.shape[index + 1 :])
        steps = [step + place * stride for step in steps for place in range(mesh.shape[index])]
    return [(strip, step) for step in steps if (strip := layout.region(shape, step)[axis]).start < strip.stop]
