"""Fuzzes one reader with atheris: `python -m tests.formats.fuzz SAMPLE [libFuzzer options]`.

SAMPLE is "index", a name from `mutation.samples()`, or the path of a file to start from.
"""

import importlib
import pkgutil
import resource
import sys
import tempfile
from pathlib import Path

import atheris

MEMORY_CAP = 3 << 30


def main(name, *options):
    with atheris.instrument_imports(include=["paramkit"]):
        from paramkit import formats

        for module in pkgutil.walk_packages(formats.__path__, "paramkit.formats."):
            importlib.import_module(module.name)
    from tests.formats import mutation

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    folder = Path(tempfile.mkdtemp(prefix="fuzz"))
    seeds = {**mutation.samples(), "index": mutation.index_sample(folder)}
    for piece in Path(name).parent.glob("*.distcp"):
        (folder / piece.name).write_bytes(piece.read_bytes())
    (corpus := folder / "corpus").mkdir()
    (corpus / "seed").write_bytes(seeds.get(name) or Path(name).read_bytes())

    def attempt(content):
        (folder / "file").write_bytes(content)
        mutation.use(folder / "file")

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", "-timeout=10", *options], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
