"""Training attributes on Paddle parameters, which have a native field for most of them."""

import math
from collections.abc import Mapping
from typing import Any

from paddle import regularizer
from paddle.base.framework import EagerParamBase

from paramkit.attrs import DEFAULT, Attrs, ClipByValue, L1Decay, L2Decay
from paramkit.attrs.text import parsed
from paramkit.backends.attributes import DroppedByCopies, keep, kept
from paramkit.backends.protocol import ATTRS
from paramkit.backends.training import Recipe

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
        attrs = kept(tensor)
        return parsed(attrs.to_json(), **_native_changes(tensor, attrs))

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        keep(tensor, attrs)
        tensor.stop_gradient = not attrs.trainable
        tensor.optimize_attr = {**(tensor.optimize_attr or {}), "learning_rate": float(attrs.lr_scale)}
        if _regularizer_of(tensor) != (decay := _coupled(attrs)):  # a regulariser of the user's own class stays
            tensor.regularizer = decay and _REGULARIZERS[type(decay)](decay.coeff)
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


def _native_changes(tensor: Any, attrs: Attrs) -> dict[str, Any]:
    changes: dict[str, Any] = {"trainable": not tensor.stop_gradient}
    if (scale := rate_multiplier(tensor)) != float(attrs.lr_scale):
        changes["lr_scale"] = scale
    if (decay := _regularizer_of(tensor)) != _coupled(attrs):
        changes["regularizer"] = decay
    if bool(tensor.need_clip) != (attrs.clip != _EXEMPT):
        changes["clip"] = None if tensor.need_clip else _EXEMPT
    averaged = tensor.do_model_average
    if averaged != attrs.model_average and not (averaged and attrs.model_average is None):  # layers default to True
        changes["model_average"] = averaged if averaged is None else bool(averaged)
    return changes


def _regularizer_of(tensor: Any) -> Any:
    for ours, theirs in _REGULARIZERS.items():
        if isinstance(tensor.regularizer, theirs):
            return ours(float(tensor.regularizer._coeff))
    return None


def _coupled(attrs: Attrs) -> Any:
    """The regulariser as Paddle can hold it."""
    decay = attrs.regularizer
    return type(decay)(float(decay.coeff)) if decay and type(decay) in _REGULARIZERS else None
