"""Initial values, against each framework's own initialisers."""

import paramkit as pk
from benchmarks.inputs import EVERY, USUAL
from benchmarks.natives import initialiser, natives, settle

SIZES = [size for size in EVERY if size != "5GB"]


def run(bench):
    model = bench.model()
    for kind in ("normal", "uniform", "truncated_normal") if bench.size in (*USUAL, "smoke") else ("normal",):

        def own(draw=initialiser(bench.backend, kind)):  # noqa: B008
            targets = natives(bench, model).values()
            for native in targets:
                draw(native)
            settle(bench.backend, targets)

        peers = {"own": own} if initialiser(bench.backend, kind) else {}
        bench.compare(kind, lambda kind=kind: pk.initialize(model, rules={"**": kind}, force=True), peers)
