"""set_data on every parameter, against the framework's unchecked assignment."""

import numpy as np

import paramkit as pk
from benchmarks.natives import assigner, natives


def run(bench):
    model, assign = bench.model(), assigner(bench.backend)
    wrapped = [pk.wrap(native) for native in natives(bench, model).values()]
    cases = [(p, p.native, np.ones(p.shape, "float32")) for p in wrapped]

    def ours():
        for parameter, _, array in cases:
            parameter.set_data(array)

    def theirs():
        for _, native, array in cases:
            assign(native, array)

    bench.compare("set_data", ours, {"own": theirs})
