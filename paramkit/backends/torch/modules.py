"""Walking torch modules."""

from typing import Any

import torch
from torch import nn

from paramkit.backends.node import Children, Node, Stateful, hook_watch, set_attributes
from paramkit.backends.torch import fsdp, layers, optimizers, settling
from paramkit.values.regions import PartialShape

_watch = hook_watch()


def node(cls: type) -> Node | Stateful | None:
    if issubclass(cls, torch.optim.Optimizer):
        return optimizers.OPTIMIZER
    if issubclass(cls, torch.Generator):
        return Stateful(torch.Generator.get_state, torch.Generator.set_state)
    if not issubclass(cls, nn.Module):
        return None
    if any(base.__name__ == "ActivationWrapper" for base in cls.__mro__):
        return _CHECKPOINT_WRAPPER
    has_extra_state = getattr(cls, "get_extra_state") is not nn.Module.get_extra_state  # noqa: B009
    return Node(
        _children_and_extra_state if has_extra_state else _children,
        set_attributes,
        convention="torch",
        layer=layers.finder(cls),
        computed=_computed,
        outline=_outline,
        guard=None if issubclass(cls, torch.jit.ScriptModule) else settling.guard,
        watch=None if issubclass(cls, torch.jit.ScriptModule) else _watch,
    )


def _children(module: Any) -> dict[Any, Any]:
    if fsdp.MARK in module.__dict__ and module._parameters:
        fsdp.reshard_owners(module)
    children = dict(module._parameters.items())
    if module._buffers:
        hidden = module._non_persistent_buffers_set
        children.update({name: buffer for name, buffer in module._buffers.items() if name not in hidden})
    if module._modules:
        children.update(module._modules.items())
    return children


def _children_and_extra_state(module: Any) -> Children:
    return _children(module) | {"_extra_state": _ExtraState(module)}


class _ExtraState:
    def __init__(self, module: Any) -> None:
        self._module = module

    def state_dict(self) -> Any:
        return self._module.get_extra_state()

    def load_state_dict(self, state: Any) -> None:
        self._module.set_extra_state(state)


def _outline(module: Any, key: str) -> PartialShape | None:
    """A Lazy module lacks only the size of its input."""
    if isinstance(module, nn.Linear):
        return (module.out_features, None) if key == "weight" else (module.out_features,)
    if isinstance(module, nn.modules.conv._ConvNd):
        outputs = module.out_channels
        channels = (None, outputs // module.groups) if module.transposed else (outputs, None)
        return (*channels, *module.kernel_size) if key == "weight" else (outputs,)
    return (None,) if isinstance(module, nn.modules.batchnorm._NormBase) else None


def _computed(module: Any) -> Children:
    """Buffers that state dicts leave out, and tensors kept as plain attributes."""
    found = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
    # The old weight_norm and spectral_norm keep a plain attribute that a hook recomputes.
    if torch.Tensor in map(type, vars(module).values()) and not any(
        map(_recomputes, module._forward_pre_hooks.values())
    ):
        found.update({name: value for name, value in vars(module).items() if type(value) is torch.Tensor})
    return found


def _recomputes(hook: Any) -> bool:
    return type(hook).__module__.startswith("torch.nn.utils.")


def _inner(wrapper: Any) -> tuple[Any, Any]:
    module = wrapper._checkpoint_wrapped_module
    return node(type(module)), module


# Activation checkpointing hides its wrapper from state dicts, so it is hidden from names too.
_CHECKPOINT_WRAPPER = Node(
    lambda wrapper: (inner := _inner(wrapper))[0].children(inner[1]),
    lambda wrapper, changes: (set_attributes(_inner(wrapper)[1], changes), wrapper)[1],
    convention="torch",
    layer=lambda wrapper: (inner := _inner(wrapper))[0].layer and inner[0].layer(inner[1]),
    computed=lambda wrapper: _computed(_inner(wrapper)[1]),
    guard=settling.guard,
    watch=_watch,
)
