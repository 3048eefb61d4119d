"""python -m benchmarks [SUITE ...] --backend NAME --size NAME. A suite is a module here with `run(bench)`."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from benchmarks.harness import SIZES, Bench

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")  # the GPT-2 example is sharded
suites = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("*.py"))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=suites, help=", ".join(suites))
parser.add_argument("--backend", default="numpy")
parser.add_argument("--size", action="append", choices=SIZES)
parser.add_argument("--results", type=Path, help="append one JSON line per case to this file")
arguments = parser.parse_args()

for suite in arguments.suites:
    module = importlib.import_module(f"benchmarks.suites.{suite}")
    for size in arguments.size or ["500MB", "5,000"]:
        with tempfile.TemporaryDirectory() as folder:
            module.run(Bench(suite, arguments.backend, size, Path(folder), arguments.results))
