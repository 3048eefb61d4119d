"""Keeping a torch module from running while it is lazy, and finishing what its constructor could not."""

from collections.abc import Callable
from typing import Any

from torch import nn

from paramkit.backends.node import hook_guard

_release = hook_guard(lambda module: module._forward_pre_hooks)


def guard(module: Any, check: Callable[..., None] | None) -> None:
    if module._forward_pre_hooks:
        _release(module, None)
    if check:
        module.register_forward_pre_hook(check, prepend=True)  # ahead of a Lazy module's own initialisation
    elif isinstance(module, nn.RNNBase):  # on a GPU its weights belong in one buffer
        module.flatten_parameters()
    elif isinstance(module, nn.modules.lazy.LazyModuleMixin):
        _learn_sizes(module)


def _learn_sizes(module: Any) -> None:
    """A Lazy module takes these from its first input, but only if it still has to create its parameters."""
    if isinstance(module, nn.modules.conv._ConvNd):
        module.in_channels = module.weight.shape[0] if module.transposed else module.weight.shape[1] * module.groups
    elif isinstance(module, nn.modules.batchnorm._NormBase):
        sized = module.weight if module.affine else module.running_mean
        module.num_features = 0 if sized is None else len(sized)
