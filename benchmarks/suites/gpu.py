"""Loading onto a GPU and saving from it. Without one, this does nothing."""

import os

import safetensors.numpy

import paramkit as pk

SIZES = ("5,000", "500MB", "5GB")


def run(bench):
    if bench.backend in ("torch", "jax") and (setup := {"torch": _torch, "jax": _jax}[bench.backend](bench)):
        device, finished, load_new, load_into, save = setup
        path = bench.folder / "w.safetensors"
        safetensors.numpy.save_file(bench.weights(), path, {"format": "pt"})
        tree = pk.load(path, backend=bench.backend, device=device)
        bench.compare(
            "GPU: into new arrays",
            lambda: finished(pk.load(path, backend=bench.backend, device=device)),
            {"safetensors": lambda: finished(load_new(path))},
        )
        peers = {"safetensors": lambda: finished(load_into(path, tree))}
        bench.compare("GPU: into live arrays", lambda: finished(pk.load(path, into=tree)), peers)

        def start_afresh():
            pk.load(path, into=tree)  # JAX keeps the host copy that its peer made
            (bench.folder / "out").unlink(missing_ok=True)
            os.sync()

        peers = {"safetensors": lambda: save(tree, bench.folder / "out")}
        bench.compare("GPU: save", lambda: pk.save(tree, bench.folder / "out"), peers, before=start_afresh)


def _torch(bench):
    import torch
    from safetensors.torch import load_file, save_file

    def finished(result):
        torch.cuda.synchronize()
        return result

    def load_into(path, tree):
        return [tree[name].copy_(tensor) for name, tensor in load_file(path).items()]

    return torch.cuda.is_available() and ("cuda", finished, lambda path: load_file(path, "cuda"), load_into, save_file)


def _jax(bench):
    import jax
    from safetensors.flax import load_file, save_file

    def load_into(path, tree):
        tree.update(load_file(path))
        return tree

    def save(tree, path):
        save_file(dict(tree), path)

    return jax.default_backend() == "gpu" and ("gpu", jax.block_until_ready, load_file, load_into, save)
