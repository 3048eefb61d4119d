"""The roles of torch's layers."""

from typing import Any

import torch
from torch import nn

from paramkit.backends.layers import Catalogue, Finder, reordered


def _implied_epsilon(norm: Any) -> float | None:
    """Without one, RMSNorm takes the machine epsilon of the dtype that it computes in."""
    if not isinstance(norm, nn.RMSNorm) or norm.eps is not None:
        return None
    is_double = getattr(norm.weight, "dtype", None) == torch.float64
    return float(torch.finfo(torch.float64 if is_double else torch.float32).eps)


_LAYERS = Catalogue(
    "torch",
    {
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
        **dict.fromkeys((nn.LSTM, nn.LSTMCell), "lstm"),
        **dict.fromkeys((nn.GRU, nn.GRUCell), "gru"),
        **dict.fromkeys((nn.RNN, nn.RNNCell), "rnn"),
        nn.MultiheadAttention: "attention",
    },
    epsilon=["eps", _implied_epsilon],
    groups=["num_groups"],
    padding_index=["padding_idx"],
    heads=["num_heads"],
    zero_attention=["add_zero_attn"],
    activation=["nonlinearity"],
)
_INPUTS_FIRST = _LAYERS.layer(reordered("linear", "weight", "transposed"))


def finder(cls: type) -> Finder | None:
    is_conv1d = any(base.__name__ == "Conv1D" and base.__module__.startswith("transformers.") for base in cls.__mro__)
    return _LAYERS.finder(cls) or ((lambda _: _INPUTS_FIRST) if is_conv1d else None)
