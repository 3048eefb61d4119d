"""MindSpore tensors and parameters. A lazy one still has its initialiser.

A filled parameter is never given new storage by `set_data`: compiled optimisers would keep the old.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import mindspore as ms
import numpy as np
from mindspore.common.api import _pynative_executor

from paramkit.backends.mindspore import cells, lazy, sharding
from paramkit.backends.mindspore.attributes import MindSporeAttributes
from paramkit.backends.node import Node
from paramkit.backends.protocol import Backend, Draft, Spec, footprint
from paramkit.errors import OptionError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.memory import prefer_huge_pages, view_at
from paramkit.values.dtypes import NAMES, Array, DType, dtype_named, name_of
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Shape

_DTYPES = {name: getattr(ms, field) for name in NAMES if hasattr(ms, field := "bool_" if name == "bool" else name)}


@cache
def _numpy_dtype(dtype: Any) -> DType:
    return dtype_named(next((name for name, native in _DTYPES.items() if native == dtype), str(dtype)))


def _byte_strides(tensor: Any) -> Shape | None:
    return None if tensor.is_contiguous() else tuple([stride * tensor.itemsize for stride in tensor.stride()])


def _view(tensor: Any) -> Array:
    """`asnumpy` fails on bfloat16 under NumPy 2, and gives a copy of a view."""
    _pynative_executor.sync()  # operators run asynchronously
    return view_at(tensor.data_ptr(), tensor.shape, _numpy_dtype(tensor.dtype), tensor, _byte_strides(tensor))


class MindSporeBackend(MindSporeAttributes, Backend):
    name = "mindspore"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, ms.Tensor)

    def describe(self, tensor: Any) -> Spec:
        return tuple(tensor.shape), _numpy_dtype(tensor.dtype), not tensor.has_init

    def source(self, tensor: Any) -> Source:
        if tensor.device == "CPU":
            return ArraySource(_view(tensor))
        return ArraySource(np.frombuffer(tensor.get_bytes(), _numpy_dtype(tensor.dtype)).reshape(tensor.shape))

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        return lazy.declare(shape, _DTYPES[name_of(dtype)], name)

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        if device is not None and str(device).upper() != "CPU":
            raise OptionError(f"MindSpore moves tensors to its device by itself; leave out device={device!r}")
        tensor = ms.Tensor(shape=shape, dtype=_DTYPES[name_of(dtype)])
        array = view_at(tensor.data_ptr(), shape, dtype, tensor)
        prefer_huge_pages(tensor.data_ptr(), array.nbytes)
        return Draft(((None, array),), lambda: tensor)

    def install(self, tensor: Any, values: Any) -> Any:
        if not tensor.has_init and tensor.shape == values.shape:
            tensor.copy_(values)
        else:
            lazy.fill(tensor, values)
        return tensor

    def refuses(self, dtype: DType) -> str | None:
        return None if name_of(dtype) in _DTYPES else f"MindSpore cannot store {dtype}"

    def identity(self, tensor: Any) -> Hashable:
        if tensor.has_init or tensor.device != "CPU" or 0 in tensor.shape:
            return id(tensor)
        address, dtype = tensor.data_ptr(), _numpy_dtype(tensor.dtype)
        if strides := _byte_strides(tensor):
            return footprint(address, tensor.shape, strides, dtype.itemsize, dtype)
        return address, address + tensor.nbytes, tensor.shape, None, dtype

    def memory(self, tensor: Any) -> Array | None:
        return _view(tensor) if tensor.device == "CPU" else None

    def is_constant(self, cls: type) -> bool:
        return issubclass(cls, ms.Type)

    def node(self, cls: type) -> Node | None:
        return cells.node(cls)

    def to_layout(self, native: Any, ndim: int) -> Layout | None:
        return sharding.to_layout(native, ndim)

    def from_layout(self, layout: Layout, shape: Shape | None, mesh: Any) -> Any:
        return sharding.from_layout(layout, shape, mesh)

    def own_name(self, tensor: Any) -> str | None:
        return tensor.name if isinstance(tensor, ms.Parameter) else None

    def run_own_initializer(self, tensor: Any) -> bool:
        return lazy.run_own_initializer(tensor)

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        return lazy.build_lazily(build)
