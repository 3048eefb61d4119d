"""Loading safetensors: into live models, into new arrays, verified, cast, lazily and from a cold disk."""

import copy
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import safetensors.numpy

import paramkit as pk
from benchmarks.harness import evict, release_memory
from benchmarks.inputs import EVERY, USUAL
from benchmarks.natives import assign_all, natives, settle

SIZES = EVERY


def run(bench):
    plain, own = bench.folder / "plain.safetensors", bench.folder / "own.safetensors"
    safetensors.numpy.save_file(bench.weights(), plain, {"format": "pt"})
    model = bench.model()
    into_model, into_new = _peers_for(bench, model, plain)
    limit = _bare_pread(model, plain) if bench.backend in ("numpy", "torch") else None
    ours = _loader(bench, model)
    bench.compare("into a model", lambda: ours(plain), into_model, limit)
    bench.compare("into new arrays", lambda: pk.load(plain, backend=bench.backend), into_new, before=release_memory)
    if bench.size not in (*USUAL, "smoke"):
        return
    pk.save(pk.open(plain), own)
    bench.compare("into a model, verified", lambda: ours(own), into_model)
    bench.compare(
        "into new arrays, verified", lambda: pk.load(own, backend=bench.backend), into_new, before=release_memory
    )
    first = dict([next(iter(into_model.items()))])
    bench.compare("into a model, cold cache", lambda: ours(plain), first, limit, before=lambda: evict(plain))
    if bench.backend != "numpy":
        bench.compare(
            "lazy build and load",
            lambda: _loader(bench, pk.lazy(bench.build, bench.backend))(plain),
            {"eager build": lambda: _eagerly(bench, plain)},
        )
    _casts(bench, model, plain)
    _transposes(bench, model)


def _loader(bench, model):
    targets = natives(bench, model).values()
    return lambda path: (pk.load(path, into=model), settle(bench.backend, targets))


def _eagerly(bench, path):
    model = bench.build()
    if bench.backend == "torch":
        return model.load_state_dict(safetensors.torch.load_file(path)), model
    return assign_all(bench, model, safetensors.numpy.load_file(path))


def _peers_for(bench, model, path):
    """Those that load into `model`, and those that make new arrays."""
    return (_torch_peers if bench.backend == "torch" else _peers)(bench, model, path)


def _peers(bench, model, path):
    def new():
        return {name: bench.kit.tensor(array) for name, array in safetensors.numpy.load_file(path).items()}

    into_new = {"safetensors": new}
    if bench.backend == "numpy":
        import ztensor.numpy

        into_new = {"safetensors": lambda: safetensors.numpy.load_file(path)}
        into_new["ztensor"] = lambda: ztensor.numpy.load_file(str(path), copy=True)
    elif bench.backend == "jax":
        import jax
        from safetensors.flax import load_file

        into_new = {"safetensors": lambda: jax.block_until_ready(load_file(path))}
    return {"safetensors loop": lambda: assign_all(bench, model, safetensors.numpy.load_file(path))}, into_new


def _torch_peers(bench, model, path):
    import torch
    import ztensor.numpy
    from safetensors.torch import load_file

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    torch.save(model.state_dict(), pickled := bench.folder / "w.pt")
    readers = {
        "safetensors": lambda: load_file(path),
        "torch mmap": lambda: torch.load(pickled, mmap=True),
        "ztensor": lambda: {name: torch.from_numpy(a) for name, a in ztensor.numpy.load_file(path).items()},
    }
    into_model = {name: lambda read=read: model.load_state_dict(read()) for name, read in readers.items()}
    # These map the file, so only a clone owns its memory.
    into_new = {name: lambda read=read: [t.clone() for t in read().values()] for name, read in readers.items()}
    return into_model, into_new


def _transposes(bench, model):
    """JAX and Paddle transpose in every load of torch's convention. Here the others do too."""
    if bench.backend in ("jax", "paddle"):
        return
    flipped = {name: np.ascontiguousarray(array.T) for name, array in bench.weights().items()}
    safetensors.numpy.save_file(flipped, path := bench.folder / "flipped", {"format": "pt"})
    ours = _loader(bench, model)

    def loop():
        assign_all(bench, model, {name: array.T for name, array in safetensors.numpy.load_file(path).items()})

    bench.compare(
        "transposed", lambda: ours({name: s.T for name, s in pk.open(path).items()}), {"safetensors loop": loop}
    )


def _casts(bench, model, path):
    safetensors.numpy.save_file(bench.weights(ml_dtypes.bfloat16), narrow := bench.folder / "bf16", {"format": "pt"})
    ours = _loader(bench, model)
    if bench.backend != "torch":
        loop = {"safetensors loop": lambda: assign_all(bench, model, safetensors.numpy.load_file(narrow))}
        bench.compare("bfloat16 to float32", lambda: ours(narrow), loop)
        return
    import torch
    from safetensors.torch import load_file

    half = copy.deepcopy(model).to(torch.bfloat16)
    cases = ("bfloat16 to float32", narrow, model), ("bfloat16", narrow, half), ("float32 to bfloat16", path, half)
    for case, file, target in cases:
        peers = {"safetensors": lambda file=file, target=target: target.load_state_dict(load_file(file))}
        bench.compare(case, lambda file=file, target=target: pk.load(file, into=target), peers)


def _bare_pread(model, path):
    """Two threads that read into the same memory, with the header parsed and the views made beforehand."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    arrays = model if isinstance(model, dict) else {name: t.numpy() for name, t in model.state_dict().items()}
    reads = [
        (8 + length + header[name]["data_offsets"][0] + at, array.reshape(-1).view(np.uint8)[at : at + (4 << 20)])
        for name, array in arrays.items()
        for at in range(0, array.nbytes, 4 << 20)
    ]
    reads.sort(key=lambda read: read[0])

    def read_all():
        queue = iter(reads)
        with open(path, "rb") as file, ThreadPoolExecutor(2) as pool:
            for _ in range(2):
                pool.submit(lambda: [os.preadv(file.fileno(), [view], offset) for offset, view in queue])

    return read_all
