"""Walking MindSpore cells, and the roles of their layers."""

from collections.abc import Callable
from typing import Any

from mindspore import mint, nn

from paramkit.backends.layers import Catalogue, Variant, reordered
from paramkit.backends.node import Children, Node, hook_guard, hook_watch, set_attributes
from paramkit.values.role import BOOKKEEPING

# It keeps running statistics, but always normalises by those of its input.
_INSTANCE_NORM = Variant("instance_norm", (("moving_mean", BOOKKEEPING), ("moving_variance", BOOKKEEPING)))


def _line(kind: str) -> Callable[[Any], Variant]:
    return lambda _: reordered(kind, "weight", "unit_height")


def _plane(conv: Any) -> Variant:
    return reordered("conv", "weight", "channels_last") if conv.data_format == "NHWC" else Variant("conv")


_LAYERS = Catalogue(
    "mindspore",
    {
        **dict.fromkeys((nn.Dense, mint.nn.Linear), "linear"),
        **dict.fromkeys((nn.Embedding, mint.nn.Embedding), "embedding"),
        nn.Conv1d: _line("conv"),
        nn.Conv2d: _plane,
        **dict.fromkeys((nn.Conv3d, mint.nn.Conv1d, mint.nn.Conv2d, mint.nn.Conv3d), "conv"),
        nn.Conv1dTranspose: _line("conv_transpose"),
        **dict.fromkeys((nn.Conv2dTranspose, nn.Conv3dTranspose, mint.nn.ConvTranspose2d), "conv_transpose"),
        **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm), "batch_norm"),
        **dict.fromkeys((mint.nn.BatchNorm1d, mint.nn.BatchNorm2d, mint.nn.BatchNorm3d), "batch_norm"),
        **dict.fromkeys((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), lambda _: _INSTANCE_NORM),
        **dict.fromkeys((nn.LayerNorm, mint.nn.LayerNorm), "layer_norm"),
        **dict.fromkeys((nn.GroupNorm, mint.nn.GroupNorm), "group_norm"),
        **dict.fromkeys((nn.PReLU, mint.nn.PReLU), "prelu"),
        **dict.fromkeys((nn.LSTM, nn.LSTMCell), "lstm"),
        **dict.fromkeys((nn.GRU, nn.GRUCell), "gru"),
        **dict.fromkeys((nn.RNN, nn.RNNCell), "rnn"),
        nn.MultiheadAttention: "attention",
    },
    epsilon=["eps", "epsilon", "bn2d.eps"],
    groups=["num_groups"],
    padding_index=["padding_idx"],
    heads=["num_heads"],
    zero_attention=["add_zero_attn"],
    activation=["nonlinearity"],
)
_watch = hook_watch()


def node(cls: type) -> Node | None:
    if not issubclass(cls, nn.Cell):
        return None
    guard = hook_guard(lambda cell: cell._forward_pre_hook)
    return Node(_children, set_attributes, convention="mindspore", layer=_LAYERS.finder(cls), guard=guard, watch=_watch)


def _children(cell: Any) -> Children:
    buffers = {name: buffer for name, buffer in cell._buffers.items() if name not in cell._non_persistent_buffers_set}
    return {**cell._params, **buffers, **cell._cells}
