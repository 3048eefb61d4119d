"""What the frameworks' descriptions of a sharding have in common."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from paramkit.errors import LayoutError
from paramkit.sources.held import splitting_axes
from paramkit.values.layout import Layout, Mesh
from paramkit.values.regions import Region, Shape, shape_of


class Split(NamedTuple):
    """What one mesh axis does, as torch and Paddle put it."""

    axis: int | None = None  # the tensor axis that it splits
    factor: int = 1  # how many pieces later mesh axes have already cut that axis into
    partial: bool = False


def splits_of(layout: Layout) -> list[Split]:
    names, sizes = layout.mesh.names, layout.mesh.shape
    splits = [Split(partial=name in layout.partial) for name in names]
    for axis, group in enumerate(splitting_axes(layout)):
        order = [names.index(name) for name in group]
        for place, index in enumerate(order):
            splits[index] = Split(axis, math.prod([sizes[outer] for outer in order[:place] if outer > index]))
    return splits


def layout_of(mesh: Mesh, splits: Sequence[Split], ndim: int) -> Layout:
    if len(splits) != len(mesh.shape):
        raise LayoutError(f"{mesh!r} needs one placement per axis, not {len(splits)}")
    orders: dict[int, list[int]] = {}
    for index, (axis, factor, _) in reversed(list(enumerate(splits))):
        if axis is not None:
            if axis < -ndim:
                raise LayoutError(f"axis {axis} counts from the end; pass ndim=")
            order = orders.setdefault(axis if axis >= 0 else axis + ndim, [])
            cut = [math.prod([mesh.shape[outer] for outer in order[:place]]) for place in range(len(order) + 1)]
            if factor not in cut:
                raise LayoutError(f"a split factor of {factor} gives each rank several strips, not one region")
            order.insert(cut.index(factor), index)
    spec = [[mesh.names[index] for index in orders.get(axis, ())] for axis in range(max(orders, default=-1) + 1)]
    summed = [name for name, split in zip(mesh.names, splits, strict=True) if split.partial]
    return Layout(mesh, padded(spec, ndim), summed)


def padded(spec: Sequence[Sequence[str]], ndim: int) -> list[Sequence[str]]:
    return [*spec, *[()] * (ndim - len(spec))]


def counts_by_axis(layout: Layout, shape: Shape) -> list[list[int]]:
    """For each entry of the spec, the sizes of the mesh axes that split it. Raises if `shape` has too few axes."""
    layout.region(shape, 0)
    sizes = dict(zip(layout.mesh.names, layout.mesh.shape, strict=True))
    return [[sizes[name] for name in group] for group in splitting_axes(layout)]


def check_even(layout: Layout, shape: Shape | None, framework: str) -> None:
    for axis, counts in enumerate(counts_by_axis(layout, shape) if shape is not None else ()):
        if shape and shape[axis] % math.prod(counts):
            raise LayoutError(
                f"{framework} needs equal pieces, but axis {axis} of shape {shape} does not divide by "
                f"{math.prod(counts)}; pad it, or split another axis"
            )


def check_summed(layout: Layout) -> None:
    if layout.partial:
        raise LayoutError(
            f"it is Partial: the ranks along {', '.join(layout.partial)} hold addends, not values; "
            "redistribute it so that they are summed first"
        )


def check_piece(found: Sequence[int], regions: Sequence[Region]) -> None:
    if regions and tuple(found) != shape_of(regions[0]):
        raise LayoutError(
            f"its placements give this rank a piece of shape {shape_of(regions[0])}, but it holds {tuple(found)}; "
            "cut uneven pieces as the framework does, and state the global shape"
        )
