"""A Paddle optimiser as a node of the tree. A fresh one has no state yet, so the stored state shapes it."""

import re
from typing import Any

import paddle

from paramkit.backends.node import Stateful
from paramkit.sources.base import Source
from paramkit.values.dtypes import name_of

_MASTERS = "master_weights"
_MASTER_NAME = re.compile(r"(.+)_fp32_master_[0-9]+")


def _template(optimizer: Any, stored: Any) -> Any:
    """State is named after its parameter, as in `linear_0.w_0_moment1_0`. What names none is left to be refused."""
    own = optimizer.state_dict()
    if optimizer._accumulators or not isinstance(stored, dict):
        return own
    members = [
        p for group in optimizer._param_groups for p in (group["params"] if isinstance(group, dict) else [group])
    ]
    shapes = {parameter.name: tuple(parameter.shape) for parameter in members}
    own |= _blanks(stored, shapes)
    if isinstance(stored.get(_MASTERS), dict):
        own[_MASTERS] = _blanks(stored[_MASTERS], shapes)
        # The moments of a float32 copy are named after that copy, and looked up by its name.
        for found in filter(None, map(_MASTER_NAME.match, map(str, stored))):
            if found[1] in own[_MASTERS]:
                own[_MASTERS][found[1]].name = found[0]
    return own


def _blanks(stored: dict[Any, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    blanks = {}
    for key, saved in stored.items():
        name = str(key)
        while name and name not in shapes:
            name = name.rpartition("_")[0]
        if name and isinstance(saved, Source):
            blanks[key] = paddle.empty(saved.shape if saved.size == 1 else shapes[name], name_of(saved.dtype))
    return blanks


OPTIMIZER = Stateful(
    lambda optimizer: optimizer.state_dict(), lambda optimizer, state: optimizer.set_state_dict(state), _template
)
