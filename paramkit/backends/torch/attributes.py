"""Training attributes on torch parameters. The one native field is `requires_grad`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import Parameter

from paramkit.attrs import Attrs
from paramkit.backends.attributes import DroppedByCopies, keep, kept, kept_with_flag
from paramkit.backends.training import Recipe


class TorchAttributes(DroppedByCopies):
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: Any) -> Attrs | None:
        if not isinstance(tensor, Parameter):
            return None
        trainable = tensor.requires_grad
        return kept_with_flag(tensor, trainable) if trainable or _has_flag(tensor) else kept(tensor)

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        keep(tensor, attrs)
        if tensor.requires_grad != attrs.trainable and _has_flag(tensor):
            with torch.inference_mode():  # the only place where a tensor made in that mode can be thawed
                tensor.requires_grad = attrs.trainable

    def parameter_table(self, layer: Any) -> Any:
        return getattr(layer, "_checkpoint_wrapped_module", layer)._parameters

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        from paramkit.backends.torch.training import build

        return build(recipe, kind, options)

    def detached(self, tensor: Any) -> Any:
        return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def _has_flag(tensor: Any) -> bool:
    """torch lets no integer tensor require a gradient, so there the flag says nothing."""
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)
