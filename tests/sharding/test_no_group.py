"""Ranks with no process group write one checkpoint together, and never make one of two saves."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import FormatError, LayoutError
from tests.sharding.layouts import pieces_in, rows

_RANK = """
import sys, numpy as np, paramkit as pk
from tests.sharding.test_no_group import save
folder, rank, *values = sys.argv[1:]
print(flush=True), input()
for value in values:
    save(folder, [int(rank)], int(value))
"""


def save(folder, ranks, value, **plain):
    for rank in ranks:
        pk.save({"w": pk.Parameter(np.full(6, value), layout=rows(3), rank=rank), **plain}, folder)


def stored(folder):
    (value,) = set(pk.load(folder)["w"].tolist())
    return value


def launch(folder, values_by_rank):
    """All processes exist before any saves. Returns their warnings."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    commands = [[sys.executable, "-c", _RANK, folder, str(r), *map(str, v)] for r, v in values_by_rank.items()]
    processes = [subprocess.Popen(command, text=True, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.communicate(timeout=60)[1] for process in processes]
    assert not any(process.returncode for process in processes), outputs
    return "".join(outputs)


def test_nothing_counts_until_the_last_rank_has_saved(tmp_path):
    with warnings.catch_warnings(action="error"):
        save(tmp_path, [2, 0], 1)
        with pytest.raises(FormatError, match=r"never finished.*rank 0, 2"):
            pk.open(tmp_path)
        save(tmp_path, [1], 1)
        save(tmp_path, [0, 1], 2)
        assert stored(tmp_path) == 1
        save(tmp_path, [2], 2)
    assert (stored(tmp_path), len(os.listdir(tmp_path))) == (2, 4)


def test_a_rank_that_saves_again_starts_a_new_save(tmp_path):
    save(tmp_path, [0, 1], 1)
    with pytest.warns(UserWarning, match="by rank 0, 1 is unfinished"):
        save(tmp_path, [0], 2)
    save(tmp_path, [2], 2)
    with pytest.raises(FormatError):
        pk.open(tmp_path)
    save(tmp_path, [1], 2)
    assert (stored(tmp_path), len(os.listdir(tmp_path))) == (2, 4)


def test_plain_values_tell_saves_apart_in_any_order(tmp_path):
    save(tmp_path, range(3), 0, step=0)
    save(tmp_path, [0, 1], 1, step=1)
    with pytest.warns(UserWarning, match="plain values"):
        save(tmp_path, [2], 2, step=2)
    assert stored(tmp_path) == 0
    save(tmp_path, [1, 0], 2, step=2)
    assert (stored(tmp_path), pk.load(tmp_path)["step"]) == (2, 2)


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_unfinished_saves_do_not_pile_up(tmp_path):
    save(tmp_path, range(3), 0, step=0)
    for step in range(1, 9):
        save(tmp_path, [0], step, step=step)
    assert (stored(tmp_path), len(pieces_in(tmp_path))) == (0, 3 + 3)


def test_processes_that_run_at_different_speeds_count_off_their_saves(tmp_path):
    launch(tmp_path, dict.fromkeys(range(3), range(6)))
    assert (stored(tmp_path), len(os.listdir(tmp_path))) == (5, 4)
    launch(tmp_path, {0: [6, 7], 1: [6, 7], 2: [6]})
    assert stored(tmp_path) == 6


def test_a_restarted_job_discards_the_save_that_it_did_not_finish(tmp_path):
    launch(tmp_path, {0: [1], 1: [1]})
    with pytest.warns(UserWarning, match="discarded"):
        save(tmp_path, [1], 2)
    assert "discarded" in launch(tmp_path, {0: [3], 1: [3]})
    assert "joins pieces that rank 0, 1 wrote before this process started" in launch(tmp_path, {2: [3]})
    assert (stored(tmp_path), len(os.listdir(tmp_path))) == (3, 4)


def test_one_save_holds_one_rank(tmp_path):
    tree = {name: pk.Parameter(np.ones(6), layout=rows(3), rank=rank) for rank, name in enumerate("ab")}
    with pytest.raises(LayoutError, match="ranks 0, 1"):
        pk.save(tree, tmp_path)
