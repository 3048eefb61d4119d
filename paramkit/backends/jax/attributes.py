"""Training attributes in the metadata of `nnx.Param`, where `trainable` and `lr_scale` have keys of their own.

Metadata is part of the graph definition. So it is hashable, and a default adds no key.
"""

import sys
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from paramkit.attrs import DEFAULT, Attrs
from paramkit.attrs.text import DEFAULT_TEXT, parsed
from paramkit.backends.jax.variables import imported_nnx, value_of
from paramkit.backends.protocol import ATTRS
from paramkit.backends.training import Recipe
from paramkit.values.names import KeyPath


class JaxAttributes:
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: Any) -> Attrs | None:
        if (nnx := imported_nnx()) is None or not isinstance(tensor, nnx.Param):
            return None
        metadata = tensor._var_metadata  # get_metadata copies it
        if ATTRS not in metadata and "trainable" not in metadata and "lr_scale" not in metadata:
            return DEFAULT
        text, scale = metadata.get(ATTRS, DEFAULT_TEXT), metadata.get("lr_scale", 1.0)
        exact = parsed(text).lr_scale
        trainable = bool(metadata.get("trainable", True))
        return parsed(text, trainable=trainable, lr_scale=exact if scale == exact else float(scale))

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        metadata = tensor.get_metadata()
        fields = (
            (ATTRS, attrs.to_json(), DEFAULT_TEXT),
            ("trainable", attrs.trainable, True),
            ("lr_scale", attrs.lr_scale, 1),
        )
        for key, value, default in fields:
            if value == default:
                metadata.pop(key, None)
            else:
                metadata[key] = value
        tensor.set_metadata(metadata)

    def holds_parameters(self, model: Any, path: KeyPath) -> bool:
        linen = sys.modules.get("paramkit.backends.jax.linen")
        # A scope's own path starts below its collection.
        return bool(linen and isinstance(model, linen._Scope) and path[-len(model.path) - 1] == "params")

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        from paramkit.backends.jax.training import build

        return build(recipe, kind, options)

    def detached(self, tensor: Any) -> Any:
        values = jnp.asarray(value_of(tensor))
        return values.astype(jnp.float32) if values.itemsize < 4 else values
