"""Walking Gluon blocks, and the roles of their layers."""

from typing import Any

from mxnet import gluon
from mxnet.gluon import nn

from paramkit.backends.node import Children, Node, set_attributes, standard_layer

_KINDS = {
    nn.Dense: "linear",
    nn.Embedding: "embedding",
    **dict.fromkeys((nn.Conv1D, nn.Conv2D, nn.Conv3D), "conv"),
    **dict.fromkeys((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), "conv_transpose"),
    nn.basic_layers._BatchNorm: "batch_norm",
    nn.InstanceNorm: "instance_norm",
    nn.LayerNorm: "layer_norm",
    nn.GroupNorm: "group_norm",
    nn.PReLU: "prelu",
}


def node(cls: type) -> Node | None:
    if issubclass(cls, gluon.ParameterDict):
        return Node(lambda parameters: dict(parameters.items()), set_attributes, convention="mxnet")
    if not issubclass(cls, gluon.Block):
        return None
    layer = standard_layer(cls, "mxnet", _KINDS, epsilon=["_epsilon"])
    return Node(_children, set_attributes, convention="mxnet", layer=(lambda _: layer) if layer else None)


def _children(block: Any) -> Children:
    """Names as in `save_parameters`, which leaves out parameters that are no attribute of their block."""
    named = set(map(id, block._reg_params.values()))
    unnamed = {name.removeprefix(block.params.prefix): p for name, p in block.params.items() if id(p) not in named}
    return {**unnamed, **block._reg_params, **block._children}
