"""Timing paramkit beside its peers: in one process, in turns, on the same inputs."""

import ctypes
import gc
import json
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import paramkit as pk
from tests.support import kits

_SECONDS_PER_CASE = 1.5
_MOST_ROUNDS = 9
_GROUP = 50  # layers per container; load_state_dict is quadratic in a container's length


def _blocks(width, count, vocabulary):
    block = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return [(width, vocabulary), *block * count]


# The (inputs, outputs) of each Linear layer. Each has a weight and a bias.
SIZES = {
    "smoke": _blocks(8, 1, 30),
    "500MB": _blocks(768, 12, 50257),
    "5,000": [(16 + 8 * (i % 3), 16 + 16 * (i % 2)) for i in range(2500)],
    "scalar": [(1, 1)],
    "50,000": [(2 + i % 3, 2 + i % 5) for i in range(25000)],
    "2GB": [(16384, 32000)],
    "5GB": _blocks(2048, 23, 45000),
}


@dataclass
class Bench:
    """What a suite's `run(bench)` gets: the backend, the input size, and a folder that is removed afterwards."""

    suite: str
    backend: str
    size: str
    folder: Path
    results: Path | None = None

    @property
    def kit(self):
        return kits.get(self.backend)

    @property
    def layers(self):
        return SIZES[self.size]

    def weights(self, dtype="float32"):
        """Arrays for `model()`, in torch's convention."""
        pool = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype("float32").astype(dtype)
        shapes = {}
        for index, (inputs, outputs) in enumerate(self.layers):
            layer = f"{index // _GROUP}.{index % _GROUP}"
            shapes |= {f"{layer}.weight": (outputs, inputs), f"{layer}.bias": (outputs,)}
        return {
            name: np.resize(pool[i % 999 :][: np.prod(shape)], shape) for i, (name, shape) in enumerate(shapes.items())
        }

    def build(self):
        """The model as its framework builds it. For NumPy, a dict of arrays."""
        if self.backend == "numpy":
            return self.weights()
        kit, layers = self.kit, [self.kit.linear(*sizes) for sizes in self.layers]
        groups = [kit.sequential(*layers[at : at + _GROUP]) for at in range(0, len(layers), _GROUP)]
        return kit.ready(kit.sequential(*groups))

    def model(self):
        """The same model with the values of `weights()`, built quickly."""
        if self.backend == "numpy":
            return self.weights()
        return pk.load(self.weights(), into=pk.lazy(self.build, self.backend), convention="torch")

    def compare(self, case, ours, peers, limit=None, before=None, peak=None):
        """Time functions in turns and print the medians. `before` runs, untimed, ahead of every call.

        `peak()` gives the MB of work that runs in another process.
        """
        entrants = {"paramkit": ours, **peers, **({"limit": limit} if limit else {})}
        times = {name: [] for name in entrants}
        memory = {name: _timed(function, before, with_memory=True)[1] for name, function in entrants.items()}
        started = time.perf_counter()
        for rounds in range(_MOST_ROUNDS):
            for name, function in entrants.items():
                times[name].append(_timed(function, before)[0])
            if self.size == "smoke" or time.perf_counter() - started > _SECONDS_PER_CASE * (1 if rounds >= 2 else 3):
                break
        memory |= {"paramkit": peak()} if peak else {}
        ms = {name: 1e3 * statistics.median(samples) for name, samples in times.items()}
        best = min(peers, key=ms.get, default=None)
        verdict = f"{ms[best] / ms['paramkit']:5.2f}x" if best else " " * 6
        rest = ", ".join(f"{name} {ms[name]:.4g}" for name in list(entrants)[1:])
        print(
            f"{self.backend:9} {self.size:6} {case:36}",
            f"{ms['paramkit']:8.4g} ms {memory['paramkit']:5.0f} MB {verdict} {rest}",
            flush=True,
        )
        if self.results:
            row = {
                "suite": self.suite,
                "backend": self.backend,
                "size": self.size,
                "case": case,
                "ms": ms,
                "mb": memory,
            }
            with self.results.open("a") as stream:
                print(json.dumps(row), file=stream)


def _timed(function, before, with_memory=False):
    """Seconds, and the growth of peak resident memory in MB. Freeing the result is not timed."""
    if before:
        before()
    time.sleep(0.02)  # the last entrant's thread pool may still be spinning
    resident = _reset_peak() if with_memory else 0
    start = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start
    peak = _status("VmHWM") - resident if with_memory else 0
    del result
    return seconds, peak


def release_memory():
    """Return freed memory to the system. A program loads into pages that it has not touched before."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def _reset_peak():
    gc.collect()
    release_memory()
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def _status(field):
    if sys.platform != "linux":
        return float("nan")
    return int(Path("/proc/self/status").read_text().partition(field + ":")[2].split()[0]) / 1000


def evict(path):
    """Drop a file from the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
