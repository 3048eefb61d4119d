"""Giving one tensor a value: the rules of `set_data` and `init_data`."""

from typing import Any

from paramkit.errors import LayoutError, ShapeError
from paramkit.params.commit import commit
from paramkit.params.overlap import clash_errors
from paramkit.params.write import Write, overflow_errors, placement_of, refusals
from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces
from paramkit.sources.integrity import verify
from paramkit.trees.slot import Slot
from paramkit.values.casting import Casting
from paramkit.values.regions import PartialShape, Region, fits, shape_of


def assign(slots: list[Slot], source: Source, casting: Casting, slice_shape: bool = False) -> None:
    """`slots` are the tied names of one tensor. The shape is checked before the dtype, and nothing is broadcast."""
    slot = slots[0]
    shape, dtype, filled = slot.describe()
    region = local_region(slot) if slice_shape else None
    if region is not None:
        check_shape(slot, source.shape, shape_of(region), "this rank's piece has")
        source = Pieces(known(slot, shape), source.dtype, [(region, source)])
    elif not slice_shape:
        check_shape(slot, source.shape, shape)
    write = Write(slots, source, dtype, not filled or source.shape != shape, slot.identity())
    if error := refusals(write, casting, rebuilds=False):
        raise error
    verify(write.local_parts())
    for error in (*overflow_errors([write]), *clash_errors([write])):
        raise error
    commit([write])


def check_shape(slot: Slot, found: PartialShape, expected: PartialShape | None, wording: str = "expected") -> None:
    if not fits(found, expected):
        advice = "; transpose the value if its axes are the other way round" if found[::-1] == expected else ""
        raise slot.about(ShapeError(f"{wording} shape {expected}, found {found}{advice}"))


def local_region(slot: Slot) -> Region | None:
    if not (placed := placement_of(slot)):
        return None
    if (count := len(placed.regions)) != 1:
        raise slot.about(LayoutError(f"this process holds {count} pieces, not one; give the whole value"))
    return placed.regions[0]


def known(slot: Slot, shape: Any) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise slot.about(
            ShapeError(f"its shape {shape or ''} is not fully known; declare the sizes, or load values that have them")
        )
    return tuple(shape)


def merged_shape(slot: Slot, held: PartialShape | None, given: PartialShape | None) -> PartialShape | None:
    """Every size that either shape knows."""
    if held is None or given is None:
        return given if held is None else held
    pairs = list(zip(held, given, strict=False))
    if len(held) != len(given) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise slot.about(ShapeError(f"expected shape {held}, found {given}"))
    return tuple([second if first is None else first for first, second in pairs])
