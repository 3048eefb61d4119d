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

from benchmarks import inputs
from tests.support import kits

_SECONDS_PER_CASE = 1.5
_MOST_ROUNDS = 9
_SLOW_SECONDS = 10  # a peer that takes longer runs only once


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
        return inputs.LAYERS[self.size]

    def weights(self, dtype="float32"):
        return inputs.weights(self.layers, dtype)

    def build(self):
        return inputs.build(self.backend, self.layers)

    def model(self):
        return inputs.model(self.backend, self.layers)

    def compare(self, case, ours, peers, limit=None, before=None, peak=None):
        """Time functions in turns and print the medians. `before` runs, untimed, ahead of every call.

        `peak()` gives the MB of work that runs in another process.
        """
        entrants = {"paramkit": ours, **peers, **({"limit": limit} if limit else {})}
        times = {name: [] for name in entrants}
        first = {name: _timed(function, before, with_memory=True) for name, function in entrants.items()}
        memory = {name: peak for name, (_, peak) in first.items()}
        started = time.perf_counter()
        for rounds in range(_MOST_ROUNDS):
            for name, function in entrants.items():
                is_slow = first[name][0] > _SLOW_SECONDS and name != "paramkit"
                times[name].append(first[name][0] if is_slow else _timed(function, before)[0])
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
