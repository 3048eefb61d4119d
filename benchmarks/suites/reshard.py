"""Sharded saves, and loads from rows to columns: beside Orbax on 8 devices, and torch's checkpoints on 2 ranks.

On the other backends one rank of two holds its pieces alone.
With NumPy, one of 1,024 ranks plans its reads of a simulated model of 70 billion parameters.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

import paramkit as pk
from benchmarks.harness import Bench
from benchmarks.inputs import USUAL
from benchmarks.natives import assigner, settle
from paramkit.checkpoints.checkpoint import LiveCheckpoint
from paramkit.checkpoints.sharded_listing import Listing
from paramkit.formats.native import index
from paramkit.sources.array import zeros

SIZES = USUAL
_PROCESSES = {"jax": 1, "torch": 2}
_ENVIRONMENT = {"XLA_FLAGS": "--xla_force_host_platform_device_count=8", "GLOO_SOCKET_IFNAME": "lo"}


def run(bench):
    """The frameworks get new processes, since their devices and ranks are fixed when they start."""
    if bench.backend == "numpy" and bench.size in ("smoke", "500MB"):
        _simulated(bench)
    if bench.backend not in _PROCESSES:
        _one_rank(bench)
    command = [sys.executable, "-m", __name__, bench.backend, bench.size, bench.folder, bench.results or ""]
    ranks = range(_PROCESSES.get(bench.backend, 0))
    processes = [subprocess.Popen([*command, str(rank)], env=os.environ | _ENVIRONMENT) for rank in ranks]
    try:
        for process in processes:
            if process.wait():
                raise RuntimeError(f"a {bench.backend} process failed")
    finally:
        for process in processes:
            process.kill()


def _arrays(bench):
    """The usual weights, with each size rounded up to a multiple of 8, as JAX needs."""
    return {name: np.pad(array, [(0, -size % 8) for size in array.shape]) for name, array in bench.weights().items()}


def _layouts(arrays, count):
    mesh = pk.Mesh((count,), ("x",))
    rows, columns = pk.Layout(mesh, ("x",)), pk.Layout(mesh, (None, "x"))
    return dict.fromkeys(arrays, rows), {name: columns if array.ndim == 2 else rows for name, array in arrays.items()}


def _compare_saves(bench, ours, peers, together=lambda function: function):
    """Every call writes a new directory."""
    scratch = bench.folder / "scratch"
    savers = {name: together(lambda save=save: save(scratch)) for name, save in {"": ours, **peers}.items()}
    return lambda: bench.compare("sharded save", savers.pop(""), savers, before=lambda: shutil.rmtree(scratch, True))


def _one_rank(bench):
    """These frameworks cannot reshard on a CPU, so the peer cuts its columns out of one whole file."""
    arrays = _arrays(bench)
    (rows, columns), assign = _layouts(arrays, 2), assigner(bench.backend)
    for rank in range(2):
        pk.save({name: pk.Parameter(a, layout=rows[name], rank=rank) for name, a in arrays.items()}, bench.folder / "d")
    safetensors.numpy.save_file(arrays, bench.folder / "whole")
    target = {name: pk.Parameter(a, backend=bench.backend, layout=columns[name], rank=1) for name, a in arrays.items()}
    pieces = [(name, target[name].native, columns[name].region(a.shape, 1)) for name, a in arrays.items()]

    settle(bench.backend, ())

    def sliced():
        with safetensors.safe_open(bench.folder / "whole", "np") as file:
            for name, native, region in pieces:
                assign(native, file.get_slice(name)[region])
        settle(bench.backend, ())

    def ours():
        pk.load(bench.folder / "d", into=target)
        settle(bench.backend, ())

    bench.compare("rows to columns", ours, {"safetensors slices": sliced})


def _jax(bench, _):
    import jax
    import orbax.checkpoint as ocp

    arrays = _arrays(bench)
    rows, columns = ({n: pk.layouts.to_native(x, "jax") for n, x in found.items()} for found in _layouts(arrays, 8))
    state = jax.block_until_ready(jax.device_put(arrays, rows))
    wanted = {name: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=columns[name]) for name, a in arrays.items()}
    checkpointer = ocp.StandardCheckpointer()

    def orbax_save(path):
        checkpointer.save(path, state)
        checkpointer.wait_until_finished()

    def ours():
        return jax.block_until_ready(pk.load(bench.folder / "ours", into=dict(wanted)))

    def orbax():
        return jax.block_until_ready(checkpointer.restore(bench.folder / "orbax", wanted))

    pk.save(state, bench.folder / "ours")
    orbax_save(bench.folder / "orbax")
    for loaded in ours(), orbax():
        assert all(loaded[n].sharding == columns[n] and np.array_equal(loaded[n], a) for n, a in arrays.items())
    bench.compare("rows to columns", ours, {"orbax": orbax})
    _compare_saves(bench, lambda path: pk.save(state, path), {"orbax": orbax_save})()


def _torch(bench, rank):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    torch.set_num_threads(max(1, os.cpu_count() // 2))
    dist.init_process_group("gloo", f"file://{bench.folder}/rendezvous", rank=rank, world_size=2)
    arrays = _arrays(bench)
    rows, columns = _layouts(arrays, 2)
    state = pk.shard({name: torch.from_numpy(array) for name, array in arrays.items()}, rows)
    target = pk.shard({name: torch.zeros(array.shape) for name, array in arrays.items()}, columns)
    functions = []

    def announced(number):
        message = torch.tensor([number])
        dist.broadcast(message, 0)
        return message.item()

    def together(function):
        """Rank 0 times the call, which rank 1 makes too."""
        number = len(functions)
        functions.append(lambda: (function(), dist.barrier()))
        return lambda: functions[announced(number)]()

    pk.save(state, bench.folder / "ours")
    dcp.save(state, checkpoint_id=bench.folder / "dcp")
    pk.load(bench.folder / "ours", into=target)
    for name, array in arrays.items():
        assert np.array_equal(target[name].to_local(), array[columns[name].region(array.shape, rank)])
    ours = together(lambda: pk.load(bench.folder / "ours", into=target))
    theirs = together(lambda: dcp.load(target, checkpoint_id=bench.folder / "dcp"))
    peers = {"dcp": lambda path: dcp.save(state, checkpoint_id=path)}
    compare_saves = _compare_saves(bench, lambda path: pk.save(state, path), peers, together)
    if rank == 0:
        bench.compare("rows to columns", ours, {"dcp": theirs})
        compare_saves()
        announced(-1)
    while rank and (number := announced(0)) >= 0:
        functions[number]()
    dist.destroy_process_group()


def _llama_shapes(layers, width=8192, hidden=28672, keys=1024, vocabulary=128256):
    block = {"q": (width, width), "k": (keys, width), "v": (keys, width), "o": (width, width)}
    block |= {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden), "n1": (width,), "n2": (width,)}
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(layers) for name, shape in block.items()}
    return shapes | {"embed.weight": (vocabulary, width), "norm.weight": (width,), "head.weight": (vocabulary, width)}


def _simulated(bench):
    """The manifest is real and the files are holes of the right sizes, so planning runs with no checksums."""
    shapes, dtype = _llama_shapes(1 if bench.size == "smoke" else 80), pk.initializer(0, (), "bfloat16").dtype
    line, grid = pk.Mesh((1024,), ("dp",)), pk.Mesh((128, 8), ("dp", "tp"))
    rows = pk.Layout(line, ("dp",))
    checkpoint = LiveCheckpoint({name: zeros(shape, dtype) for name, shape in shapes.items()})
    checkpoint.notes.layouts.update(dict.fromkeys(shapes, rows))
    record, writers, _ = Listing(checkpoint).arranged(None, 0)
    stamps, header_bytes = [], 150 * len(shapes)
    for writer in writers:
        sizes = {shape: int(np.prod(rows.local_shape(shape, writer))) for shape in set(shapes.values())}
        stamps.append(index.Stamp(writer, header_bytes, 2 * sum(map(sizes.get, shapes.values())), "0" * 16))
        with open(bench.folder / record.generation.file_name(writer, len(writers), 0), "wb") as stream:
            stream.truncate(8 + header_bytes + stamps[-1].data_bytes)
    size = (bench.folder / index.NAME).write_bytes(index.encode(msgspec.structs.replace(record, files=stamps)))
    count = sum(int(np.prod(shape)) for shape in shapes.values())
    print(f"{count / 1e9:.1f} billion parameters in {len(shapes)} tensors, 1,024 ranks: a manifest of {size:,} bytes")
    cases = {"rows": rows, "128 x 8 blocks": pk.Layout(grid, ("dp", "tp")), "columns": pk.Layout(line, (None, "dp"))}
    for case, layout in cases.items():
        target = {
            name: pk.Parameter(pk.initializer(0, shape, dtype), layout=layout if len(shape) == 2 else rows, rank=517)
            for name, shape in shapes.items()
        }
        assert pk.plan(bench.folder, into=target, verify=False).ok
        bench.compare(f"plan as one rank, to {case}", lambda t=target: pk.plan(bench.folder, into=t, verify=False), {})


if __name__ == "__main__":
    backend, size, folder, results, rank = sys.argv[1:]
    own = Bench("reshard", backend, size, Path(folder), Path(results) if results else None)
    {"jax": _jax, "torch": _torch}[backend](own, int(rank))
