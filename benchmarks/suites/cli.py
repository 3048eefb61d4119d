"""`paramkit inspect` and `convert` as whole processes, with their peak memory. Try it with --size 5GB."""

import subprocess
import sys

import numpy as np

import paramkit as pk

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


def run(bench):
    if bench.backend != "numpy":
        return
    source, result = bench.folder / "source.safetensors", bench.folder / "result"
    pk.save(_weights(bench), source, convention="torch")
    start = [sys.executable, "-c", "import numpy"]
    for suffix in _SUFFIXES:
        path = bench.folder / f"converted{suffix}"
        _measure(bench, f"convert to {suffix}", ["convert", source, path], [path])
        _measure(bench, f"inspect {suffix}", ["inspect", path], [], lambda: subprocess.run(start, check=True))
        back = ["convert", path, result, "--convention", "torch", "--dtype", "bfloat16"]
        _measure(bench, f"convert {suffix} to bfloat16", back, [result])
        path.unlink()
        result.unlink()


def _weights(bench):
    """Broadcast rows, so that making a large file takes no memory."""
    row = np.random.default_rng(0).normal(0, 0.02, max(map(max, bench.layers)) + len(bench.layers)).astype("float32")
    weights = {}
    for index, (inputs, outputs) in enumerate(bench.layers):
        weights[f"{index}.weight"] = np.broadcast_to(row[index : index + inputs], (outputs, inputs))
        weights[f"{index}.bias"] = row[index : index + outputs].copy()
    return weights


def _measure(bench, case, arguments, outputs, limit=None):
    peaks = []

    def command():
        done = subprocess.run([sys.executable, "-c", _COMMAND, *arguments], capture_output=True, check=True)
        peaks.extend([int(done.stdout.split()[-1]) / 1000] if sys.platform == "linux" else [])

    def remove_outputs():
        for path in outputs:
            path.unlink(missing_ok=True)

    bench.compare(case, command, {}, limit, remove_outputs, peak=lambda: max(peaks, default=float("nan")))
