"""Training attributes on Gluon parameters: `grad_req`, `lr_mult` and `wd_mult`."""

from collections.abc import Mapping
from typing import Any

from mxnet.gluon import Constant, Parameter

from paramkit.attrs import DEFAULT, Attrs, L2Decay
from paramkit.attrs.text import parsed
from paramkit.attrs.value import DECAY_MULTIPLIER
from paramkit.backends.attributes import keep, kept
from paramkit.backends.mxnet import host
from paramkit.backends.protocol import ATTRS
from paramkit.backends.training import Recipe


class MXNetAttributes:
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: Any) -> Attrs | None:
        if not isinstance(tensor, Parameter) or not tensor._differentiable or isinstance(tensor, Constant):
            return None
        trainable = tensor._grad_req != "null"
        if trainable and tensor.lr_mult == tensor.wd_mult == 1 and not hasattr(tensor, ATTRS):
            return DEFAULT
        attrs = kept(tensor)
        if tensor.wd_mult != _wd_mult(attrs):
            attrs = _with_wd_mult(attrs, float(tensor.wd_mult))
        scale = attrs.lr_scale if tensor.lr_mult == float(attrs.lr_scale) else float(tensor.lr_mult)
        return parsed(attrs.to_json(), trainable=trainable, lr_scale=scale)

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        keep(tensor, attrs)
        tensor.lr_mult, tensor.wd_mult = float(attrs.lr_scale), _wd_mult(attrs)
        if attrs.trainable == (tensor.grad_req == "null"):  # "add" stays as it is
            with host.real_sizes():
                tensor.grad_req = "write" if attrs.trainable else "null"

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        from paramkit.backends.mxnet.training import build

        return build(recipe, kind, options)

    def detached(self, tensor: Any) -> Any:
        values = (tensor.list_data()[0] if isinstance(tensor, Parameter) else tensor).detach()
        return values.astype("float32") if host.numpy_dtype(values.dtype).itemsize < 4 else values


def _wd_mult(attrs: Attrs) -> float:
    """A regulariser replaces the optimiser's own decay."""
    if attrs.regularizer:
        return 0.0
    multiplier = attrs.extra.get(DECAY_MULTIPLIER)
    return multiplier if isinstance(multiplier, int | float) and multiplier >= 0 else 1.0


def _with_wd_mult(attrs: Attrs, multiplier: float) -> Attrs:
    extra = attrs.extra
    extra.pop(DECAY_MULTIPLIER, None)
    if multiplier not in (0, 1):
        extra[DECAY_MULTIPLIER] = multiplier
    return attrs.replace(regularizer=None if multiplier else L2Decay(0.0), extra=extra)
