import jax
import numpy as np
from flax import nnx

import paramkit as pk
from tests.porting.layers.reference import EPSILON, GATES

jax.config.update("jax_default_matmul_precision", "highest")


def build(case):
    return pk.lazy(lambda: layer(case, nnx.Rngs(0)), "jax")


def layer(case, rngs):
    kind, i, o = case.kind, case.inputs, case.outputs
    if kind in GATES:
        return _recurrent(case, rngs)
    transposed = {"padding": "VALID", "transpose_kernel": case.variant}
    transposed |= {"feature_group_count": case.groups} if case.groups > 1 else {}
    return {
        "linear": lambda: nnx.Linear(i, o, rngs=rngs),
        "embedding": lambda: nnx.Embed(i, o, rngs=rngs),
        "conv": lambda: nnx.Conv(i, o, case.kernel, padding="VALID", feature_group_count=case.groups, rngs=rngs),
        "conv_transpose": lambda: nnx.ConvTranspose(i, o, case.kernel, **transposed, rngs=rngs),
        "batch_norm": lambda: nnx.BatchNorm(o, epsilon=EPSILON, use_running_average=True, rngs=rngs),
        "layer_norm": lambda: nnx.LayerNorm(o, epsilon=EPSILON, rngs=rngs),
        "group_norm": lambda: nnx.GroupNorm(o, case.groups, epsilon=EPSILON, rngs=rngs),
        "instance_norm": lambda: nnx.InstanceNorm(o, epsilon=EPSILON, rngs=rngs),
        "rms_norm": lambda: nnx.RMSNorm(o, epsilon=EPSILON, rngs=rngs),
        "prelu": nnx.PReLU,
        "attention": lambda: nnx.MultiHeadAttention(case.groups, o, in_kv_features=i, decode=False, rngs=rngs),
    }[kind]()


def _recurrent(case, rngs):
    lstm = nnx.LSTMCell if case.variant else nnx.OptimizedLSTMCell
    cell = {"lstm": lstm, "gru": nnx.GRUCell, "rnn": nnx.SimpleCell}[case.kind]
    if not case.layers:
        return cell(case.inputs, case.outputs, rngs=rngs)
    layers = []
    for k, ways in enumerate(case.suffixes):
        each = [nnx.RNN(cell(case.outputs * len(ways) if k else case.inputs, case.outputs, rngs=rngs)) for _ in ways]
        layers.append(nnx.Bidirectional(*each) if case.both_ways else each[0])
    return nnx.Sequential(*layers) if case.layers > 1 else layers[0]


def arranged(case, x, *rest):
    """The arguments as Flax takes them."""
    if case.kind in GATES and rest:
        return (*rest, *rest) if case.kind == "lstm" else rest[0], x
    return (np.moveaxis(x, 1, -1) if _has_channels(case) else x), *rest


def _has_channels(case):
    return case.kind.startswith(("conv", "batch", "group", "instance", "prelu"))


def run(case, model, *arguments):
    y = model(*arranged(case, *arguments))
    y = np.asarray(y[1] if isinstance(y, tuple) else y)
    return np.moveaxis(y, -1, 1) if _has_channels(case) else y
