import mxnet as mx
from mxnet.gluon import nn, rnn

from tests.porting.layers.reference import EPSILON, GATES


class Attention(nn.Block):
    """Gluon has no such layer, so users make one of Dense layers."""

    def __init__(self, width, memory, heads):
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Dense(width, in_units=inputs, flatten=False) for inputs in (width, memory, memory, width)
        )

    def forward(self, x, memory):
        projected = self.q_proj(x), self.k_proj(memory), self.v_proj(memory)
        q, k, v = (y.reshape(0, 0, self.heads, -1).swapaxes(1, 2) for y in projected)
        scores = mx.nd.linalg.gemm2(q, k, transpose_b=True) / q.shape[-1] ** 0.5
        return self.out_proj(mx.nd.linalg.gemm2(scores.softmax(), v).swapaxes(1, 2).reshape(x.shape))


def build(case):
    layer = _layer(case)
    layer.initialize()
    return layer


def _layer(case):
    kind, i, o, rank = case.kind, case.inputs, case.outputs, len(case.kernel)
    if kind in GATES and not case.layers:
        return getattr(rnn, f"{kind.upper()}Cell")(o, input_size=i)
    if kind in GATES:
        options = {"activation": "tanh"} if kind == "rnn" else {}
        cls = getattr(rnn, kind.upper())
        return cls(o, case.layers, layout="NTC", bidirectional=case.both_ways, input_size=i, **options)
    if kind in ("conv", "conv_transpose"):
        cls = getattr(nn, f"Conv{rank}D" + "Transpose" * (kind != "conv"))
        return cls(o, case.kernel, groups=case.groups, in_channels=i)
    return {
        "linear": lambda: nn.Dense(o, in_units=i),
        "embedding": lambda: nn.Embedding(i, o),
        "batch_norm": lambda: nn.BatchNorm(epsilon=EPSILON, in_channels=o),
        "layer_norm": lambda: nn.LayerNorm(epsilon=EPSILON, in_channels=o),
        "group_norm": lambda: nn.GroupNorm(case.groups, EPSILON),
        "instance_norm": lambda: nn.InstanceNorm(epsilon=EPSILON, scale=True, in_channels=o),
        "rms_norm": lambda: nn.RMSNorm(o, EPSILON),
        "prelu": lambda: nn.PReLU(in_channels=o),
        "attention": lambda: Attention(o, i, case.groups),
    }[kind]()


def run(case, layer, *arguments):
    x, *rest = map(mx.nd.array, arguments)
    if rest and case.kind in GATES:
        return layer(x, rest * (2 if case.kind == "lstm" else 1))[0].asnumpy()
    return layer(x, *rest).asnumpy()
