"""A kit does, with its framework's own calls and without paramkit, what the conformance tests need done.

Every kit has `name`, `parameter_type`, `tensor(array)`, `parameter(array)` and `values(native)`.
A framework's kit also has layers with one signature, `module(**children)`, `sequential(*layers)`,
`call(layer, array)` for channel-first arrays, `lazy_ones(shape)` and `trainer(model)`.
"""

import importlib
from functools import cache

FRAMEWORKS = ("torch", "jax", "mindspore", "paddle", "mxnet")


@cache
def get(name):
    return importlib.import_module(f"{__name__}.{name}_kit")
