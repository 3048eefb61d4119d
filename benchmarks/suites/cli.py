"""`paramkit inspect` and `convert` as whole processes, with their peak memory."""

import os
import shutil
import subprocess
import sys

import numpy as np

import paramkit as pk

SIZES = ("scalar", "50,000", "5GB")
_SUFFIXES = (".safetensors", ".pt", ".pdparams", ".ckpt", ".params", ".msgpack", ".npz")
# The peak that the kernel reports for a child can be its parent's, so the child reads its own.
_COMMAND = """
import sys
from paramkit.cli import main
status = main(sys.argv[1:])
if sys.platform == "linux":
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
sys.exit(status)
"""
_PEER = """
import sys
from safetensors.numpy import load_file, save_file
save_file(load_file(sys.argv[1]), sys.argv[2])
"""


def run(bench):
    if bench.backend != "numpy":
        return
    source, result = bench.folder / "source.safetensors", bench.folder / "result"
    pk.save(_weights(bench), source, convention="torch")
    for suffix in _SUFFIXES if bench.size in ("5GB", "smoke") else _SUFFIXES[:2]:
        path = bench.folder / f"converted{suffix}"
        peers = {"safetensors script": _python(_PEER, source, path)} if suffix == ".safetensors" else {}
        _measure(bench, f"convert to {suffix}", ["convert", source, path], path, peers)
        _measure(bench, f"inspect {suffix}", ["inspect", path], limit=_python("import numpy"))
        back = ["convert", path, result, "--convention", "torch", "--dtype", "bfloat16"]
        _measure(bench, f"convert {suffix} to bfloat16", back, result)
        path.unlink()
        result.unlink()
    _measure(
        bench, "reshard for 8 ranks", ["convert", source, f"{result}/", "--mesh", "x=8", "--layout", "**=x"], result
    )


def _python(code, *arguments):
    return lambda: subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True)


def _weights(bench):
    """Broadcast rows, so that making a large file takes no memory."""
    row = np.random.default_rng(0).normal(0, 0.02, max(map(max, bench.layers)) + len(bench.layers)).astype("float32")
    weights = {}
    for index, (inputs, outputs) in enumerate(bench.layers):
        weights[f"{index}.weight"] = np.broadcast_to(row[index : index + inputs], (outputs, inputs))
        weights[f"{index}.bias"] = row[index : index + outputs].copy()
    return weights


def _measure(bench, case, arguments, output=None, peers=None, limit=None):
    peaks, command = [], _python(_COMMAND, *arguments)

    def ours():
        done = command()
        peaks.extend([int(done.stdout.split()[-1]) / 1000] if sys.platform == "linux" else [])

    def start_afresh():
        if output and output.exists():
            shutil.rmtree(output) if output.is_dir() else output.unlink()
        os.sync()

    bench.compare(case, ours, peers or {}, limit, start_afresh, peak=lambda: max(peaks, default=float("nan")))
