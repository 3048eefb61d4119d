"""MXNet arrays and Gluon parameters. A lazy parameter has no data yet, and may have unknown sizes."""

import math
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, cast

import mxnet as mx
from mxnet.gluon import Parameter

from paramkit.backends.mxnet import blocks, host, lazy
from paramkit.backends.mxnet.attributes import MXNetAttributes
from paramkit.backends.node import Node
from paramkit.backends.protocol import Backend, Declaration, Draft, Spec
from paramkit.errors import OptionError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.memory import address_of, prefer_huge_pages
from paramkit.values.dtypes import Array, DType, name_of
from paramkit.values.regions import PartialShape, Shape


class MXNetBackend(MXNetAttributes, Backend):
    name = "mxnet"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, mx.nd.NDArray | Parameter)

    def describe(self, tensor: Any) -> Spec:
        if not isinstance(tensor, Parameter):
            return tensor.shape, host.numpy_dtype(tensor.dtype), True
        if tensor._data is not None:
            return self.describe(tensor._data[0])
        shape = None if tensor._shape is None else tuple([size if size > 0 else None for size in tensor._shape])
        return shape, host.numpy_dtype(tensor.dtype or "float32"), False

    def source(self, tensor: Any) -> Source:
        array = _arrays(tensor)[0]
        if not host.on_host(array):
            array = (
                array.tostype("default").as_in_context(mx.cpu()) if array.stype != "default" else array.copyto(mx.cpu())
            )
        return ArraySource(host.view(array, array.shape, host.numpy_dtype(array.dtype)))

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        return Parameter(
            name or "parameter",
            shape=_gluon_shape(shape),
            dtype=host.mxnet_dtype(dtype),
            allow_deferred_init=True,
        )

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        context = _context(device)
        tensor = host.empty(shape, dtype, mx.cpu())
        array = host.view(tensor, shape, dtype)
        prefer_huge_pages(address_of(array), array.nbytes)
        return Draft(((None, array),), lambda: tensor if context == mx.cpu() else tensor.copyto(context))

    def draft(self, tensor: Any, shape: Shape, dtype: DType, device: Any) -> Draft:
        return super().draft(tensor, shape, dtype, device or mx.current_context())

    def install(self, tensor: Any, values: Any) -> Any:
        if not isinstance(tensor, Parameter):
            return values.copyto(tensor) if tensor.shape == values.shape else values.as_in_context(tensor.context)
        with mx.autograd.pause(), host.real_sizes():
            if tensor._data is not None and tensor._data[0].shape == values.shape:
                tensor.set_data(values)
                return tensor
            contexts = tensor.list_ctx() if tensor._data or tensor._deferred_init else [values.context]
            tensor._shape, tensor._deferred_init = values.shape, ()
            if host.numpy_dtype(tensor.dtype or "float32") != host.numpy_dtype(values.dtype):
                tensor._dtype = values.dtype
            if tensor._stype == "default" and contexts == [values.context]:
                tensor._init_impl(SimpleNamespace(copyto=lambda _: values), contexts)  # adopted, not copied
                return tensor
            tensor._init_impl(values if tensor._stype == "default" else values.tostype(tensor._stype), contexts)
            tensor._data[0].wait_to_read()  # or queued copies would keep every staged tensor alive
        return tensor

    def refuses(self, dtype: DType) -> str | None:
        return None if name_of(dtype) in host.STORED else f"MXNet cannot store {dtype}"

    def is_replaced(self, tensor: Any, renewing: bool) -> bool:
        return renewing and not isinstance(tensor, Parameter)

    def identity(self, tensor: Any) -> Hashable:
        shape, dtype, filled = self.describe(tensor)
        if not filled or shape is None or 0 in shape or not host.on_host(array := _arrays(tensor)[0]):
            return id(tensor)
        start, sizes = host.address(array), cast(Shape, shape)
        return start, start + math.prod(sizes) * dtype.itemsize, sizes, None, dtype

    def memory(self, tensor: Any) -> Array | None:
        array, *copies = _arrays(tensor)
        trainer = tensor._trainer if isinstance(tensor, Parameter) else None
        # A key-value store that does the updates has its own copy, which only set_data resets.
        if copies or not host.on_host(array) or (trainer and trainer._update_on_kvstore):
            return None
        host.wait_to_write(array)
        return host.view(array, array.shape, host.numpy_dtype(array.dtype))

    def is_constant(self, cls: type) -> bool:
        return issubclass(cls, mx.Context)

    def node(self, cls: type) -> Node | None:
        return blocks.node(cls)

    def defer(self, tensor: Any, pending: Declaration | None) -> Any:
        if pending:
            tensor._shape = _gluon_shape(pending.shape)
        lazy.follow(tensor, pending)
        return super().defer(tensor, pending)

    def own_name(self, tensor: Any) -> str | None:
        return tensor.name if isinstance(tensor, Parameter) else None

    def run_own_initializer(self, tensor: Any) -> bool:
        if tensor._deferred_init:
            tensor._finish_deferred_init()
        elif tensor.init is not None:
            tensor.initialize()
        return tensor._data is not None

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        return lazy.build_lazily(build)


def _arrays(tensor: Any) -> list[Any]:
    """One per context."""
    return list(tensor._data) if isinstance(tensor, Parameter) else [tensor]


def _gluon_shape(shape: PartialShape | None) -> Shape | None:
    return None if shape is None else tuple([size or 0 for size in shape])


def _context(device: Any) -> Any:
    if device is None or isinstance(device, mx.Context):
        return device or mx.cpu()
    kind, _, index = str(device).partition(":")
    if kind not in mx.Context.devstr2type or not (index or "0").isdigit():
        raise OptionError(f"expected an MXNet context or a name such as 'gpu:0', found {device!r}")
    return mx.Context(kind, int(index or 0))
