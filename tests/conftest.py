"""Chooses backends. A test runs when every backend that it needs was asked for."""

import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import paramkit as pk
from tests.support import kits

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help="a backend to test; repeatable. Default: all installed")
    parser.addoption("--together", action="store_true", help="run only the tests that need several frameworks")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*backends): the frameworks that a test imports")
    config.addinivalue_line("markers", "gap(backend, reason): what a framework cannot do; a strict xfail")
    config.backends = sorted(config.getoption("backend") or pk.backends.installed())  # MindSpore before Paddle
    for name in config.backends:
        try:
            pk.backends.get(name)
        except pk.ParamkitError as error:
            raise pytest.UsageError(str(error)) from error
    if "mindspore" in config.backends:
        import mindspore

        with contextlib.suppress(SystemError):  # under NumPy 2, its first operator fails once
            mindspore.ops.ones((1,))


def pytest_generate_tests(metafunc):
    """`kit` is each backend, `framework` each that has layers, and `other` each source for a transfer."""
    chosen = metafunc.config.backends
    gaps = {mark.args[0]: mark.args[1] for mark in metafunc.definition.iter_markers("gap")}
    for fixture in ("kit", "framework", "other"):
        if fixture in metafunc.fixturenames:
            names = [name for name in chosen if fixture == "kit" or name in kits.FRAMEWORKS]
            xfails = {name: [pytest.mark.xfail(reason=gaps[name])] for name in gaps if fixture != "other"}
            cases = [pytest.param(n, marks=[pytest.mark.needs(n), *xfails.get(n, [])]) for n in names]
            metafunc.parametrize(fixture, cases or [pytest.param("", marks=pytest.mark.needs("?"))], indirect=True)


def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        needs = {name for mark in item.iter_markers("needs") for name in mark.args} or {"numpy"}
        wanted = needs <= set(config.backends) and (len(needs - {"numpy"}) > 1 or not config.getoption("together"))
        (kept if wanted else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@pytest.fixture
def kit(request):
    return kits.get(request.param)


@pytest.fixture
def framework(request):
    return kits.get(request.param)


@pytest.fixture
def other(request):
    return kits.get(request.param)


@pytest.fixture(scope="session")
def checkpoints():
    folder = Path(__file__).parents[2] / "shared" / "checkpoints"
    if not folder.is_dir():
        pytest.skip("the folder of public checkpoint files is absent")
    return folder
