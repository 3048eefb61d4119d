"""Loading into trees of parameters: the rules that need no layers."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

import paramkit as pk
from tests.support.nets import snapshot


def floats(*values):
    return np.array(values, "float32")


@pytest.fixture
def target(kit):
    return {"a": kit.parameter(floats(0, 0)), "deep": [{"b": kit.parameter(floats(0))}]}


@pytest.fixture
def path(tmp_path):
    save_file({"a": floats(1, 2), "deep.0.b": floats(3)}, tmp_path / "w.safetensors")
    return tmp_path / "w.safetensors"


def test_parameters_are_named_by_position(target):
    params = pk.parameters(target)
    assert list(params) == ["a", "deep.0.b"]
    assert params["a"].native is target["a"]
    assert params["deep.0.b"].name == "deep.0.b"


def test_objects_are_kept_and_own_their_values(kit, target, path):
    before = target["a"]
    assert pk.load(path, into=target) is target
    with open(path, "r+b") as file:
        file.write(bytes(os.path.getsize(path)))
    os.remove(path)
    assert target["a"] is before
    assert (kit.values(before).tolist(), kit.values(target["deep"][0]["b"]).tolist()) == ([1, 2], [3])


def test_without_a_target_it_gives_the_backends_arrays(kit, path):
    data = pk.load(path, backend=kit.name)
    assert type(data["a"]) is type(kit.tensor(floats(0)))
    assert {name: kit.values(value).tolist() for name, value in data.items()} == {"a": [1, 2], "deep.0.b": [3]}


def test_bare_tensors_in_immutable_containers(kit):
    class Pair(NamedTuple):
        first: object
        rest: tuple

    inner = [kit.tensor(floats(0))]
    loaded = pk.load({"first": floats(1), "rest.0.0": floats(2)}, into=Pair(kit.tensor(floats(0)), (inner,)))
    assert type(loaded) is Pair
    assert loaded.rest[0] is inner
    assert (kit.values(loaded.first), kit.values(inner[0])) == (1, 2)


def test_one_error_lists_every_problem_and_nothing_changes(kit):
    target = {name: kit.parameter(floats(0, 0)) for name in ("good", "shape", "missing")}
    target |= {"kind": kit.parameter(np.zeros(2, "int32")), "range": kit.parameter(np.zeros(2, "float16"))}
    source = {
        "good": floats(1, 2),
        "shape": floats(1),
        "extra": floats(1),
        "kind": floats(1, 2),
        "range": floats(1, 1e6),
    }
    before = snapshot(target)
    with pytest.raises(pk.errors.LoadError) as caught:
        pk.load(source, into=target)
    assert len(caught.value.problems) == 5
    for words in (
        "missing; allow_missing=",
        "extra; ignore=",
        "(2,), found (1,); skip_mismatched=",
        "kind: exp",
        "1000000",
    ):
        assert words in str(caught.value)
    assert snapshot(target) == before


def test_each_policy_is_opt_in_and_reported(kit):
    target = {"body": kit.parameter(floats(0)), "head": kit.parameter(floats(7, 7)), "new": kit.parameter(floats(8))}
    source = {"net.body": floats(1), "net.head": floats(1, 2, 3), "junk": floats(0)}
    plan = pk.plan(source, target, rename={"net.**": "**"}, ignore="junk", allow_missing="new", skip_mismatched=["h*"])
    assert plan.ok
    assert all(words in str(plan) for words in ("junk", "new", "(2,)", "(3,)"))
    assert kit.values(target["body"]) == 0
    plan.apply()
    assert [kit.values(native).tolist() for native in target.values()] == [[1], [7, 7], [8]]


@pytest.mark.parametrize("kept", [0, 5, 20, -1])
def test_a_truncated_file_changes_nothing(target, path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    before = snapshot(target)
    with pytest.raises(ValueError, match="truncated"):
        pk.load(path, into=target)
    assert snapshot(target) == before


def test_a_failure_while_copying_names_what_changed(kit, tmp_path):
    big = np.ones(10 << 20, "float32")
    save_file({"a": big, "b": big}, path := tmp_path / "w.safetensors")
    target = {"a": kit.parameter(big * 0), "b": kit.parameter(big * 0)}
    with pytest.raises(pk.errors.PartialLoadError, match="truncated") as caught:
        pk.load(path, into=target, progress=lambda done, total: os.truncate(path, 20 << 20))
    assert caught.value.changed == ("a",)
    assert not kit.values(target["b"]).any()


def test_progress_counts_every_byte(target, path):
    calls = []
    pk.load(path, into=target, progress=lambda *counts: calls.append(counts))
    assert calls[-1] == (12, 12)


def test_any_one_name_satisfies_a_tie(kit):
    shared = kit.parameter(floats(0))
    target = {"a": shared, "b": shared}
    for value, source in enumerate([["a"], ["b"], ["a", "b"]], 1):
        pk.load({name: floats(value) for name in source}, into=target)
        assert target["a"] is target["b"] is shared
        assert kit.values(shared) == value
    for source, words in ({}, "missing"), ({"a": floats(1), "b": floats(2)}, "tied"):
        with pytest.raises(ValueError, match=words):
            pk.load(source, into=target)
    params = pk.parameters(target)
    assert params["a"] is params["b"]


@pytest.mark.parametrize("size", [1, 3 << 20])
def test_a_model_can_swap_its_own_parameters(kit, size):
    target = {"a": kit.parameter(np.full(size, 1, "float32")), "b": kit.parameter(np.full(size, 2, "float32"))}
    pk.load(target, into=target, rename={"a": "b", "b": "a"})
    assert (set(kit.values(target["a"])[::997]), set(kit.values(target["b"])[::997])) == ({2}, {1})


def test_apply_notices_a_changed_file(target, path, tmp_path):
    plan = pk.plan(path, target)
    save_file({"a": floats(5, 5), "deep.0.b": floats(5)}, tmp_path / "new")
    os.replace(tmp_path / "new", path)
    with pytest.raises(ValueError, match="source changed"):
        plan.apply()


def test_apply_notices_changed_values_and_a_changed_target(kit, target, path):
    source = pk.load(path)
    plan = pk.plan(source, target)
    source["a"][0] = 9
    with pytest.raises(ValueError, match="source changed"):
        plan.apply()
    plan = pk.plan(path, target)
    target["a"] = kit.parameter(floats(0, 0))
    with pytest.raises(ValueError, match="target changed"):
        plan.apply()


def test_values_that_are_no_arrays_are_restored(kit):
    target = {"w": kit.parameter(floats(0)), "step": 0, "best": None, "epoch": 0}
    pk.load({"w": floats(1), "step": 7, "best": 0.5, "epoch": np.array(3)}, into=target)
    assert (target["step"], target["best"], target["epoch"], type(target["epoch"])) == (7, 0.5, 3, int)
