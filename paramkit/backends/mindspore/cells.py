"""Walking MindSpore cells, and the roles of their layers."""

from typing import Any

from mindspore import mint, nn

from paramkit.backends.node import Children, Node, hook_guard, set_attributes, standard_layer

_KINDS = {
    nn.Dense: "linear",
    mint.nn.Linear: "linear",
    nn.Embedding: "embedding",
    mint.nn.Embedding: "embedding",
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d, mint.nn.Conv1d, mint.nn.Conv2d, mint.nn.Conv3d), "conv"),
    **dict.fromkeys(
        (nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose, mint.nn.ConvTranspose2d),
        "conv_transpose",
    ),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm), "batch_norm"),
    **dict.fromkeys((mint.nn.BatchNorm1d, mint.nn.BatchNorm2d, mint.nn.BatchNorm3d), "batch_norm"),
    **dict.fromkeys((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), "instance_norm"),
    **dict.fromkeys((nn.LayerNorm, mint.nn.LayerNorm), "layer_norm"),
    **dict.fromkeys((nn.GroupNorm, mint.nn.GroupNorm), "group_norm"),
    **dict.fromkeys((nn.PReLU, mint.nn.PReLU), "prelu"),
}


def node(cls: type) -> Node | None:
    if not issubclass(cls, nn.Cell):
        return None
    layer = standard_layer(cls, "mindspore", _KINDS, epsilon=["eps", "epsilon"], padding_index=["padding_idx"])
    return Node(
        _children,
        set_attributes,
        convention="mindspore",
        layer=(lambda _: layer) if layer else None,
        guard=hook_guard(lambda cell: cell._forward_pre_hook),
    )


def _children(cell: Any) -> Children:
    buffers = {name: buffer for name, buffer in cell._buffers.items() if name not in cell._non_persistent_buffers_set}
    return {**cell._params, **buffers, **cell._cells}
