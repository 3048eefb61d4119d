"""A Paddle optimiser as a node of the tree. A fresh one has no state yet, so the stored state shapes it."""

import re
from typing import Any

import paddle

from paramkit.backends.node import Stateful
from paramkit.sources.base import Source
from paramkit.values.dtypes import name_of
from paramkit.values.regions import Shape

_MASTERS = "master_weights"


def _template(optimizer: Any, stored: Any) -> Any:
    """State is named after its parameter, as in `linear_0.w_0_moment1_0`. Any other is left to be refused."""
    own = optimizer.state_dict()
    if optimizer._accumulators or not isinstance(stored, dict):
        return own
    members = [
        p for group in optimizer._param_groups for p in (group["params"] if isinstance(group, dict) else [group])
    ]
    shapes = {parameter.name: tuple(parameter.shape) for parameter in members}
    kinds = "|".join(getattr(optimizer, name) for name in dir(type(optimizer)) if name.endswith("_acc_str"))
    pattern = re.compile(rf"((.+?)(?:_fp32_master_[0-9]+)?)_(?:{kinds})_[0-9]+")
    masters = stored.get(_MASTERS)
    for key, saved in stored.items():
        if (found := pattern.fullmatch(str(key))) and found[2] in shapes and isinstance(saved, Source):
            owner, parameter = found.groups()
            own[key] = _blank(saved, shapes[parameter])
            if owner != parameter and isinstance(masters, dict) and isinstance(masters.get(parameter), Source):
                master = own.setdefault(_MASTERS, {})[parameter] = _blank(masters[parameter], shapes[parameter])
                master.name = owner  # the moments of a float32 copy are looked up by that copy's name
    return own


def _blank(saved: Source, shape: Shape) -> Any:
    """State is one number, or has the shape of its parameter after any leading axes."""
    fits = saved.size == 1 or saved.shape[saved.ndim - len(shape) :] == shape
    return paddle.empty(saved.shape if fits else shape, name_of(saved.dtype))


OPTIMIZER = Stateful(
    lambda optimizer: optimizer.state_dict(), lambda optimizer, state: optimizer.set_state_dict(state), _template
)
