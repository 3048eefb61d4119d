import jax
import jax.numpy as jnp
import numpy as np
from equinox import nn

import paramkit as pk
from tests.porting.layers.reference import EPSILON, GATES

jax.config.update("jax_default_matmul_precision", "highest")


def build(case):
    return pk.lazy(lambda: _layer(case, jax.random.key(0)), "jax")


def _layer(case, key):
    kind, i, o = case.kind, case.inputs, case.outputs
    if kind in GATES:
        cell = getattr(nn, f"{kind.upper()}Cell")
        cells = [cell(o if k else i, o, key=key) for k in range(case.layers or 1)]
        return nn.Sequential(cells) if case.layers > 1 else cells[0]
    biases = {f"use_{name}_bias": True for name in ("query", "key", "value", "output")}
    return {
        "linear": lambda: nn.Linear(i, o, key=key),
        "embedding": lambda: nn.Embedding(i, o, key=key),
        "conv": lambda: nn.Conv(len(case.kernel), i, o, case.kernel, groups=case.groups, key=key),
        "conv_transpose": lambda: nn.ConvTranspose(len(case.kernel), i, o, case.kernel, groups=case.groups, key=key),
        "batch_norm": lambda: nn.BatchNorm(o, "batch", EPSILON, inference=True, mode="ema"),
        "layer_norm": lambda: nn.LayerNorm(o, EPSILON),
        "group_norm": lambda: nn.GroupNorm(case.groups, o, EPSILON),
        "instance_norm": lambda: nn.InstanceNorm(o, EPSILON),
        "rms_norm": lambda: nn.RMSNorm(o, EPSILON, use_bias=False),
        "prelu": lambda: nn.PReLU(jnp.zeros(o) if o > 1 else 0.25),
        "attention": lambda: nn.MultiheadAttention(case.groups, o, i, i, **biases, key=key),
    }[kind]()


def _step(case, cell, x, state):
    return cell(x, state) if case.kind == "lstm" else (cell(x, state[0]),) * 2


def _unrolled(case, layer, x):
    for cell in layer.layers if case.layers > 1 else [layer]:
        state = (jnp.zeros(case.outputs),) * 2
        x = jnp.stack([(state := _step(case, cell, step, state))[0] for step in x])
    return x


def run(case, layer, *arguments):
    """Equinox's layers take one example."""
    call = {
        "embedding": jax.vmap(layer),
        "batch_norm": lambda x: layer(x, nn.State(layer))[0],
        "prelu": lambda x: layer(x.T).T,
        "attention": lambda x, memory: layer(x, memory, memory),
    }.get(case.kind, layer)
    if case.kind in GATES:
        call = (lambda x: _unrolled(case, layer, x)) if case.layers else lambda x, h: _step(case, layer, x, (h, h))[0]
    return np.stack([call(*map(jnp.asarray, example)) for example in zip(*arguments, strict=True)])
