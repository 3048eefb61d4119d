"""Saving, loading and converting without what only Linux has."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import other_systems

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the other tests meet the real limits there")

# Other libraries are imported first, since they choose their own code by the system's name.
_START = """
import concurrent.futures, logging, os, platform, runpy, shutil, subprocess, tempfile, zipfile
import click, ml_dtypes, msgspec, numpy as np, optree
platform.node()
synced = runpy.run_path({limits!r})[{system!r}]()
import paramkit as pk
from paramkit.cli import main

state = {{"w": np.arange(6 << 20, dtype="f4").reshape(2048, -1), "b": np.ones(3, "f4")}}

def check(path):
    for found in pk.load(path), pk.load(path, {{name: np.zeros_like(value) for name, value in state.items()}}):
        assert all(np.array_equal(found[name], state[name]) for name in state), path
"""


@pytest.fixture
def run(tmp_path):
    def run(system, program):
        text = _START.format(limits=other_systems.__file__, system=system) + textwrap.dedent(program)
        root = str(Path(__file__).parents[2])
        environment = os.environ | {"PYTHONPATH": root, "TMPDIR": str(tmp_path), "PARAMKIT_TRACEBACK": "1"}
        subprocess.run([sys.executable, "-c", text], cwd=tmp_path, env=environment, check=True, timeout=120)
        return sorted(path.name for path in tmp_path.rglob("*"))

    return run


@pytest.mark.parametrize("system", ["macos", "windows"])
def test_saving_loading_and_converting_in_place(run, system):
    left = run(
        system,
        """
        for path, options, flags in [
            ("one.safetensors", {}, []),
            ("one.npz", {}, []),
            ("folder", {"max_shard_bytes": 1000}, ["--max-shard-size", "1kB"]),
            ("sharded", {"format": "sharded"}, ["--mesh", "mp=2", "--layout", "w=mp,-"]),
        ]:
            pk.save(state, path, **options)
            check(path)
            pk.save(state, path, wait=False, **options).result()
            assert main(["convert", path, path, *flags]) == 0
            check(path)
        """,
    )
    assert not [name for name in left if name.startswith(".")]
    assert sum("-of-" in name for name in left) == 4  # two in each folder, and none of an earlier save


def test_macos_flushes_the_drives_cache(run):
    run("macos", "pk.save(state, 'one.safetensors'); assert len(synced) == 2")


def test_windows_lets_one_save_into_a_folder_at_a_time(run):
    program = """
        import threading
        from paramkit.formats.native import directory

        with directory.locked("sharded"):
            saving = threading.Thread(target=lambda: pk.save({"b": state["b"]}, "sharded", format="sharded"))
            saving.start()
            saving.join(0.5)
            assert saving.is_alive() and os.listdir("sharded") == [".paramkit.lock"]
        saving.join()
        assert list(pk.load("sharded")) == ["b"]
    """
    assert ".paramkit.lock" not in run("windows", program)


def test_windows_sweeps_old_temporary_files_but_not_one_about_to_be_renamed(run):
    program = """
        from paramkit.formats import atomic

        (old, first), (new, second) = atomic._create(".", None), atomic._create(".", None)
        first.close(), second.close()
        os.utime(old, (os.path.getmtime(old) - 3600,) * 2)
        pk.save(state, "one.safetensors")
        assert os.path.exists(new) and not os.path.exists(old)
    """
    run("windows", program)


def test_windows_keeps_no_unpacked_copy_of_a_compressed_tensor(run):
    program = """
        np.savez_compressed("a.npz", w=np.zeros((4096, 3072), "f4"))
        with pk.open("a.npz") as opened:
            for column in range(5):
                assert not np.asarray(opened["w"][:, column]).any()
            assert len(os.listdir()) == 2
    """
    assert run("windows", program) == ["a.npz"]
