"""The weights and models that are timed: stacks of Linear layers, in several sizes."""

from functools import lru_cache

import numpy as np

import paramkit as pk
from benchmarks.natives import settle
from tests.support import kits

_GROUP = 50  # layers per container; load_state_dict is quadratic in a container's length


def _blocks(width, count, vocabulary):
    block = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return ((width, vocabulary), *block * count)


# The (inputs, outputs) of each layer. Each has a weight and a bias.
LAYERS = {
    "smoke": _blocks(8, 1, 30),
    "scalar": ((1, 1),),
    "5,000": tuple((16 + 8 * (i % 3), 16 + 16 * (i % 2)) for i in range(2500)),
    "50,000": tuple((2 + i % 3, 2 + i % 5) for i in range(25000)),
    "500MB": _blocks(768, 12, 50257),
    "2GB": ((16384, 32000),),
    "5GB": _blocks(2048, 23, 45000),
}
USUAL = ("5,000", "500MB")
EVERY = tuple(LAYERS)


def tenth(layers):
    """A tenth of the layers if they are many, and else a tenth of each one's outputs."""
    return layers[: len(layers) // 10] if len(layers) > 1000 else tuple((i, -(-o // 10)) for i, o in layers)


def weights(layers, dtype="float32"):
    """Arrays in torch's convention."""
    pool = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype("float32").astype(dtype)
    shapes = {}
    for index, (inputs, outputs) in enumerate(layers):
        layer = f"{index // _GROUP}.{index % _GROUP}"
        shapes |= {f"{layer}.weight": (outputs, inputs), f"{layer}.bias": (outputs,)}
    return {name: np.resize(pool[i % 999 :][: np.prod(shape)], shape) for i, (name, shape) in enumerate(shapes.items())}


def build(backend, layers):
    """The model as its framework builds it."""
    kit = kits.get(backend)
    built = [kit.linear(*sizes) for sizes in layers]
    return kit.ready(kit.sequential(*[kit.sequential(*built[at : at + _GROUP]) for at in range(0, len(built), _GROUP)]))


@lru_cache(maxsize=1)
def model(backend, layers):
    """A filled model, which the suites share. For NumPy, a dict of arrays."""
    if backend == "numpy":
        return weights(layers)
    filled = pk.load(weights(layers), into=pk.lazy(lambda: build(backend, layers), backend), convention="torch")
    settle(backend, ())  # MXNet is still clearing its gradients
    return filled
