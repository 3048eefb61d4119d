"""Whatever a caller gives as a value, as a Source."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from paramkit.errors import LazyError, RangeError, ShapeError, UnsupportedError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.composite import join
from paramkit.trees.kinds import Holder, Leaf, kind_of
from paramkit.trees.slot import Slot
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import DType, Kind, dtype_named, limits

_ALONE = {Kind.BOOL: "bool", Kind.INTEGER: "int32", Kind.FLOAT: "float32", Kind.COMPLEX: "complex64"}


def is_python(value: Any) -> bool:
    """Python's numbers, and lists of them, have a kind but no width."""
    return isinstance(value, bool | int | float | complex | list | tuple) and not isinstance(value, np.generic)


def dtype_alone(source: Source) -> DType:
    """The dtype of a parameter made from Python numbers."""
    return dtype_named(_ALONE[limits(source.dtype).kind])


def slot_of(value: Any) -> Slot | None:
    """The Slot of a Parameter, or a new one for a tensor of any framework."""
    kind = kind_of(type(value))
    if isinstance(value, Holder):
        slot: Slot = value._slot
        slot.refresh()
        return slot
    return None if isinstance(kind, Leaf | tuple) else Slot("", (), value, kind)


def as_source(value: Any, target: DType | None = None) -> Source:
    if isinstance(value, Source):
        return value
    if isinstance(value, np.generic):
        return ArraySource(np.asarray(value))
    if is_python(value):
        return _from_python(value, target)
    if (slot := slot_of(value)) is None:
        raise UnsupportedError(f"expected an array, a number or an initialiser, found a {type(value).__qualname__}")
    return filled_source(slot)


def filled_source(slot: Slot) -> Source:
    if not slot.describe()[2]:
        raise slot.about(LazyError("it has no values yet; fill it with init_data, pk.initialize or pk.load first"))
    return slot.source()


def _from_python(value: Any, target: DType | None) -> Source:
    numbers = (
        [slot.tensor for slot in Walk(value, anything=True).leaves] if isinstance(value, list | tuple) else [value]
    )
    if not all(isinstance(number, bool | int | float | complex) for number in numbers):
        raise UnsupportedError("a list may only hold Python numbers; make an array of anything else")
    # NumPy would make floats or objects of integers that no one integer dtype holds.
    integers = bool(numbers) and all(isinstance(number, int) for number in numbers)
    dtype = None
    if integers and not all(-(2**63) <= number < 2**63 for number in numbers):
        dtype = "float64" if target is not None and limits(target).kind >= Kind.FLOAT else "uint64"
        lowest, highest = limits(dtype_named(dtype))[1:3]
        if outside := [number for number in numbers if not lowest <= number <= highest]:
            raise RangeError(f"an integer of {outside[0].bit_length()} bits does not fit in {target or 'int32'}")
    try:
        shape = np.array(value, dtype=object).shape
        return ArraySource(np.array(numbers, dtype).reshape(shape))
    except ValueError:
        raise ShapeError("the nested lists differ in length") from None


def concat(sources: Iterable[Any], axis: int = 0) -> Source:
    """Sources or arrays side by side, without reading them."""
    return join([as_source(source) for source in sources], axis)
