"""A torch optimiser as a node of the tree. A fresh one has no state yet, so the stored state shapes it."""

from typing import Any

import optree
import torch

from paramkit.backends.node import Stateful
from paramkit.backends.torch.host import torch_dtype
from paramkit.sources.base import Source


def _members(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _template(optimizer: Any, stored: Any) -> Any:
    own = optimizer.state_dict()
    if not isinstance(stored, dict) or not isinstance(stored.get("state", {}), dict):
        return own
    states = {str(key): state for key, state in stored.get("state", {}).items()}
    live = own["state"]
    own["state"] = {
        index: _state_template(optimizer, parameter, states[str(index)], live.get(index, {}))
        for index, parameter in enumerate(_members(optimizer))
        if isinstance(states.get(str(index)), dict)
    }
    for group, saved in zip(own["param_groups"], stored.get("param_groups", ()), strict=False):
        if isinstance(saved, dict):
            # Schedulers add keys, and versions of torch differ in which options they have.
            kept = {key: group[key] for key in ("params", "param_names") if key in group and key in saved}
            tensors = {key: value.clone() for key, value in group.items() if torch.is_tensor(value) and key in saved}
            group.clear()
            group.update(_blanks(saved) | tensors | kept)
    return own


def _state_template(optimizer: Any, parameter: Any, stored: dict[Any, Any], live: dict[Any, Any]) -> Any:
    def place(key: Any, saved: Any) -> Any:
        if not isinstance(saved, Source) or not saved.ndim or isinstance(optimizer, torch.optim.LBFGS):
            return _blanks(saved)
        dtype, held = torch_dtype(saved.dtype), live.get(key)
        if isinstance(held, torch.Tensor) and held.dtype == dtype:
            return held
        factored = key in ("row_var", "col_var") or "exp_avg_sq_" in str(key) or saved.dtype.kind in "iu"
        # Anything else has its parameter's shape, so state that belongs to another parameter is refused.
        return (
            _blank(saved)
            if factored or saved.size == 1 != parameter.numel()
            else torch.empty_like(parameter, dtype=dtype)
        )

    return {key: place(key, saved) for key, saved in stored.items()}


def _blanks(stored: Any) -> Any:
    return optree.tree_map(_blank, stored)


def _blank(leaf: Any) -> Any:
    return torch.empty(leaf.shape, dtype=torch_dtype(leaf.dtype)) if isinstance(leaf, Source) else leaf


def _restore(optimizer: Any, state: Any) -> None:
    groups = [
        own | saved for own, saved in zip(optimizer.state_dict()["param_groups"], state["param_groups"], strict=True)
    ]
    optimizer.load_state_dict(state | {"param_groups": groups})
    # load_state_dict casts state to its parameter's dtype, which would round float32 moments of bfloat16 weights.
    for index, parameter in enumerate(_members(optimizer)):
        for key, value in state["state"].get(index, {}).items():
            if torch.is_tensor(value) and (loaded := optimizer.state[parameter][key]).dtype != value.dtype:
                optimizer.state[parameter][key] = value.to(loaded.device)


OPTIMIZER = Stateful(lambda optimizer: optimizer.state_dict(), _restore, _template, _members)
