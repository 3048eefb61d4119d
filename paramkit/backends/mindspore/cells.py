"""Walking MindSpore cells, and the roles of their layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import mint, nn
from mindspore.common.initializer import One, Zero

from paramkit.backends import registry
from paramkit.backends.layers import Catalogue, Variant, reordered
from paramkit.backends.node import Children, Node, hook_guard, hook_watch, set_attributes
from paramkit.values.role import BOOKKEEPING

# It keeps running statistics, but always normalises by those of its input.
_INSTANCE_NORM = Variant("instance_norm", (("moving_mean", BOOKKEEPING), ("moving_variance", BOOKKEEPING)))
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_FIXABLE_NORMS = (*_BATCH_NORMS, *_INSTANCE_NORMS, nn.GroupNorm, mint.nn.GroupNorm)


def _line(kind: str) -> Callable[[Any], Variant]:
    return lambda _: reordered(kind, "weight", "unit_height")


def _plane(conv: Any) -> Variant:
    return reordered("conv", "weight", "channels_last") if conv.data_format == "NHWC" else Variant("conv")


def _has_no_affine(norm: Any) -> bool:
    """Most norms keep `affine` only in a text of their arguments, where one other may be False."""
    if hasattr(norm, "affine"):
        return not norm.affine
    return str(getattr(norm, "_cell_init_args", "")).count("False") > (
        getattr(norm, "use_batch_statistics", None) is False
    )


def fill_fixed_affine(cell: Any) -> None:
    """No source has the 1 and 0 of a norm with affine=False, so a lazy model keeps them, like computed buffers."""
    if isinstance(cell, _FIXABLE_NORMS) and _has_no_affine(cell):
        for name, neutral in [("gamma", One), ("weight", One), ("beta", Zero), ("bias", Zero)]:
            tensor = getattr(cell, name, None)
            if tensor is not None and not tensor.requires_grad and isinstance(tensor.init, neutral):
                tensor.init_data()


def _is_fixed_at(tensor: Any, value: int) -> bool:
    if tensor is None or tensor.requires_grad or tensor.has_init:
        return False
    return bool((np.asarray(registry.get("mindspore").source(tensor)) == value).all())


def _norm(usual: Variant, scale: str = "gamma", shift: str = "beta", inside: str = "") -> Callable[[Any], Variant]:
    """With affine=False there are still a scale and a shift, which mean nothing for as long as they are 1 and 0."""
    fixed = tuple([(f"{inside}.{name}" if inside else name, BOOKKEEPING) for name in (scale, shift)])
    plain = usual._replace(changes=usual.changes + fixed)

    def look(cell: Any) -> Variant:
        norm = getattr(cell, inside) if inside else cell
        neutral = (_is_fixed_at(getattr(norm, name, None), value) for name, value in [(scale, 1), (shift, 0)])
        return plain if _has_no_affine(norm) and all(neutral) else usual

    return look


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
        **dict.fromkeys(_BATCH_NORMS, _norm(Variant("batch_norm"))),
        nn.BatchNorm3d: _norm(Variant("batch_norm"), inside="bn2d"),
        **dict.fromkeys((mint.nn.BatchNorm1d, mint.nn.BatchNorm2d, mint.nn.BatchNorm3d), "batch_norm"),
        **dict.fromkeys(_INSTANCE_NORMS, _norm(_INSTANCE_NORM)),
        **dict.fromkeys((nn.LayerNorm, mint.nn.LayerNorm), "layer_norm"),
        nn.GroupNorm: _norm(Variant("group_norm")),
        mint.nn.GroupNorm: _norm(Variant("group_norm"), "weight", "bias"),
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
_hook_guard = hook_guard(lambda cell: cell._forward_pre_hook)


def _guard(cell: Any, check: Callable[..., None] | None) -> None:
    """Unless it is marked as initialised, a cell runs its own initialisers before any hook."""
    _hook_guard(cell, check)
    vars(cell)["_init_flag"] = check is not None


def node(cls: type) -> Node | None:
    if not issubclass(cls, nn.Cell):
        return None
    layer = _LAYERS.finder(cls)
    return Node(_children, set_attributes, convention="mindspore", layer=layer, guard=_guard, watch=_watch)


def _children(cell: Any) -> Children:
    buffers = {name: buffer for name, buffer in cell._buffers.items() if name not in cell._non_persistent_buffers_set}
    return {**cell._params, **buffers, **cell._cells}
