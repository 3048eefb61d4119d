"""The roles of Flax NNX's layers."""

from collections.abc import Callable
from typing import Any

from paramkit.backends.jax.variables import imported_nnx
from paramkit.backends.node import Layer, standard_layer
from paramkit.values.role import BOOKKEEPING, Role

_RANDOM_STATE = Layer({"key": BOOKKEEPING, "count": BOOKKEEPING})


def nnx_finder(cls: type) -> Callable[[Any], Layer | None] | None:
    nnx = imported_nnx()
    kinds = {
        nnx.Linear: "linear",
        nnx.Conv: "conv",
        nnx.ConvTranspose: "conv_transpose",
        nnx.Embed: "embedding",
        nnx.BatchNorm: "batch_norm",
        nnx.LayerNorm: "layer_norm",
        nnx.GroupNorm: "group_norm",
        nnx.InstanceNorm: "instance_norm",
        nnx.RMSNorm: "rms_norm",
        nnx.PReLU: "prelu",
    }
    layer = _RANDOM_STATE if issubclass(cls, nnx.RngStream) else standard_layer(cls, "nnx", kinds, epsilon=["epsilon"])
    if layer and issubclass(cls, nnx.ConvTranspose):
        unmirrored = Layer({**layer.roles, "kernel": Role("conv_transpose", (("weight",),), "kernel_first")})
        return lambda module: unmirrored if module.transpose_kernel else layer
    return (lambda _: layer) if layer else None
