"""The package as a whole."""

import subprocess
import sys

import pytest

import paramkit as pk
from tests.support import kits


def test_importing_and_using_numpy_imports_no_framework(kit, tmp_path):
    program = f"""
import sys, numpy, paramkit as pk
pk.save({{"w": pk.Parameter(0.5), "step": 1}}, {str(tmp_path / "w")!r})
pk.load({str(tmp_path / "w")!r})
print(*sys.modules)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not imported & {*kits.FRAMEWORKS, "flax", "toy", "ml_dtypes", "rich", "click", "huggingface_hub"}


def test_an_unknown_backend_lists_the_known_ones():
    with pytest.raises(ValueError, match="numpy, torch, jax, mindspore, paddle, mxnet, toy"):
        pk.Parameter(1, backend="tensorflow")


def test_a_missing_framework_is_installed_by_path():
    absent = next(name for name in pk.backends.names() if name not in pk.backends.installed())
    with pytest.raises(ImportError, match=rf'pip install "\.\[{absent}\]"'):
        pk.Parameter(1, backend=absent)


def test_a_backend_that_was_asked_for_and_does_not_import_fails_the_run():
    absent = next(name for name in pk.backends.names() if name not in pk.backends.installed())
    run = subprocess.run([sys.executable, "-m", "pytest", __file__, "--co", "--backend", absent], capture_output=True)
    assert run.returncode == pytest.ExitCode.USAGE_ERROR


def test_every_public_name_resolves_and_every_error_has_a_built_in_base():
    assert all(getattr(pk, name) for name in pk.__all__)
    for error in vars(pk.errors).values():
        if isinstance(error, type) and issubclass(error, Exception) and error is not pk.ParamkitError:
            assert issubclass(error, pk.ParamkitError)
            assert issubclass(error, TypeError | ValueError | OSError | ImportError | LookupError)
