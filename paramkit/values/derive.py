"""Layouts from an operator and a strategy, and MindSpore's dictionary of layouts."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from paramkit.errors import LayoutError, OptionError
from paramkit.values.layout import Layout, Mesh, counts
from paramkit.values.names import shown
from paramkit.values.regions import Shape

Labels: TypeAlias = list[str]  # one per axis: a letter, or "...2" for the second last axis of an ellipsis

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def derive_layouts(
    equation: str,
    strategy: Sequence[Sequence[int]],
    devices: int | None = None,
    *,
    shapes: Sequence[Shape] | None = None,
    replicas: Literal["first", "last"] = "first",
) -> tuple[tuple[Layout, ...], Layout]:
    """The layouts of the inputs and the output of an einsum, given a split count for each input axis.

    A matmul's mesh is (batches, m, k, n), without axes of size 1. Devices that are left over become one more
    axis, placed as `replicas` says. Axes are named "d0", "d1", ... by position, so the layouts of different
    operators compare equal when no redistribution is needed. `output.partial` names the axes to sum over.
    The inputs' `shapes` are needed only where an axis of size 1 is broadcast against a split one.
    """
    if replicas not in ("first", "last"):
        raise OptionError(f'replicas must be "first" or "last", not {replicas!r}')
    if not isinstance(strategy, Sequence):
        raise LayoutError(f"a strategy is one tuple of split counts per input, not {strategy!r}")
    splits = [counts(entry, "the split counts of an input") for entry in strategy]
    inputs, output = _parse(equation, [len(entry) for entry in splits])
    broadcast = set() if shapes is None else _broadcast_axes(inputs, shapes)
    count_of = _agreed_counts(inputs, splits, broadcast)

    grid = {label: count_of[label] for label in _mesh_order(inputs, output) if count_of[label] > 1}
    needed = math.prod(grid.values())
    (devices,) = counts([needed if devices is None else devices], "devices")
    if devices % needed:
        raise LayoutError(f"strategy {tuple(splits)} needs a multiple of {needed} devices, not {devices}")
    if devices > needed or not grid:
        spare = {"replicas": devices // needed}
        grid = spare | grid if replicas == "first" else grid | spare
    names = {label: f"d{index}" for index, label in enumerate(grid)}
    mesh = Mesh(grid.values(), names.values())

    layouts = [
        Layout(mesh, [names[label] if count > 1 else None for label, count in zip(labels, entry, strict=True)])
        for labels, entry in zip(inputs, splits, strict=True)
    ]
    summed = [names[label] for label in count_of if label in names and label not in output]
    return tuple(layouts), Layout(mesh, [names.get(label) for label in output], summed)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    if not isinstance(equation, str):
        raise LayoutError(f'an equation is text such as "ik,kj->ij", not {equation!r}')
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise LayoutError(f"{equation!r} has {len(terms)} inputs, but the strategy has {len(ranks)}")
    inputs = []
    for term, rank in zip(terms, ranks, strict=True):
        inputs.append(_labels(term, rank - len(term.replace("...", ""))))
        if len(inputs[-1]) != rank:
            raise LayoutError(f"input {term!r} needs one split count per axis, but the strategy has {rank}")
    every = [label for labels in inputs for label in labels]
    batches = len({label for label in every if len(label) > 1})
    if not arrow:  # NumPy's rule: the letters that occur once, in alphabetical order
        right = "..." + "".join(sorted(label for label in every if len(label) == 1 == every.count(label)))
    output = _labels(right, batches)
    if len(set(output)) != len(output) or not set(output) <= set(every) or (batches and "..." not in right):
        raise LayoutError(f"the output of {equation!r} must name distinct axes of the inputs, and keep their ellipsis")
    return inputs, output


def _labels(term: str, batches: int) -> Labels:
    if not (match := _TERM.fullmatch(term)):
        raise LayoutError(f"{term!r} is no einsum term; expected letters and at most one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *(f"...{place}" for place in range(batches, 0, -1) if ellipsis), *after]


def _broadcast_axes(inputs: list[Labels], shapes: Sequence[Shape]) -> set[tuple[int, int]]:
    """The (input, axis) pairs of size 1."""
    if [len(shape) for shape in shapes] != [len(labels) for labels in inputs]:
        raise LayoutError(f"shapes {tuple(shapes)} need as many inputs and axes as the strategy")
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise LayoutError(f"{_axis(label)} has size {sizes[label]} in one input, {size} in another")
    return {(i, axis) for i, shape in enumerate(shapes) for axis, size in enumerate(shape) if size == 1}


def _agreed_counts(inputs: list[Labels], splits: list[Shape], whole: set[tuple[int, int]]) -> dict[str, int]:
    count_of: dict[str, int] = {}
    for index, (labels, entry) in enumerate(zip(inputs, splits, strict=True)):
        for axis, (label, count) in enumerate(zip(labels, entry, strict=True)):
            if count > 1 and ((index, axis) in whole or labels.count(label) > 1):
                raise LayoutError(f"{_axis(label)} of input {index} has size 1 or repeats; leave it whole")
            if (index, axis) not in whole and count_of.setdefault(label, count) != count:
                raise LayoutError(
                    f"{_axis(label)} is split in {count} by input {index} but in {count_of[label]} earlier; "
                    "make the counts agree, or pass shapes= if one of them is broadcast from size 1"
                )
    return {label: count_of.get(label, 1) for labels in inputs for label in labels}


def _mesh_order(inputs: list[Labels], output: Labels) -> Labels:
    every = [label for labels in inputs for label in labels]
    longest = max(inputs, key=len)
    if set(longest) == set(every):  # element-wise, a transpose or a reduction
        return longest
    batches = [label for label in longest[:-2] if label in output]
    kept = [label for label in inputs[0] if label in output]
    summed = [label for label in every if label not in output]
    return list(dict.fromkeys([*batches, *kept, *summed, *every]))


def _axis(label: str) -> str:
    return f"axis {label!r}" if len(label) == 1 else f"axis -{label[3:]} of the ellipsis"


def layout_dict(layouts: Mapping[str, tuple[Layout, Shape]]) -> dict[str, list[list[Any]]]:
    """MindSpore's five fields per name: mesh, tensor map, shape of a piece, field size and uniform split."""
    return {name: _five_fields(name, layout, shape) for name, (layout, shape) in layouts.items()}


def _five_fields(name: str, layout: Layout, shape: Shape) -> list[list[Any]]:
    try:
        piece = layout.local_shape(shape, 0)
    except LayoutError as error:
        raise LayoutError(f"{shown(name)}: {error}") from None
    # The first piece is the largest along every axis, and the last is the smallest.
    if piece != layout.local_shape(shape, layout.mesh.size - 1):
        raise LayoutError(f"{shown(name)}: MindSpore needs equal pieces, but {layout!r} cuts {shape} unevenly")
    if layout.partial:
        raise LayoutError(f"{shown(name)}: MindSpore cannot record a pending sum over {layout.partial}")
    tensor_map = [list(entry) if isinstance(entry, tuple) else entry for entry in layout.tensor_map]
    return [
        list(layout.mesh.shape),
        tensor_map + [-1] * (len(shape) - len(tensor_map)),
        list(piece),
        [0],
        [1],
    ]
