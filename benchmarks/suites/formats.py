"""Each framework's own file into its own model and out of it, against that framework's default loader and saver."""

import os

import paramkit as pk
from benchmarks.inputs import USUAL
from benchmarks.natives import bare_write, natives, settle
from tests.support.loaders import SUFFIXES, load_natively, save_natively

SIZES = USUAL


def run(bench):
    if bench.backend not in SUFFIXES:
        return
    kit, model, path = bench.kit, bench.model(), bench.folder / f"model{SUFFIXES[bench.backend]}"
    save_natively(kit, model, path)
    peers = {"default loader": lambda: _arrived(bench, model, path)}
    targets = natives(bench, model).values()
    if bench.backend == "torch":
        import torch

        peers["torch.load(mmap=True)"] = lambda: model.load_state_dict(torch.load(path, mmap=True))
    bench.compare("load its own format", lambda: (pk.load(path, into=model), settle(bench.backend, targets)), peers)

    def start_afresh():
        path.unlink()
        os.sync()

    own = {"default saver": lambda: save_natively(kit, model, path)}
    bench.compare("convert to its own format", lambda: pk.save(model, path), own, bare_write(bench, path), start_afresh)


def _arrived(bench, model, path):
    """Some loaders return before the values are in the model: Flax's leaves NumPy arrays, and MXNet's is queued."""
    load_natively(bench.kit, model, path)
    if bench.backend == "jax":
        import jax
        from flax import nnx

        nnx.update(model, jax.block_until_ready(jax.device_put(nnx.state(model))))
    else:
        settle(bench.backend, ())
