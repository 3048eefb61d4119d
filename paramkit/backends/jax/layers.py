"""The roles of the layers of Flax NNX and Equinox. Under vmap or scan, their tensors gain leading axes."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from paramkit.backends.jax.variables import imported_nnx, is_variable
from paramkit.backends.layers import Catalogue, Finder, Kind, Variant, reordered
from paramkit.backends.node import Layer
from paramkit.values.role import BOOKKEEPING, Role

_RANDOM_STATE = Layer({"key": BOOKKEEPING, "count": BOOKKEEPING})
FLAX_SETTINGS = {"epsilon": ["epsilon"], "groups": ["num_groups"], "heads": ["num_heads"]}

Looker = Callable[[Any], Variant | None]


def _stacked(variant: Variant, tensor: Any, rank: int) -> Variant:
    """`rank` is the number of axes that `tensor` has in one layer."""
    extra = getattr(tensor.get_raw_value() if is_variable(tensor) else tensor, "ndim", 0) - rank
    return variant._replace(stacked=extra) if extra > 0 else variant


def _by_rank(kind: str, tensor: str, rank: int) -> Looker:
    variant, get = Variant(kind), attrgetter(tensor)

    def look(module: Any) -> Variant:
        try:
            return _stacked(variant, get(module), rank)
        except AttributeError:  # a subclass that keeps its weight elsewhere
            return variant

    return look


def general_linear(input_axes: int, output_axes: int, stacked: int = 0) -> Variant:
    """A linear layer whose inputs or outputs have several axes."""
    if input_axes == output_axes == 1:
        return Variant("linear", stacked=stacked)
    kernel = Role("linear", (("weight",),), f"spread_inputs_first:{input_axes}")
    bias = Role("linear", (("bias",),), "spread" if output_axes > 1 else "canonical")
    return Variant("linear", (("kernel", kernel), ("bias", bias)), stacked)


def transposed_convolution(module: Any) -> Variant:
    kind = "conv_transpose"
    return reordered(kind, "kernel", "kernel_first") if module.transpose_kernel else Variant(kind)


def _general(module: Any) -> Variant:
    inputs, outputs = len(module.in_features), len(module.out_features)
    return _stacked(general_linear(inputs, outputs), module.kernel, inputs + outputs)


@cache
def _nnx_layers() -> Catalogue:
    nnx = imported_nnx()
    cells = {
        nnx.OptimizedLSTMCell: _by_rank("lstm", "dense_i.kernel", 2),
        nnx.LSTMCell: _by_rank("lstm", "ii.kernel", 2),
        nnx.GRUCell: _by_rank("gru", "dense_i.kernel", 2),
        nnx.SimpleCell: _by_rank("rnn", "dense_i.kernel", 2),
    }

    def recurrent(module: Any) -> Variant | None:
        """What the cells of an RNN, a Bidirectional, or a Sequential of nothing but these have in common."""
        if isinstance(module, nnx.RNN):
            return next((look(module.cell) for cls, look in cells.items() if isinstance(module.cell, cls)), None)
        both_ways = isinstance(module, nnx.Bidirectional)
        members = [module.forward_rnn, module.backward_rnn] if both_ways else module.layers
        if not all(isinstance(member, nnx.RNN | nnx.Bidirectional) for member in members):
            return None
        variants = set(map(recurrent, members))
        return variants.pop() if len(variants) == 1 else None

    kinds: dict[type, Kind] = {
        nnx.Linear: _by_rank("linear", "kernel", 2),
        nnx.LinearGeneral: _general,
        nnx.Conv: lambda module: _stacked(Variant("conv"), module.kernel, len(module.kernel_shape)),
        nnx.ConvTranspose: lambda m: _stacked(transposed_convolution(m), m.kernel, len(m.kernel_shape)),
        nnx.Embed: _by_rank("embedding", "embedding", 2),
        nnx.BatchNorm: "batch_norm",
        nnx.LayerNorm: "layer_norm",
        nnx.GroupNorm: "group_norm",
        nnx.InstanceNorm: "instance_norm",
        nnx.RMSNorm: "rms_norm",
        nnx.PReLU: _by_rank("prelu", "negative_slope", 0),
        **cells,
        **dict.fromkeys((nnx.RNN, nnx.Bidirectional, nnx.Sequential), recurrent),
        nnx.MultiHeadAttention: _by_rank("attention", "query.kernel", 3),
    }
    return Catalogue("nnx", kinds, **FLAX_SETTINGS)


def nnx_finder(cls: type) -> Finder | None:
    return (lambda _: _RANDOM_STATE) if issubclass(cls, imported_nnx().RngStream) else _nnx_layers().finder(cls)


@cache
def equinox_layers(nn: Any) -> Catalogue:
    def transposed(module: Any) -> Variant:
        variant = reordered("conv_transpose", "weight", f"mirrored_outputs_first:{module.groups}")
        return _stacked(variant, module.weight, module.num_spatial_dims + 2)

    batch_norm = Variant("batch_norm", (("ema_first_time_index.init", BOOKKEEPING),))
    kinds: dict[type, Kind] = {
        nn.Linear: _by_rank("linear", "weight", 2),
        nn.Conv: lambda module: _stacked(Variant("conv"), module.weight, module.num_spatial_dims + 2),
        nn.ConvTranspose: transposed,
        nn.Embedding: _by_rank("embedding", "weight", 2),
        nn.BatchNorm: lambda _: batch_norm,
        nn.LayerNorm: "layer_norm",
        nn.GroupNorm: "group_norm",
        nn.RMSNorm: "rms_norm",
        nn.PReLU: "prelu",
        nn.LSTMCell: _by_rank("lstm", "weight_ih", 2),
        nn.GRUCell: _by_rank("gru", "weight_ih", 2),
        nn.MultiheadAttention: _by_rank("attention", "query_proj.weight", 2),
    }
    return Catalogue("equinox", kinds, epsilon=["eps"], groups=["groups"], heads=["num_heads"])
