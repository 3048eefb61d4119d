"""What every framework's ranks must do alike. `rows(values)` gives a tensor that is sharded over both processes."""

import os

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import LayoutError, LazyError, LoadError, PartialLoadError
from tests.sharding.layouts import pieces_in

VALUES = np.arange(48, dtype="float32").reshape(8, 6)


def assert_holds(tensor, values):
    pieces = pk.wrap(tensor).shards()
    assert pieces and all(np.array_equal(piece, values[region]) for region, piece in pieces)


def failures_reach_every_rank(rank, folder, rows):
    good = folder / "failures"
    pk.save({"w": rows(VALUES), "b": VALUES[0], "rank": 0}, good)
    target = {"w": rows(-VALUES), "b": np.zeros(6, "float32"), "rank": -1}
    absent = good if rank == 0 else folder / "absent"

    def refused(kind, problem, action):
        with pytest.raises(kind, match=problem):
            action()
        assert_holds(target["w"], -VALUES)
        assert target["rank"] == -1 and not target["b"].any()

    refused(FileNotFoundError, "absent", lambda: pk.load(absent, into=target))
    refused(FileNotFoundError, "absent", pk.plan(absent, into=target).apply)
    refused(LoadError, "missing from the source: b", lambda: pk.load(good, into=target, ignore=["b"] * rank))
    refused(ValueError, "casting", lambda: pk.load(good, into=target, casting="never" if rank else "safe"))
    refused(ValueError, "seed", lambda: pk.initialize(target, seed=0 if rank else 0.5, rules={"*": 1}, force=True))
    if rank == 1:
        damaged = pieces_in(good)[1]
        damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    refused(LoadError, "checksum", lambda: pk.load(good, into=target))
    with pytest.raises(ZeroDivisionError if rank else PartialLoadError):
        pk.load(good, into=target, verify=False, progress=lambda done, total: 1 / (1 - rank))


def failed_saves_keep_the_previous_one(rank, folder, rows):
    path = folder / "kept"
    pk.save({"w": rows(VALUES)}, path)
    before = set(os.listdir(path))
    lazy = pk.Parameter(pk.initializer("ones", 2) if rank else np.ones(2, "float32"))
    with pytest.raises(LazyError, match="b: it has no values"):
        pk.save({"w": rows(-VALUES), "b": lazy}, path)
    with pytest.raises(LayoutError, match=r"rank 0 has 'b0'.*rank 1 has 'b1'"):
        pk.save({"w": rows(-VALUES), f"b{rank}": np.ones(2)}, path)
    with pytest.raises(ZeroDivisionError if rank else pk.ParamkitError, match="division"):
        pk.save({"w": rows(-VALUES)}, path, progress=lambda done, total: 1 / (1 - rank))
    assert rank or set(os.listdir(path)) == before
    (folder / "elsewhere").mkdir(exist_ok=True)
    with pytest.raises(FileNotFoundError, match="pieces of rank 1 are not here"):
        pk.save({"w": rows(-VALUES)}, folder / "elsewhere" if rank else path)
    np.testing.assert_array_equal(pk.load(path)["w"], VALUES)


def state_that_differs_by_rank_is_refused(rank, folder, rows):
    path = folder / "per-rank"
    alike = {"w": rows(VALUES), "step": 3, "loss": float("nan"), "b": VALUES[2], "bn.running_mean": VALUES[rank]}
    own = {"rng": np.full(8, rank, "uint8"), "data": {"pos": 100 + rank}} | ({"extra": 1} if rank else {})
    for options in {}, {"wait": False}, {"rename": {"b": "c"}}:
        with pytest.raises(LayoutError, match=r"values for data.pos, rng, extra, and .* per rank in a file of their"):
            pk.save(alike | own, path, **options)
    assert not path.exists()
    pk.save(alike, path)
    np.testing.assert_array_equal(pk.load(path)["bn.running_mean"], VALUES[0])


def one_rank_works_alone_on_plain_tensors(rank, folder, plain):
    if rank == 1:
        for path in folder / "alone.safetensors", f"{folder}/alone/":
            pk.save({"w": plain(VALUES)}, path)
            assert_holds(pk.load(path, into={"w": plain(-VALUES)})["w"], VALUES)
        with pytest.raises(FileNotFoundError):
            pk.load(folder / "absent", into={"w": plain(VALUES)})
        pk.initialize({"w": plain(VALUES)}, rules={"w": 1}, force=True)


def saves_run_in_the_background(rank, folder, rows):
    pk.save({"w": rows(VALUES)}, folder / "other")
    futures = [pk.save({"w": rows(VALUES + step)}, folder / "background", wait=False) for step in range(3)]
    assert_holds(pk.load(folder / "other", into={"w": rows(-VALUES)})["w"], VALUES)
    assert [future.result(60) for future in futures] == [None] * 3
    np.testing.assert_array_equal(pk.load(folder / "background")["w"], VALUES + 2)


def common(rows, plain):
    scenarios = {
        failures_reach_every_rank: rows,
        failed_saves_keep_the_previous_one: rows,
        state_that_differs_by_rank_is_refused: rows,
        one_rank_works_alone_on_plain_tensors: plain,
        saves_run_in_the_background: rows,
    }
    return {f.__name__: lambda rank, folder, f=f, make=make: f(rank, folder, make) for f, make in scenarios.items()}


COMMON = list(common(None, None))
