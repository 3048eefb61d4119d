from flax import linen as nn

import paramkit as pk
from tests.porting.layers.in_nnx import arranged, run
from tests.porting.layers.reference import EPSILON, GATES

__all__ = ["build", "run"]


class Stack(nn.Module):
    """Its layers are named 0, 1, ..., like a list's."""

    case: object

    @nn.compact
    def __call__(self, x):
        for k in range(self.case.layers):
            x = _recurrent(self.case, name=str(k))(x)
        return x


def _recurrent(case, **naming):
    lstm = nn.LSTMCell if case.variant else nn.OptimizedLSTMCell
    cell = {"lstm": lstm, "gru": nn.GRUCell, "rnn": nn.SimpleCell}[case.kind]
    if not case.layers:
        return cell(case.outputs)
    if case.both_ways:
        return nn.Bidirectional(*[nn.RNN(cell(case.outputs, parent=None), parent=None) for _ in range(2)], **naming)
    return nn.RNN(cell(case.outputs, parent=None), **naming)


def build(case):
    return pk.porting.linen(_module(case), *arranged(case, *case.arguments()))


def _module(case):
    kind, o = case.kind, case.outputs
    if kind in GATES:
        return Stack(case) if case.layers > 1 else _recurrent(case)
    transposed = {"padding": "VALID", "transpose_kernel": case.variant}
    transposed |= {"feature_group_count": case.groups} if case.groups > 1 else {}
    return {
        "linear": lambda: nn.Dense(o),
        "embedding": lambda: nn.Embed(case.inputs, o),
        "conv": lambda: nn.Conv(o, case.kernel, padding="VALID", feature_group_count=case.groups),
        "conv_transpose": lambda: nn.ConvTranspose(o, case.kernel, **transposed),
        "batch_norm": lambda: nn.BatchNorm(use_running_average=True, epsilon=EPSILON),
        "layer_norm": lambda: nn.LayerNorm(EPSILON),
        "group_norm": lambda: nn.GroupNorm(case.groups, epsilon=EPSILON),
        "instance_norm": lambda: nn.InstanceNorm(EPSILON),
        "rms_norm": lambda: nn.RMSNorm(EPSILON),
        "prelu": nn.PReLU,
        "attention": lambda: nn.MultiHeadDotProductAttention(case.groups),
    }[kind]()
