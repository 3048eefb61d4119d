"""Ten times the size should cost ten times as much: each job runs beside ten of a tenth of it."""

import numpy as np

import paramkit as pk
from benchmarks import inputs

SIZES = ("50,000", "2GB")


def run(bench):
    whole = _jobs(bench.model(), bench.folder / "whole")
    tenth = _jobs(inputs.model.__wrapped__(bench.backend, inputs.tenth(bench.layers)), bench.folder / "tenth")
    for case, job in whole.items():
        bench.compare(case, job, {"ten of a tenth": lambda job=tenth[case]: [job() for _ in range(10)]})


def _jobs(model, path):
    values = [(p, np.ones(p.shape, "float32")) for p in pk.parameters(model).values()]
    return {
        "save": lambda: pk.save(model, path),
        "load": lambda: pk.load(path, into=model),
        "initialize": lambda: pk.initialize(model, force=True, rules={"**": "uniform"}),
        "set_data": lambda: [parameter.set_data(array) for parameter, array in values],
    }
