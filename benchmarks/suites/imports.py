"""`import paramkit` as a whole process, against NumPy's import alone."""

import subprocess
import sys

SIZES = ("scalar",)


def run(bench):
    def python(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    if bench.backend == "numpy":
        bench.compare("import paramkit", python("import paramkit"), {}, python("import numpy"))
        everything = python("import paramkit as pk; pk.load, pk.save, pk.Parameter")
        bench.compare("import, and first use of load and save", everything, {}, python("import numpy"))
