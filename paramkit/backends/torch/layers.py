"""The roles of torch's layers."""

from collections.abc import Callable
from typing import Any

from torch import nn

from paramkit.backends.node import Layer, standard_layer
from paramkit.conventions.tables import spellings

_KINDS = {
    nn.Linear: "linear",
    nn.Embedding: "embedding",
    nn.EmbeddingBag: "embedding",
    nn.modules.conv._ConvNd: "conv",
    nn.modules.conv._ConvTransposeNd: "conv_transpose",
    nn.modules.batchnorm._NormBase: "batch_norm",
    nn.modules.instancenorm._InstanceNorm: "instance_norm",
    nn.LayerNorm: "layer_norm",
    nn.GroupNorm: "group_norm",
    nn.RMSNorm: "rms_norm",
    nn.PReLU: "prelu",
}


def finder(cls: type) -> Callable[[Any], Layer | None] | None:
    if any(base.__name__ == "Conv1D" and base.__module__.startswith("transformers.") for base in cls.__mro__):
        return lambda _: Layer(spellings("paddle", "linear"))  # a Linear that is stored as (in, out)
    layer = standard_layer(cls, "torch", _KINDS, epsilon=["eps"], padding_index=["padding_idx"])
    return (lambda _: layer) if layer else None
