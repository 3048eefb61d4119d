"""Saving and loading again, on every backend."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.values.dtypes import NAMES, dtype_named
from tests.support.nets import assert_computes, net, snapshot, weights


def test_every_dtype_and_shape_round_trips(kit, tmp_path):
    tree = {
        name: [
            pk.Parameter(np.full(shape, 2).astype(dtype_named(name)), backend=kit.name) for shape in [(), (0, 2), (3,)]
        ]
        for name in NAMES
        if name not in kit.unstorable
    }
    pk.save(tree, tmp_path / "w")
    loaded = pk.parameters(pk.load(tmp_path / "w", backend=kit.name))
    assert snapshot(loaded) == snapshot(tree)
    assert [(p.backend, p.shape, p.dtype) for p in loaded.values()] == [
        (p.backend, p.shape, p.dtype) for p in pk.parameters(tree).values()
    ]


def test_a_tie_is_stored_once_and_loads_under_either_name(kit, tmp_path):
    shared = kit.parameter(np.arange(10_000, dtype="float32"))
    pk.save({"a": shared, "b": shared}, tmp_path / "w")
    assert (tmp_path / "w").stat().st_size < 42_000
    loaded = pk.load(tmp_path / "w", backend=kit.name)
    assert loaded["a"] is loaded["b"]
    for names in "a", "b", "ab":
        target = pk.load(tmp_path / "w", into={name: kit.parameter(np.zeros(10_000, "float32")) for name in names})
        assert all(kit.values(native)[-1] == 9999 for native in target.values())


def test_a_model_comes_back_as_a_dict(framework, tmp_path):
    model = pk.load(weights(), into=net(framework))
    pk.save({"model": model, "step": 3}, tmp_path / "w")
    assert {name: array.tobytes() for name, array in pk.load(tmp_path / "w")["model"].items()} == snapshot(model)
    state = pk.load(tmp_path / "w", into={"model": net(framework), "step": 0})
    assert state["step"] == 3
    assert_computes(framework, state["model"], weights())


def test_a_damaged_file_leaves_a_model_bit_identical(kit, tmp_path):
    pk.save([np.ones(1 << 19, "float32") for _ in range(3)], path := tmp_path / "w")
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    target = [kit.parameter(np.zeros(1 << 19, "float32")) for _ in range(3)]
    with pytest.raises(ValueError, match="checksum of the data of 2 is wrong; verify=False"):
        pk.load(path, into=target)
    assert not any(kit.values(native).any() for native in target)
    pk.load(path, into=target[:2], ignore="2")
    assert kit.values(pk.load(path, into=target, verify=False)[2])[:-1].all()


@pytest.mark.parametrize("size", [4, 1 << 21])
def test_a_background_save_holds_the_values_of_its_call(kit, tmp_path, size):
    p = pk.Parameter(np.ones(size, "float32"), backend=kit.name)
    state = {"w": p, "history": [1]}
    future = pk.save(state, tmp_path / "w", wait=False)
    p.set_data(np.zeros(size, "float32"))
    state["history"].append(2)
    future.result(timeout=60)
    np.testing.assert_equal(pk.load(tmp_path / "w"), {"w": np.ones(size, "float32"), "history": [1]})


def test_one_tensor_cannot_take_two_sets_of_attributes(kit):
    source = {name: pk.Parameter(1.0, attrs=pk.Attrs(lr_scale=scale)) for name, scale in [("a", 2), ("b", 3)]}
    shared = pk.Parameter(0.0, backend=kit.name)
    with pytest.raises(ValueError, match="attributes differ"):
        pk.load(source, into={"a": shared, "b": shared}, attrs=True)
