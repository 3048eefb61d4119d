"""Damaged files, and saves that are killed, starved or raced."""

import errno
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import paramkit as pk
from tests.saving.states import exact, state

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def python(program, *arguments, **options):
    prelude = "import os, sys, numpy as np, paramkit as pk\npath = sys.argv[1]\n"
    return subprocess.Popen([sys.executable, "-c", prelude + program, *map(str, arguments)], text=True, **options)


def flips(path, places):
    good = path.read_bytes()
    with open(path, "r+b", buffering=0) as file:
        for place, bit in places:
            for byte in good[place] ^ (1 << bit), good[place]:
                file.seek(place)
                file.write(bytes([byte]))
                if byte != good[place]:
                    yield


def test_none_of_1000_flips_goes_unnoticed(path):
    pk.save(state() | {"bulk": np.arange(1000.0)}, path)
    chosen = random.Random(0)
    for _ in flips(path, [(chosen.randrange(path.stat().st_size), chosen.randrange(8)) for _ in range(1000)]):
        with pytest.raises(pk.errors.FormatError):
            pk.load(path)


def test_every_flip_of_a_small_file_is_noticed_and_salvage_raises_only_our_errors(path):
    pk.save({"w": [np.ones(1, "float32")], "step": 1}, path)
    salvaged = 0
    for _ in flips(path, [(place, bit) for place in range(path.stat().st_size) for bit in range(8)]):
        with pytest.raises(pk.errors.FormatError):
            pk.load(path)
        try:
            salvaged += bool(pk.load(path, verify=False))
        except pk.ParamkitError:
            continue
    assert salvaged > 1000


def test_every_truncation_is_named(path):
    pk.save({"w": np.arange(9.0), "step": 1}, path)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="truncated"):
            pk.load(path)


def test_a_source_is_verified_when_it_is_read(path):
    pk.save({"w": np.ones(1 << 19)}, path)
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pk.open(path) as checkpoint:
        assert np.asarray(checkpoint["w"][:9]).all()
        for read in checkpoint.verify, lambda: np.asarray(checkpoint["w"][-9:]), lambda: pk.save(checkpoint, path):
            with pytest.raises(ValueError, match="checksum"):
                read()


def whole_value(path):
    (value,) = {x for array in pk.load(path) for x in np.unique(array)}
    return value


@posix
def test_a_kill_at_any_point_leaves_one_whole_checkpoint(path):
    program = """
calls = 0
def kill_at(frame, event, argument):
    global calls
    calls += frame.f_code.co_filename.endswith(("atomic.py", "writer.py"))
    if calls >= limit:
        os.kill(os.getpid(), 9)
pk.save([np.zeros(1)], path + ".warm"); os.remove(path + ".warm")
for limit in range(1, 100000, 3):
    if not (child := os.fork()):
        sys.setprofile(kill_at)
        pk.save([np.full(1 << 17, limit), np.full(9, limit)], path)
        os._exit(0)
    killed = os.waitpid(child, 0)[1]
    print(limit, *{x for array in pk.load(path) for x in np.unique(array)}, len(os.listdir(os.path.dirname(path))))
    if not killed:
        break
"""
    pk.save([np.zeros(3, int)], path)
    rows = [
        list(map(int, line.split()))
        for line in python(program, path, stdout=subprocess.PIPE).communicate()[0].splitlines()
    ]
    assert len(rows) > 30
    previous = 0
    for limit, value, files in rows:
        assert value in (previous, limit)
        assert files <= 2
        previous = value
    assert {rows[0][1], rows[-1][1]} == {0, rows[-1][0]}
    assert os.listdir(path.parent) == [path.name]


@posix
def test_two_writers_and_a_kill_leave_one_whole_file(path):
    program = "print(flush=True)\nwhile True: pk.save([np.full(1 << 20, int(sys.argv[2])) for _ in range(2)], path)"
    pk.save([np.ones(1, int)], path)
    writers = [python(program, path, value, stdout=subprocess.PIPE) for value in (1, 2)]
    try:
        for writer in writers:
            writer.stdout.readline()
        for _ in range(15):
            time.sleep(0.02)
            assert whole_value(path) in (1, 2)
        assert [writer.poll() for writer in writers] == [None, None]
    finally:
        for writer in writers:
            writer.send_signal(signal.SIGKILL)
            writer.communicate()
    assert whole_value(path) in (1, 2)
    pk.save([np.ones(1)], path)
    assert os.listdir(path.parent) == [path.name]


@posix
@pytest.mark.parametrize("size", [1 << 14, 1 << 21])
def test_a_size_limit_leaves_the_old_file(path, size):
    pk.save([np.ones(1)], path)
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try: pk.save([np.zeros({size})], path)
except pk.ParamkitError as error: sys.exit(error.errno)
"""
    assert python(program, path).wait() == errno.EFBIG
    assert (whole_value(path), os.listdir(path.parent)) == (1, [path.name])


@posix
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_disk_that_reports_itself_full_leaves_the_old_file(path, monkeypatch, call):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    pk.save([np.ones(1)], path)
    monkeypatch.setattr(os, call, full)
    with pytest.raises(pk.errors.StorageError, match="No space"):
        pk.save([np.zeros(1 << 20)], path)
    assert (whole_value(path), os.listdir(path.parent)) == (1, [path.name])


@posix
def test_permissions_and_links_are_kept(path):
    pk.save([np.ones(1)], path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    pk.save([np.zeros(1)], link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, whole_value(path)) == (True, 0o640, 0)


def test_background_saves_keep_their_order(path):
    futures = [pk.save([np.full(1 << (22 - 7 * step), step)], path, wait=False) for step in range(3)]
    pk.save([np.full(1, 3)], path)
    assert (all(future.done() for future in futures), whole_value(path)) == (True, 3)


def test_a_background_failure_reaches_the_caller(path, caplog):
    future = pk.save([np.ones(1)], path / "absent" / "w", wait=False)
    with pytest.raises(FileNotFoundError, match="absent"):
        future.result(timeout=60)
    assert "absent" in caplog.text


def test_exit_waits_for_a_background_save(path):
    program = "import time; pk.save([np.ones(1 << 22)], path, wait=False, progress=lambda *_: time.sleep(0.02))"
    assert python(program, path).wait() == 0
    assert exact(pk.load(path)) == exact([np.ones(1 << 22)])
