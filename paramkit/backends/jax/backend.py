"""JAX arrays, which are replaced, and NNX variables, which are kept. A lazy one is a ShapeDtypeStruct."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core.primitives import convert_element_type_p

from paramkit.backends.jax import lazy, nodes, placement, sharding
from paramkit.backends.jax.attributes import JaxAttributes
from paramkit.backends.jax.variables import imported_nnx, is_key, is_variable, value_of
from paramkit.backends.node import Node
from paramkit.backends.protocol import PENDING, Backend, Declaration, Draft, Spec
from paramkit.errors import UnsupportedError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.held import Job, Placement
from paramkit.values.dtypes import DType, as_dtype
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Shape
from paramkit.values.tags import HINT

_KEY_TAG = "jax.random.key:"
_WEAK_TAG = HINT + "jax.weak_type"  # made from a Python number, so it does not widen what it meets
_TRACED = "it is being traced; call paramkit outside jax.jit and other transformations"


class _Deferred(jax.ShapeDtypeStruct):  # type: ignore[misc]
    """Unlike its base, it has room for a pending initialiser."""


class JaxBackend(JaxAttributes, Backend):
    name = "jax"

    def owns(self, cls: type) -> bool:
        if issubclass(cls, jax.Array | jax.ShapeDtypeStruct | jax.core.Tracer):
            return True
        return (nnx := imported_nnx()) is not None and issubclass(cls, nnx.Variable)

    def describe(self, tensor: Any) -> Spec:
        value = value_of(tensor)
        data = jax.eval_shape(jax.random.key_data, value) if is_key(value) else value
        return data.shape, as_dtype(data.dtype), not isinstance(value, jax.ShapeDtypeStruct)

    def source(self, tensor: Any) -> Source:
        value = value_of(tensor)
        if isinstance(value, np.ndarray):
            return ArraySource(value)
        if isinstance(value, jax.core.Tracer):
            raise UnsupportedError(_TRACED)
        if value.is_deleted():
            raise UnsupportedError("the array was deleted, or donated to a jitted function; use that function's result")
        return placement.source(jax.random.key_data(value) if is_key(value) else value)

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        return jax.ShapeDtypeStruct(shape or (), dtype)

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        return placement.allocate(shape, dtype, placement.as_sharding(device))

    def draft(self, tensor: Any, shape: Shape, dtype: DType, device: Any) -> Draft:
        value = value_of(tensor)
        place = placement.sharding_of(value)
        if place is None and isinstance(value, jax.ShapeDtypeStruct):
            place = placement.as_sharding(device)
        pieces, finish = placement.allocate(shape, dtype, place)
        return Draft(pieces, lambda: self.install(tensor, finish()))

    def install(self, tensor: Any, values: Any) -> Any:
        if (tag := self.tag(tensor)) and tag != _WEAK_TAG:
            values = self.tagged(values, tag)
        if not is_variable(tensor):
            return values
        if isinstance(held := tensor.get_raw_value(), jax.Ref):
            held[...] = values
        else:
            tensor.set_raw_value(values)
        return tensor

    def adopt(self, tensor: Any, sharded: Any) -> Any:
        if not is_variable(tensor):
            return sharded
        tensor.set_raw_value(jax.new_ref(sharded) if isinstance(tensor.get_raw_value(), jax.Ref) else sharded)
        return tensor

    def refuses(self, dtype: DType) -> str | None:
        if dtype.itemsize < 8 or (narrow := jax.dtypes.canonicalize_dtype(dtype)) == dtype:
            return None
        return f'JAX would narrow {dtype} to {narrow}; call jax.config.update("jax_enable_x64", True), or use {narrow}'

    def obstacle(self, tensor: Any, renewing: bool) -> str | None:
        value = value_of(tensor)
        if isinstance(value, jax.core.Tracer) or (value is not tensor and not tensor._can_update):
            return _TRACED
        return None if is_key(value) else self.refuses(value.dtype)

    def is_replaced(self, tensor: Any, renewing: bool) -> bool:
        return not is_variable(tensor)

    def identity(self, tensor: Any) -> Hashable | None:
        return id(tensor) if is_variable(tensor) else None

    def is_constant(self, cls: type) -> bool:
        return issubclass(cls, (type(jax.numpy.float32), jax.Device))

    def node(self, cls: type) -> Node | None:
        return nodes.node(cls)

    def placement(self, tensor: Any) -> Placement | None:
        value = value_of(tensor)
        place = placement.sharding_of(value)
        if place is None or isinstance(place, jax.sharding.SingleDeviceSharding):
            return None
        shape: Any = self.describe(value)[0]
        return placement.of(place, shape)

    def job(self, tensors: Iterable[Any]) -> Job | None:
        places = (placement.sharding_of(value_of(tensor)) for tensor in tensors)
        is_shared = sharding.is_distributed() and any(p is not None and not p.is_fully_addressable for p in places)
        return sharding.job() if is_shared else None

    def stand_in(self, tensor: Any, layout: Layout, shape: Shape, dtype: DType) -> Any:
        value = value_of(tensor)
        shape, dtype = (value.shape, value.dtype) if is_key(value) else (shape, dtype)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding.from_layout(layout, shape, None))

    def to_layout(self, native: Any, ndim: int) -> Layout | None:
        return sharding.to_layout(native, ndim) if isinstance(native, jax.sharding.NamedSharding) else None

    def from_layout(self, layout: Layout, shape: Shape | None, mesh: Any) -> Any:
        return sharding.from_layout(layout, shape, mesh)

    def tag(self, tensor: Any) -> str | None:
        value = value_of(tensor)
        return (
            _KEY_TAG + value.dtype._impl.name
            if is_key(value)
            else _WEAK_TAG
            if getattr(value, "weak_type", False)
            else None
        )

    def tagged(self, tensor: Any, tag: str) -> Any:
        if tag == _WEAK_TAG:
            value = value_of(tensor)
            weak = convert_element_type_p.bind(value, new_dtype=value.dtype, weak_type=True, sharding=None)
            return (
                self.install(tensor, weak)
                if value.dtype == jax.numpy.result_type(value.dtype.type(0).item())
                else tensor
            )
        if not tag.startswith(_KEY_TAG):
            return tensor
        return jax.random.wrap_key_data(tensor, impl=tag.removeprefix(_KEY_TAG))

    def pending(self, tensor: Any) -> Declaration | None:
        return getattr(value_of(tensor), PENDING, None)

    def defer(self, tensor: Any, pending: Declaration | None) -> Any:
        if pending is None:
            return tensor  # it went with the ShapeDtypeStruct
        deferred = _Deferred(pending.shape or (), pending.dtype, sharding=value_of(tensor).sharding)
        object.__setattr__(deferred, PENDING, pending)
        return self.install(tensor, deferred)

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        return lazy.build_lazily(build)
