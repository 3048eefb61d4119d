import torch
from torch import nn

from tests.porting.layers.reference import EPSILON, GATES


def build(case):
    kind, i, o, rank = case.kind, case.inputs, case.outputs, len(case.kernel) or 2
    if kind in GATES and not case.layers:
        return getattr(nn, f"{kind.upper()}Cell")(i, o)
    if kind in GATES:
        return getattr(nn, kind.upper())(i, o, case.layers, batch_first=True, bidirectional=case.both_ways)
    return {
        "linear": lambda: nn.Linear(i, o),
        "embedding": lambda: nn.Embedding(i, o),
        "conv": lambda: getattr(nn, f"Conv{rank}d")(i, o, case.kernel, groups=case.groups),
        "conv_transpose": lambda: getattr(nn, f"ConvTranspose{rank}d")(i, o, case.kernel, groups=case.groups),
        "batch_norm": lambda: getattr(nn, f"BatchNorm{rank}d")(o, EPSILON),
        "layer_norm": lambda: nn.LayerNorm(o, EPSILON),
        "group_norm": lambda: nn.GroupNorm(case.groups, o, EPSILON),
        "instance_norm": lambda: nn.InstanceNorm2d(o, EPSILON, affine=True),
        "rms_norm": lambda: nn.RMSNorm(o, EPSILON),
        "prelu": lambda: nn.PReLU(o),
        "attention": lambda: nn.MultiheadAttention(o, case.groups, kdim=i, vdim=i, batch_first=True),
    }[kind]()


def run(case, layer, *arguments):
    x, *rest = map(torch.tensor, arguments)
    if rest and case.kind in ("lstm", "attention"):
        rest = [(*rest, *rest)] if case.kind == "lstm" else rest * 2
    y = layer.eval()(x, *rest)
    return (y[0] if isinstance(y, tuple) else y).detach().numpy()
