"""Initial values, against each framework's own initialisers."""

import paramkit as pk
from benchmarks.natives import initialiser, natives


def run(bench):
    model = bench.model()
    for kind in "normal", "uniform", "truncated_normal":
        draw = initialiser(bench.backend, kind)
        peers = {"own": lambda draw=draw: [draw(native) for native in natives(bench, model).values()]} if draw else {}
        bench.compare(kind, lambda kind=kind: pk.initialize(model, rules={"**": kind}, force=True), peers)
