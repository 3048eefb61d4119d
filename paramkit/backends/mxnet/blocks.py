"""Walking Gluon blocks, and the roles of their layers."""

from collections.abc import Callable
from typing import Any

from mxnet import gluon
from mxnet.gluon import nn, rnn

from paramkit.backends.layers import Catalogue, Variant, reordered
from paramkit.backends.node import Children, Node, hook_watch, set_attributes

_CELLS = {rnn.LSTMCell: "lstm", rnn.GRUCell: "gru", rnn.RNNCell: "rnn"}


def _convolution(kind: str) -> Callable[[Any], Variant]:
    last = reordered(kind, "weight", "channels_last")
    return lambda block: last if block._kwargs["layout"].endswith("C") else Variant(kind)


def _around_cells(block: Any) -> Variant | None:
    return next((Variant(kind) for cls, kind in _CELLS.items() if isinstance(block._children["l_cell"], cls)), None)


_LAYERS = Catalogue(
    "mxnet",
    {
        nn.Dense: "linear",
        nn.Embedding: "embedding",
        **dict.fromkeys((nn.Conv1D, nn.Conv2D, nn.Conv3D), _convolution("conv")),
        **dict.fromkeys((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), _convolution("conv_transpose")),
        nn.basic_layers._BatchNorm: "batch_norm",
        nn.InstanceNorm: "instance_norm",
        nn.LayerNorm: "layer_norm",
        nn.GroupNorm: "group_norm",
        nn.PReLU: "prelu",
        **_CELLS,
        rnn.BidirectionalCell: _around_cells,
        rnn.LSTM: "lstm",
        rnn.GRU: "gru",
        rnn.RNN: "rnn",
    },
    epsilon=["_kwargs.eps"],
    unscaled=["_kwargs.fix_gamma"],
    groups=["_num_groups"],
    activation=["_activation", "_mode"],
)
_watch = hook_watch(remove="detach")


def node(cls: type) -> Node | None:
    if issubclass(cls, gluon.ParameterDict):
        return Node(lambda parameters: dict(parameters.items()), set_attributes, convention="mxnet")
    if not issubclass(cls, gluon.Block):
        return None
    children = _saved_names if issubclass(cls, rnn.rnn_layer._RNNLayer) else _children
    return Node(children, set_attributes, convention="mxnet", layer=_LAYERS.finder(cls), watch=_watch)


def _children(block: Any) -> Children:
    """Names as in `save_parameters`, which leaves out parameters that are no attribute of their block."""
    named = set(map(id, block._reg_params.values()))
    unnamed = {name.removeprefix(block.params.prefix): p for name, p in block.params.items() if id(p) not in named}
    return {**unnamed, **block._reg_params, **block._children}


def _saved_names(layer: Any) -> Children:
    """A recurrent layer is saved under the names of the cells that would do its work. Gluon can name ten."""
    return dict(layer._collect_params_with_prefix()) if layer._num_layers <= 10 else _children(layer)
