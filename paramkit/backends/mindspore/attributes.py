"""Training attributes on MindSpore parameters. The one native field is `requires_grad`."""

from collections.abc import Mapping
from typing import Any

import mindspore as ms

from paramkit.attrs import Attrs
from paramkit.backends.attributes import DroppedByCopies, keep, kept_with_flag
from paramkit.backends.training import Recipe


class MindSporeAttributes(DroppedByCopies):
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: Any) -> Attrs | None:
        return kept_with_flag(tensor, tensor.requires_grad) if isinstance(tensor, ms.Parameter) else None

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        keep(tensor, attrs)
        if tensor.requires_grad != attrs.trainable:
            tensor.requires_grad = attrs.trainable

    def parameter_table(self, layer: Any) -> Any:
        return layer._params

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        from paramkit.backends.mindspore.training import build

        return build(recipe, kind, options)

    def detached(self, tensor: Any) -> Any:
        values = ms.ops.stop_gradient(tensor)
        return values.astype(ms.float32) if tensor.itemsize < 4 else values
