"""python -m benchmarks [SUITE ...] --backend NAME --size NAME. A suite is a module with `SIZES` and `run(bench)`."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.inputs import LAYERS

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")  # the GPT-2 example is sharded
names = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("*.py"))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=names, help=", ".join(names))
parser.add_argument("--backend", default="numpy")
parser.add_argument("--size", action="append", choices=LAYERS, help="only these; smoke runs everything on tiny inputs")
parser.add_argument("--results", type=Path, help="append one JSON line per case to this file")
arguments = parser.parse_args()

suites = {name: importlib.import_module(f"benchmarks.suites.{name}") for name in arguments.suites}
for size in arguments.size or [size for size in LAYERS if size != "smoke"]:
    for name, suite in suites.items():
        if size == "smoke" or size in suite.SIZES:
            with tempfile.TemporaryDirectory() as folder:
                suite.run(Bench(name, arguments.backend, size, Path(folder), arguments.results))
