"""Saving with checksums and fsync, against peers that do neither."""

import os

import numpy as np
import safetensors.numpy

import paramkit as pk
from benchmarks.inputs import EVERY, USUAL
from benchmarks.natives import bare_write, saver

SIZES = EVERY


def run(bench):
    model, folder = bench.model(), bench.folder
    peers = {"own": saver(bench, model, folder / "own")}
    if bench.backend == "torch":
        from safetensors.torch import save_file

        peers["safetensors"] = lambda: save_file(model.state_dict(), folder / "peer")
    elif bench.backend == "numpy":
        peers["safetensors"] = lambda: safetensors.numpy.save_file(model, folder / "peer")

    def start_afresh():
        """Nobody pays for another's unwritten pages, or for freeing an old file."""
        for future in pending:
            future.result()
        for path in folder.iterdir():
            path.unlink()
        os.sync()

    pending = []
    bench.compare(
        "save", lambda: pk.save(model, folder / "w"), peers, bare_write(bench, folder / "limit"), start_afresh
    )
    if bench.size not in (*USUAL, "smoke"):
        return
    arrays = list(bench.weights().values())
    bench.compare(
        "stall of wait=False",
        lambda: pending.append(pk.save(model, folder / "w", wait=False)),
        {"plain copy": lambda: [np.copy(array) for array in arrays]},
        before=start_afresh,
    )
    start_afresh()
