"""NumPy: a parameter is an ndarray, and a lazy one is an `Unset`."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NoReturn

import numpy as np
import optree

from paramkit.backends.protocol import Backend, Draft, Spec, footprint
from paramkit.errors import LazyError, OptionError, UnsupportedError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.memory import address_of, allocate
from paramkit.values.dtypes import Array, DType, Kind, as_dtype, limits
from paramkit.values.regions import PartialShape, Shape

_supported = cache(as_dtype)


class Unset:
    """Stands where an array will be. NumPy has no lazy state of its own."""

    def __init__(self, shape: PartialShape | None, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise LazyError("this array has no values yet; fill it with pk.load, pk.initialize or init_data")

    def __repr__(self) -> str:
        return f"Unset(shape={self.shape}, dtype={self.dtype})"


class NumpyBackend(Backend):
    name = "numpy"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray | Unset)

    def describe(self, tensor: Any) -> Spec:
        return tensor.shape, _supported(tensor.dtype), type(tensor) is not Unset

    def source(self, tensor: Any) -> Source:
        if type(tensor) is not np.ndarray and np.ma.is_masked(tensor):
            raise UnsupportedError("a masked array would lose its mask; call .filled() on it first")
        return ArraySource(np.asarray(tensor))

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        return Unset(shape, dtype)

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        if device not in (None, "cpu"):
            raise OptionError(f"NumPy has no device {device!r}")
        array = allocate(shape, dtype)
        return Draft(((None, array),), lambda: array)

    def install(self, tensor: Any, values: Any) -> Any:
        if type(tensor) is Unset or tensor.shape != values.shape:
            return values
        tensor[...] = values
        return tensor

    def obstacle(self, tensor: Any, renewing: bool) -> str | None:
        return None if renewing or tensor.flags.writeable else "the array is read-only; use a copy of it"

    def is_replaced(self, tensor: Any, renewing: bool) -> bool:
        return renewing

    def identity(self, tensor: Any) -> Hashable:
        if type(tensor) is Unset or not tensor.size:
            return id(tensor)
        address = address_of(tensor)
        if tensor.flags.c_contiguous:
            return address, address + tensor.nbytes, tensor.shape, None, tensor.dtype
        return footprint(address, tensor.shape, tensor.strides, tensor.itemsize, tensor.dtype)

    def memory(self, tensor: Any) -> Array | None:
        return np.asarray(tensor) if tensor.dtype.isnative else None

    def attrs(self, tensor: Any) -> None:
        return None

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        """Arrays cannot be made lazy while they are built, so float ones are dropped afterwards."""
        stand_ins: dict[int, Unset] = {}

        def unset(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray) or limits(as_dtype(leaf.dtype)).kind < Kind.FLOAT:
                return leaf
            return stand_ins.setdefault(id(leaf), Unset(leaf.shape, as_dtype(leaf.dtype)))

        return optree.tree_map(unset, build())
