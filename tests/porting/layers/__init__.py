"""Each module builds the cases of `reference` from one convention's own layers.

`build(case)` gives the layer, and `run(case, layer, *arguments)` its output. `GAPS` has, by pattern, the cases that the
framework cannot do.
"""

import fnmatch
import importlib

BACKENDS = {
    "torch": "torch",
    "nnx": "jax",
    "linen": "jax",
    "equinox": "jax",
    "mindspore": "mindspore",
    "paddle": "paddle",
    "mxnet": "mxnet",
}
GAPS = {
    "nnx": {
        "conv_transpose*grouped": "Flax has no grouped transposed convolution",
        "prelu": "Flax has one slope for all channels",
        "gru-cell": "NNX's GRU has no hidden bias",
    },
    "linen": {
        "conv_transpose*grouped": "Flax has no grouped transposed convolution",
        "prelu": "Flax has one slope for all channels",
    },
    "equinox": {
        "rnn-*": "Equinox has no plain recurrent cell",
        "*both-ways": "Equinox has only cells",
        "instance_norm": "Equinox has no instance norm layer",
    },
    "mindspore": {"rms_norm": "MindSpore has no RMS norm layer", "instance_norm": "it does not run on the CPU"},
    "paddle": {"rms_norm": "Paddle has no RMS norm layer"},
    "mxnet": {"rms_norm": "Gluon has no RMS norm layer", "group_norm": "Gluon has one scale for each group"},
}


def maker(convention):
    return importlib.import_module(f"{__name__}.in_{convention}")


def gap(convention, name):
    return next((why for pattern, why in GAPS.get(convention, {}).items() if fnmatch.fnmatch(name, pattern)), None)
