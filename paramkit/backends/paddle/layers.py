"""Walking Paddle layers, and their roles."""

from typing import Any

from paddle import nn

from paramkit.backends.node import Children, Node, hook_guard, set_attributes, standard_layer

_KINDS = {
    nn.Linear: "linear",
    nn.Embedding: "embedding",
    **dict.fromkeys((nn.Conv1D, nn.Conv2D, nn.Conv3D), "conv"),
    **dict.fromkeys((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), "conv_transpose"),
    **dict.fromkeys((nn.BatchNorm, nn.layer.norm._BatchNormBase), "batch_norm"),
    nn.layer.norm._InstanceNormBase: "instance_norm",
    nn.LayerNorm: "layer_norm",
    nn.GroupNorm: "group_norm",
    nn.PReLU: "prelu",
}


def node(cls: type) -> Node | None:
    if not issubclass(cls, nn.Layer):
        return None
    layer = standard_layer(cls, "paddle", _KINDS, epsilon=["_epsilon"], padding_index=["_padding_idx"])
    return Node(
        _children,
        set_attributes,
        convention="paddle",
        layer=(lambda _: layer) if layer else None,
        guard=hook_guard(lambda model: model._forward_pre_hooks),
    )


def _children(layer: Any) -> Children:
    hidden = layer._non_persistable_buffer_names_set
    buffers = {name: buffer for name, buffer in layer._buffers.items() if name not in hidden}
    return {**layer._parameters, **buffers, **layer._sub_layers}
