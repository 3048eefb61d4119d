"""Training attributes on Paddle parameters, which have a native field for most of them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from paddle import regularizer
from paddle.base.framework import EagerParamBase

from paramkit.attrs import DEFAULT, Attrs, ClipByValue, L1Decay, L2Decay
from paramkit.attrs.text import DEFAULT_TEXT, parsed
from paramkit.backends.attributes import DroppedByCopies, keep
from paramkit.backends.protocol import ATTRS
from paramkit.backends.training import Recipe

_Decay: TypeAlias = tuple[Any, float] | None  # what Paddle can hold of a regulariser: our class, and a float

_EXEMPT = ClipByValue(math.inf)  # need_clip=False: a clip of its own, which clips nothing
_REGULARIZERS: dict[type, Any] = {L1Decay: regularizer.L1Decay, L2Decay: regularizer.L2Decay}
_UNSCALED = {"learning_rate": 1.0}


class PaddleAttributes(DroppedByCopies):
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: Any) -> Attrs | None:
        if not isinstance(tensor, EagerParamBase):
            return None
        fields = vars(tensor)
        if (
            ATTRS not in fields
            and fields["optimize_attr"] == _UNSCALED
            and fields["regularizer"] is None
            and fields["need_clip"]
            and fields["do_model_average"] is not False
            and not tensor.stop_gradient
        ):
            return DEFAULT
        return _merged(
            fields.get(ATTRS, DEFAULT_TEXT),
            not tensor.stop_gradient,
            rate_multiplier(tensor),
            _decay_of(tensor),
            bool(tensor.need_clip),
            tensor.do_model_average,
        )

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        keep(tensor, attrs)
        tensor.stop_gradient = not attrs.trainable
        tensor.optimize_attr = {**(tensor.optimize_attr or {}), "learning_rate": float(attrs.lr_scale)}
        if _decay_of(tensor) != (decay := _coupled(attrs)):  # a regulariser of the user's own class stays
            tensor.regularizer = decay and _REGULARIZERS[decay[0]](decay[1])
        tensor.need_clip = attrs.clip != _EXEMPT
        tensor.do_model_average = attrs.model_average

    def parameter_table(self, layer: Any) -> Any:
        return layer._parameters

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        from paramkit.backends.paddle.training import build

        return build(recipe, kind, options)

    def detached(self, tensor: Any) -> Any:
        return tensor.detach().astype("float32") if tensor.element_size() < 4 else tensor.detach()


def rate_multiplier(tensor: Any) -> float:
    return float((tensor.optimize_attr or {}).get("learning_rate", 1.0))


@lru_cache(maxsize=4096)
def _merged(text: str, trainable: bool, scale: float, decay: _Decay, need_clip: bool, averaged: Any) -> Attrs:
    """The kept attributes, with each native field that no longer agrees with them."""
    attrs = parsed(text)
    changes: dict[str, Any] = {"trainable": trainable}
    if scale != float(attrs.lr_scale):
        changes["lr_scale"] = scale
    if decay != _coupled(attrs):
        changes["regularizer"] = decay and decay[0](decay[1])
    if need_clip != (attrs.clip != _EXEMPT):
        changes["clip"] = None if need_clip else _EXEMPT
    if averaged != attrs.model_average and not (averaged and attrs.model_average is None):  # layers default to True
        changes["model_average"] = averaged if averaged is None else bool(averaged)
    return parsed(text, **changes)


def _decay_of(tensor: Any) -> _Decay:
    for ours, theirs in _REGULARIZERS.items():
        if isinstance(tensor.regularizer, theirs):
            return ours, float(tensor.regularizer._coeff)
    return None


def _coupled(attrs: Attrs) -> _Decay:
    decay = attrs.regularizer
    return (type(decay), float(decay.coeff)) if decay and type(decay) in _REGULARIZERS else None
