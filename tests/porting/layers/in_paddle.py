import paddle
from paddle import nn

from tests.porting.layers.reference import EPSILON, GATES


def build(case):
    kind, i, o, rank = case.kind, case.inputs, case.outputs, len(case.kernel) or 2
    if kind in GATES:
        name = "SimpleRNN" if kind == "rnn" else kind.upper()
        cell = getattr(nn, f"{name}Cell")
        if case.layers == 1 and case.variant:
            return nn.BiRNN(cell(i, o), cell(i, o)) if case.both_ways else nn.RNN(cell(i, o))
        direction = "bidirect" if case.both_ways else "forward"
        return getattr(nn, name)(i, o, case.layers, direction) if case.layers else cell(i, o)
    return {
        "linear": lambda: nn.Linear(i, o),
        "embedding": lambda: nn.Embedding(i, o),
        "conv": lambda: getattr(nn, f"Conv{rank}D")(i, o, case.kernel, groups=case.groups),
        "conv_transpose": lambda: getattr(nn, f"Conv{rank}DTranspose")(i, o, case.kernel, groups=case.groups),
        "batch_norm": lambda: getattr(nn, f"BatchNorm{rank}D")(o, epsilon=EPSILON),
        "layer_norm": lambda: nn.LayerNorm(o, EPSILON),
        "group_norm": lambda: nn.GroupNorm(case.groups, o, EPSILON),
        "instance_norm": lambda: nn.InstanceNorm2D(o, EPSILON),
        "rms_norm": lambda: nn.RMSNorm(o, EPSILON),
        "prelu": lambda: nn.PReLU(o),
        "attention": lambda: nn.MultiHeadAttention(o, case.groups, kdim=i, vdim=i),
    }[kind]()


def run(case, layer, *arguments):
    x, *rest = map(paddle.to_tensor, arguments)
    if rest and case.kind in ("lstm", "attention"):
        rest = [(*rest, *rest)] if case.kind == "lstm" else rest * 2
    layer.eval()
    y = layer(x, *rest)
    return (y[0] if isinstance(y, tuple) else y).numpy()
