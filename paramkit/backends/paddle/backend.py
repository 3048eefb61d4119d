"""Paddle tensors and parameters. A lazy one has a shape and no allocation."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any

import paddle
from paddle.base import core
from paddle.base.framework import EagerParamBase

from paramkit.backends.node import Node, Stateful
from paramkit.backends.paddle import layers, lazy, optimizers, sharding
from paramkit.backends.paddle.attributes import PaddleAttributes
from paramkit.backends.protocol import PENDING, Backend, Draft, Spec, footprint
from paramkit.errors import OptionError, UnsupportedError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.held import Held, Job, Placement
from paramkit.sources.memory import prefer_huge_pages, view_at
from paramkit.values.dtypes import Array, DType, dtype_named, name_of
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Shape, shape_of

# Paddle's NumPy interface takes uint16 for bfloat16 and gives float8 as int8, so values never go through it.
_STORED = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
_DTYPES = {name: getattr(paddle, name) for name in (*_STORED.split(), "float8_e4m3fn", "float8_e5m2")}
_NOT_DENSE = "only dense tensors are supported; convert it with to_dense()"


@cache
def _numpy_dtype(dtype: Any) -> DType:
    return dtype_named(next((name for name, native in _DTYPES.items() if native == dtype), str(dtype)))


def _byte_strides(tensor: Any) -> Shape | None:
    return None if tensor.is_contiguous() else tuple([stride * tensor.element_size() for stride in tensor.strides])


def _view(tensor: Any) -> Array:
    shape = tuple(tensor.shape)
    address = 0 if 0 in shape else tensor.data_ptr()
    return view_at(address, shape, _numpy_dtype(tensor.dtype), tensor, _byte_strides(tensor) if address else None)


class PaddleBackend(PaddleAttributes, Backend):
    name = "paddle"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, paddle.Tensor)

    def describe(self, tensor: Any) -> Spec:
        shape = tuple(tensor.shape)
        # An empty tensor never has an allocation, so it is lazy only while an initialiser waits.
        filled = tensor._is_initialized() or (
            (0 in shape or (tensor.is_dist() and sharding.holds_nothing(tensor)))
            and not getattr(tensor, "_init_func", None)
            and not hasattr(tensor, PENDING)
        )
        return shape, _numpy_dtype(tensor.dtype), filled

    def source(self, tensor: Any) -> Source:
        if not tensor.is_dense():
            if not (placed := self.placement(tensor)):
                raise UnsupportedError(_NOT_DENSE)
            pieces = [self.source(tensor._local_value()) for _ in placed.regions]
            return Held(tuple(tensor.shape), _numpy_dtype(tensor.dtype), placed, pieces)
        return ArraySource(_view(tensor.detach() if _on_host(tensor) else tensor.cpu()))

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        sizes = [1 if size is None else size for size in shape or ()]
        # Paddle's optimisers key their state by its own unique names, so `name` is not passed on.
        return EagerParamBase(sizes, _DTYPES[name_of(dtype)])

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        place = _place(device)
        tensor = paddle._C_ops.empty(list(shape), _DTYPES[name_of(dtype)], paddle.CPUPlace())
        array = _view(tensor)
        if array.size:
            prefer_huge_pages(tensor.data_ptr(), array.nbytes)
        return Draft(((None, array),), lambda: tensor if place is None else tensor._copy_to(place, True))

    def draft(self, tensor: Any, shape: Shape, dtype: DType, device: Any) -> Draft:
        device = tensor.place if tensor._is_initialized() else device
        if not (placed := self.placement(tensor)):
            return super().draft(tensor, shape, dtype, device)
        if sharding.holds_nothing(tensor):  # Paddle crashes if it is given an empty piece
            return Draft((), lambda: _settled(tensor))
        (region,) = placed.regions
        if tensor._is_initialized() and _on_host(tensor):
            self.wrote([tensor])
            return Draft(((region, _view(tensor._local_value())),), lambda: tensor)
        ((_, out),), finish = self.allocate(shape_of(region), dtype, device)

        def install() -> Any:
            if tensor._is_initialized():
                self.install(tensor._local_value(), finish())
            else:
                values = sharding.around(finish(), tensor)  # get_tensor() does not keep it alive
                tensor.get_tensor()._share_data_with(values.get_tensor())
            return _settled(tensor)

        return Draft(((region, out),), install)

    def install(self, tensor: Any, values: Any) -> Any:
        if tensor._is_initialized() and tensor.shape == values.shape:
            with paddle.no_grad():
                paddle.assign(values, tensor)
            return tensor
        tensor.get_tensor()._share_data_with(values.get_tensor())
        if isinstance(tensor, EagerParamBase):
            tensor.clear_gradient(False)
        return _settled(tensor)

    def refuses(self, dtype: DType) -> str | None:
        return None if name_of(dtype) in _DTYPES else f"Paddle cannot store {dtype}"

    def obstacle(self, tensor: Any, renewing: bool) -> str | None:
        return None if tensor.is_dense() or tensor.is_dist() else _NOT_DENSE

    def identity(self, tensor: Any) -> Hashable:
        if not tensor._is_initialized():
            return id(tensor)
        if not tensor.is_dense():
            piece = self.identity(tensor._local_value()) if tensor.is_dist() else None
            return (*piece[:4], (piece[4], str(tensor.placements))) if isinstance(piece, tuple) else id(tensor)
        address, shape, itemsize = tensor.data_ptr(), tuple(tensor.shape), tensor.element_size()
        if strides := _byte_strides(tensor):
            return footprint(address, shape, strides, itemsize, tensor.dtype)
        return address, address + math.prod(shape) * itemsize, shape, None, tensor.dtype

    def memory(self, tensor: Any) -> Array | None:
        return _view(tensor) if _on_host(tensor) and not tensor.is_dist() else None

    def wrote(self, tensors: Sequence[Any]) -> None:
        for tensor in tensors:
            if tensor._is_initialized():
                tensor._bump_inplace_version()

    def is_constant(self, cls: type) -> bool:
        return issubclass(cls, (paddle.dtype, core.VarDesc.VarType, core.Place))

    def node(self, cls: type) -> Node | Stateful | None:
        return optimizers.OPTIMIZER if issubclass(cls, paddle.optimizer.Optimizer) else layers.node(cls)

    def placement(self, tensor: Any) -> Placement | None:
        return sharding.placement(tensor) if tensor.is_dist() else None

    def job(self, tensors: Iterable[Any]) -> Job | None:
        return sharding.job(tensors)

    def stand_in(self, tensor: Any, layout: Layout, shape: Shape, dtype: DType) -> Any:
        return sharding.stand_in(layout, shape, _DTYPES[name_of(dtype)])

    def adopt(self, tensor: Any, sharded: Any) -> Any:
        tensor._set_impl(sharded)
        return tensor

    def to_layout(self, native: Any, ndim: int) -> Layout | None:
        is_ours = isinstance(native, tuple) and len(native) == 2 and sharding.is_mesh(native[0])
        return sharding.to_layout(native[0], native[1], ndim) if is_ours else None

    def from_layout(self, layout: Layout, shape: Shape | None, mesh: Any) -> Any:
        return sharding.from_layout(layout, shape, mesh)

    def own_name(self, tensor: Any) -> str | None:
        return tensor.name if isinstance(tensor, EagerParamBase) else None

    def run_own_initializer(self, tensor: Any) -> bool:
        if not getattr(tensor, "_init_func", None):
            return False
        tensor.initialize()
        return True

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        return lazy.build_lazily(build)


def _settled(tensor: Any) -> Any:
    if isinstance(tensor, EagerParamBase):
        tensor._init_func = None  # or a later initialize() would overwrite the values
    return tensor


def _on_host(tensor: Any) -> bool:
    return not tensor._is_initialized() or bool(tensor.place.is_cpu_place())


def _place(device: Any) -> Any:
    """None for the CPU."""
    try:
        place = (
            paddle.framework._current_expected_place() if device is None else paddle.framework._get_paddle_place(device)
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise OptionError(f"Paddle cannot use the device {device!r}: {error}") from None
    return None if isinstance(place, paddle.CPUPlace) or place.is_cpu_place() else place
