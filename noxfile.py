"""Every check. `nox` runs them all, `nox -l` lists them, and arguments after `--` go to pytest or the benchmarks."""

import shutil
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.reuse_existing_virtualenvs = True

ROOT = Path(__file__).parent
RESULTS = ROOT / "build" / "results"
TORCH = "torch==2.13.0"
# What each backend's environment holds besides its extra. MXNet's old NumPy rules out sharing one.
PACKAGES = {
    "numpy": [],
    "torch": [TORCH, "transformers"],
    "jax": ["equinox"],
    "mindspore": [],
    "paddle": [],
    "mxnet": [],
}
TOGETHER = ["mindspore", "paddle", "torch", "jax"]


def install(session, backends, *others):
    extras = ",".join(["test", *(name for name in backends if name != "numpy")])
    packages = [package for name in backends for package in PACKAGES[name]]
    # Compiling only what is imported, once, is much quicker than compiling whole frameworks.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("--no-compile", "--editable", f".[{extras}]", *packages, *others)


def pytest(session, backends, *options):
    chosen = [f"--backend={name}" for name in backends]
    session.run("pytest", "-q", *chosen, *options, f"--junitxml={RESULTS / session.name}.xml", *session.posargs)


@nox.session
def lint(session):
    """ruff on all code, and the direction of imports."""
    session.install("ruff==0.17.8", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session):
    """mypy --strict on the source."""
    session.install("--editable", ".[hub]", "mypy==2.5.0", "numpy==2.4.6")
    session.run("mypy")


@nox.session(python=["3.11", "3.13"])
def numpy(session):
    """Everything that needs no framework, and the conformance suite on NumPy and on a plug-in backend."""
    install(session, ["numpy"])
    pytest(session, ["numpy", "toy"])


def conformance(backend):
    def run(session):
        install(session, [backend])
        # MXNet's environment is also the one that tests the core on the oldest NumPy.
        pytest(session, [backend, "numpy"] if backend == "mxnet" else [backend])

    run.__doc__ = f"The conformance suite, and every other test that needs only {backend}."
    nox.session(run, name=backend)


for name in list(PACKAGES)[1:]:
    conformance(name)


@nox.session
def together(session):
    """Transfers between live models: four frameworks in one process."""
    install(session, TOGETHER)
    pytest(session, TOGETHER, "--together")


@nox.session(reuse_venv=False)
@nox.parametrize("origin", ["wheel", "git"])
def installed(session, origin):
    """The main job and the command line, from a clean install outside the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        package = f"git+{ROOT.as_uri()}".replace("file://", "file://localhost")  # older pips want a host
        if origin == "wheel":
            session.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ".")
            package = next(Path(folder).glob("*.whl")).as_uri()
        session.env["PYTHONDONTWRITEBYTECODE"] = ""
        session.install("--no-compile", f"paramkit[hub,jax] @ {package}", TORCH)
        shutil.copytree(ROOT / "examples", Path(folder) / "examples")
        with session.chdir(folder):
            session.run("python", "-m", "examples.resnet18", silent=True)
            session.run("paramkit", "convert", "hf://timm/resnet18.a1_in1k", "resnet.pt", "--from", "torch")
            session.run("paramkit", "diff", "hf://timm/resnet18.a1_in1k", "resnet.pt")


@nox.session
def docs(session):
    """Build the manual into site/, with its support table from the results of the sessions before."""
    session.install("--editable", ".", "mkdocs>=1.6,<2", "mkdocstrings[python]")
    session.run("python", "-m", "tests.support_table", str(RESULTS))
    session.run("mkdocs", "build", "--strict", "--quiet")


@nox.session(default=False)
def example(session):
    """Load ResNet-18 into torch and Flax NNX."""
    session.install("--editable", ".[hub,jax]", TORCH)
    session.run("python", "-m", "examples.resnet18")


@nox.session(default=False)
@nox.parametrize("backend", list(PACKAGES), ids=list(PACKAGES))
def bench(session, backend):
    """Time paramkit beside its peers."""
    peers = ["ztensor"] if backend in ("numpy", "torch") else []
    install(session, [backend], *peers, *([TORCH, "transformers"] if backend in ("jax", "paddle") else []))
    results = ROOT / "build" / "benchmarks.jsonl"
    results.parent.mkdir(exist_ok=True)
    session.run("python", "-m", "benchmarks", f"--backend={backend}", f"--results={results}", *session.posargs)
