"""`import paramkit` as a whole process, against NumPy's import alone."""

import subprocess
import sys


def run(bench):
    def python(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    if bench.backend == "numpy" and bench.size in ("5,000", "smoke"):
        bench.compare("import paramkit", python("import paramkit"), {}, python("import numpy"))
        everything = python("import paramkit as pk; pk.load, pk.save, pk.Parameter")
        bench.compare("import, and first use of load and save", everything, {}, python("import numpy"))
