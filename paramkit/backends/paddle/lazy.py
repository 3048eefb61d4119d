"""Building a Paddle model without parameter memory. `LazyGuard` alone covers only what initialisers would write."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import paddle
from paddle.base.framework import EagerParamBase
from paddle.nn.initializer.lazy_init import lazy_init_helper
from paddle.nn.utils.weight_norm_hook import WeightNorm

from paramkit.backends.patching import instances_created, intercepted
from paramkit.errors import UnsupportedError


def build_lazily(build: Callable[[], Any]) -> Any:
    with (
        nullcontext() if lazy_init_helper().state else paddle.LazyGuard(),  # it does not nest
        instances_created(EagerParamBase) as created,
        intercepted(paddle._legacy_C_ops, "coalesce_tensor", _left_apart),
        intercepted(paddle.nn.Layer, "_transform", _converted),
        intercepted(WeightNorm, "apply", _refuse_weight_norm),
    ):
        model = build()
    # Only now is it known which stay trainable: a table is usually filled first, and frozen after.
    for parameter in list(created.values()):
        if parameter.trainable and parameter._is_initialized() and parameter.is_dense():
            _unset(parameter, parameter.dtype)
    return model


def _is_lazy(tensor: Any) -> bool:
    return isinstance(tensor, EagerParamBase) and tensor.is_dense() and not tensor._is_initialized()


def _unset(parameter: Any, dtype: Any) -> None:
    """The old storage is let go and not cleared, since another tensor may share it."""
    parameter._set_impl(EagerParamBase(list(parameter.shape), dtype, name=parameter.name))


def _left_apart(coalesce: Any, tensors: Any, *args: Any) -> Any:
    """A recurrent layer moves its weights into one block. That is only for speed: its kernel takes them apart too."""
    return None if any(map(_is_lazy, tensors)) else coalesce(tensors, *args)


def _converted(transform: Any, layer: Any, tensor: Any, device: Any, dtype: Any, blocking: Any) -> Any:
    """What `Layer.to` does to each tensor. A lazy one gets its device when it is filled."""
    if tensor._is_initialized() or not tensor.is_dense():
        return transform(layer, tensor, device, dtype, blocking)
    if dtype is not None and _is_lazy(tensor):  # a recurrent layer's dropout state is empty too, and stays bytes
        _unset(tensor, dtype)
    return tensor


def _refuse_weight_norm(apply: Any, layer: Any, name: str, dim: Any) -> Any:
    if _is_lazy(getattr(layer, name, None)):
        raise UnsupportedError(
            f"Paddle's weight_norm reads the values of {type(layer).__name__}.{name}, which is lazy; "
            "apply it after the model is filled, or build the model without pk.lazy"
        )
    return apply(layer, name, dim)
