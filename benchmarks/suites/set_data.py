"""set_data on every parameter, against the framework's unchecked assignment."""

import numpy as np

import paramkit as pk
from benchmarks.inputs import EVERY
from benchmarks.natives import assigner, natives, settle

SIZES = [size for size in EVERY if size != "5GB"]


def run(bench):
    model, assign = bench.model(), assigner(bench.backend)
    targets = natives(bench, model).values()
    cases = [(pk.wrap(native), native, np.ones(native.shape, "float32")) for native in targets]

    def ours():
        for parameter, _, array in cases:
            parameter.set_data(array)
        settle(bench.backend, targets)

    def theirs():
        for _, native, array in cases:
            assign(native, array)
        settle(bench.backend, targets)

    bench.compare("set_data", ours, {"own": theirs})
