"""Each framework's own file into its own model, against that framework's default loader."""

import paramkit as pk
from tests.support.loaders import SUFFIXES, load_natively, save_natively


def run(bench):
    if bench.backend not in SUFFIXES:
        return
    kit, model, path = bench.kit, bench.model(), bench.folder / f"model{SUFFIXES[bench.backend]}"
    save_natively(kit, model, path)
    default = {"default loader": lambda: _arrived(bench, model, path)}
    bench.compare(f"{path.suffix} into a model", lambda: pk.load(path, into=model), default)
    if bench.backend == "torch":
        import torch

        mapped = {"torch.load(mmap=True)": lambda: model.load_state_dict(torch.load(path, mmap=True))}
        bench.compare(".pt into a model, against mmap", lambda: pk.load(path, into=model), mapped)


def _arrived(bench, model, path):
    """Some loaders return before the values are in the model: Flax's leaves NumPy arrays, and MXNet's is queued."""
    load_natively(bench.kit, model, path)
    if bench.backend == "jax":
        import jax
        from flax import nnx

        nnx.update(model, jax.block_until_ready(jax.device_put(nnx.state(model))))
    elif bench.backend == "mxnet":
        import mxnet

        mxnet.nd.waitall()
