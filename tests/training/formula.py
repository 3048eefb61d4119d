"""One small network with every kind of attribute, and what training it should give, in float64 NumPy."""

import numpy as np

import paramkit as pk
from paramkit.attrs import (
    ClipByGlobalNorm,
    ClipByNorm,
    ClipByValue,
    DecoupledDecay,
    ErrorClipByValue,
    L1Decay,
    L2Decay,
)

SIZES = [(3, 4), (4, 4), (4, 5), (5, 4), (4, 3), (3, 2)]
INPUTS = np.random.default_rng(1).normal(size=(4, 3)).astype("float32")
RULES = {
    "0.weight": pk.Attrs(regularizer=L2Decay(0.2), clip=ClipByNorm(0.01)),
    "0.bias": pk.Attrs(lr_scale=3, regularizer=L1Decay(0.05)),
    "1.weight": pk.Attrs(trainable=False, regularizer=DecoupledDecay(0.5), clip=ClipByGlobalNorm(0.05)),
    "1.bias": pk.Attrs(trainable=False),
    "2.weight": pk.Attrs(lr_scale=0.5, regularizer=DecoupledDecay(0.3), clip=ClipByGlobalNorm(0.05)),
    "2.bias": pk.Attrs(clip=ClipByValue(0.01, -0.02), regularizer=L1Decay(0.03)),
    "3.weight": pk.Attrs(lr_scale=2.0, regularizer=L2Decay(0.1), clip=ClipByGlobalNorm(0.05)),
    "3.bias": pk.Attrs(clip=ErrorClipByValue(0.02)),
    "4.weight": pk.Attrs(clip=ClipByGlobalNorm(0.1, "head")),
    "4.bias": pk.Attrs(clip=ClipByNorm(100), regularizer=L2Decay(0)),
    "5.weight": pk.Attrs(),
    "5.bias": pk.Attrs(clip=ClipByGlobalNorm(0.1, "head"), regularizer=DecoupledDecay(0.1)),
}


def weights():
    """In torch's convention."""
    random = np.random.default_rng(0)
    shapes = {}
    for index, (inputs, outputs) in enumerate(SIZES):
        shapes |= {f"{index}.weight": (outputs, inputs), f"{index}.bias": (outputs,)}
    return {name: random.uniform(-0.8, 0.8, shape).astype("float32") for name, shape in shapes.items()}


def gradients(w):
    """Of the sum of the outputs of linear layers, each followed by tanh."""
    outputs = [INPUTS.astype("float64")]
    for index in range(len(SIZES)):
        outputs.append(np.tanh(outputs[-1] @ w[f"{index}.weight"].T + w[f"{index}.bias"]))
    found, error = {}, 1
    for index in reversed(range(len(SIZES))):
        error = error * (1 - outputs[index + 1] ** 2)
        found |= {f"{index}.weight": error.T @ outputs[index], f"{index}.bias": error.sum(0)}
        error = error @ w[f"{index}.weight"]
    return found


def sgd():
    return lambda name, gradient, step: gradient


def momentum():
    velocities = {}

    def direction(name, gradient, step):
        velocities[name] = 0.9 * velocities.get(name, 0) + gradient
        return velocities[name]

    return direction


def adam():
    """With a negligible epsilon, since frameworks add it in different places."""
    moments = {}

    def direction(name, gradient, step):
        first, second = moments.get(name, (0, 0))
        first, second = moments[name] = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        return first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step))

    return direction


def clipped(g, rules, name, own_clip):
    clip = rules[name].clip or own_clip
    if isinstance(clip, ClipByValue | ErrorClipByValue):
        return np.clip(g[name], clip.min, clip.max)
    if clip is None:
        return g[name]
    group = [name] if isinstance(clip, ClipByNorm) else [other for other in g if rules[other].clip == clip]
    return g[name] * min(1, clip.clip_norm / np.sqrt(sum((g[other] ** 2).sum() for other in group)))


def trained(rates, rules=RULES, method=sgd, own_decay=None, own_clip=None):
    """The weights after one step at each rate. `own_decay` and `own_clip` are the optimiser's."""
    w, direction = {name: values.astype("float64") for name, values in weights().items()}, method()
    for step, rate in enumerate(rates, 1):
        g = {name: gradient for name, gradient in gradients(w).items() if rules[name].trainable}
        for name in g:
            attrs = rules[name]
            decay = attrs.regularizer or own_decay or L2Decay(0)
            c = decay.coeff * (1 if attrs.regularizer else attrs.extra.get("wd_mult", 1))
            gradient = clipped(g, rules, name, own_clip)
            gradient = gradient + c * {L1Decay: np.sign(w[name]), L2Decay: w[name], DecoupledDecay: 0}[type(decay)]
            r = rate * attrs.lr_scale
            w[name] = w[name] * (1 - r * c * isinstance(decay, DecoupledDecay)) - r * direction(name, gradient, step)
    return w


def model(kit, rules=RULES):
    built = pk.lazy(lambda: kit.sequential(*[kit.linear(*sizes) for sizes in SIZES]), kit.name)
    return pk.training.set_attrs(pk.load(weights(), into=built, convention="torch"), rules)


def values(kit, built):
    """In torch's convention."""
    found = {}
    for name, parameter in pk.parameters(built).items():
        name = name.removeprefix("layers.").replace("kernel", "weight")
        found[name] = parameter.numpy().T if kit.name in ("jax", "paddle") else parameter.numpy()
    return found


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-6, err_msg=name)
