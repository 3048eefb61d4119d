"""Chooses backends. A test runs when every backend that it needs was asked for."""

import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help="a backend to test; repeatable. Default: all installed")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*backends): the frameworks that a test imports")
    known = ["numpy", "torch", "jax", "mindspore", "paddle", "mxnet"]
    config.backends = config.getoption("backend") or [name for name in known if importlib.util.find_spec(name)]
    for name in sorted(config.backends):
        importlib.import_module(name)


def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        needs = {name for mark in item.iter_markers("needs") for name in mark.args} or {"numpy"}
        (kept if needs <= set(config.backends) else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@pytest.fixture(scope="session")
def checkpoints():
    folder = Path(__file__).parents[2] / "shared" / "checkpoints"
    if not folder.is_dir():
        pytest.skip("the folder of public checkpoint files is absent")
    return folder
