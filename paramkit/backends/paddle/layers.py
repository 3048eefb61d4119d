"""Walking Paddle layers, and their roles."""

from typing import Any

from paddle import nn

from paramkit.backends.layers import Catalogue, Variant
from paramkit.backends.node import Children, Node, hook_guard, hook_watch, set_attributes
from paramkit.conventions.tables import spellings
from paramkit.values.role import Role

_CELLS = {nn.LSTMCell: "lstm", nn.GRUCell: "gru", nn.SimpleRNNCell: "rnn"}


def _around_cell(layer: Any) -> Variant | None:
    cell = layer.cell_fw if isinstance(layer, nn.BiRNN) else layer.cell
    return next((Variant(kind) for cls, kind in _CELLS.items() if isinstance(cell, cls)), None)


def _stack(stack: Any) -> Variant | None:
    """Each tensor has a name in its cell, and one like torch's.

    Paddle deals the latter out in order, so they slip if the layer has projections.
    """
    if not (variant := _around_cell(stack[0])):
        return None
    table, slipped = spellings("paddle", variant.kind), []
    in_cell = {id(tensor): name for name, tensor in stack.named_parameters(remove_duplicate=False) if "." in name}
    for name, tensor in stack._parameters.items():
        true_name = in_cell.get(id(tensor), name)
        role = table.get(true_name) or Role(variant.kind, ((true_name,),))
        if name in table and role.parts != table[name].parts:
            slipped.append((name, role._replace(depth=1, spelling=name)))
    return variant._replace(changes=tuple(slipped))


def _layer_norm(norm: Any) -> Variant:
    kind, shape = "layer_norm", getattr(norm, "_normalized_shape", ())
    if len(shape) < 2:
        return Variant(kind)
    order = "flattened:" + ",".join(map(str, shape))
    return Variant(kind, tuple([(leaf, Role(kind, ((leaf,),), order)) for leaf in ("weight", "bias")]))


_LAYERS = Catalogue(
    "paddle",
    {
        nn.Linear: "linear",
        nn.Embedding: "embedding",
        **dict.fromkeys((nn.Conv1D, nn.Conv2D, nn.Conv3D), "conv"),
        **dict.fromkeys((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), "conv_transpose"),
        **dict.fromkeys((nn.BatchNorm, nn.layer.norm._BatchNormBase), "batch_norm"),
        nn.layer.norm._InstanceNormBase: "instance_norm",
        nn.LayerNorm: _layer_norm,
        nn.GroupNorm: "group_norm",
        nn.PReLU: "prelu",
        **_CELLS,
        **dict.fromkeys((nn.RNN, nn.BiRNN), _around_cell),
        nn.layer.rnn.RNNBase: _stack,
        nn.MultiHeadAttention: "attention",
    },
    epsilon=["_epsilon"],
    groups=["_num_groups"],
    padding_index=["_padding_idx"],
    zero_row=["_padding_idx"],
    heads=["num_heads"],
    activation=["activation", "mode", "cell.activation", "cell_fw.activation"],
)
_watch = hook_watch("register_forward_post_hook")


def node(cls: type) -> Node | None:
    if not issubclass(cls, nn.Layer):
        return None
    guard = hook_guard(lambda model: model._forward_pre_hooks)
    return Node(_children, set_attributes, convention="paddle", layer=_LAYERS.finder(cls), guard=guard, watch=_watch)


def _children(layer: Any) -> Children:
    hidden = layer._non_persistable_buffer_names_set
    buffers = {name: buffer for name, buffer in layer._buffers.items() if name not in hidden}
    return {**layer._parameters, **buffers, **layer._sub_layers}
