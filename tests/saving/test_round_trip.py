import os
import subprocess
import sys
import time
from collections import deque, namedtuple
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import paramkit as pk
from paramkit.formats.native import checksums
from paramkit.values.dtypes import NAMES, dtype_named
from tests.saving.states import exact, state

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def test_a_state_comes_back_exactly_with_no_template(path):
    pk.save(state(), path)
    loaded = pk.load(path)
    assert exact(loaded) == exact(state())
    assert loaded["tied"][0] is loaded["tied"][1]
    assert exact(pk.load(path, into=loaded)) == exact(state())


_KEYS = st.sampled_from(["a", "b", "a.b", "0", "", "a/b", "a.0", 0, 1, "\\"])
_ARRAYS = arrays.arrays(
    st.sampled_from(["?", "<i2", ">f4", "c16"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)
)
_TREES = st.recursive(
    _ARRAYS | st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(_KEYS, inner, max_size=4),
)


@given(tree=_TREES)
def test_any_tree_comes_back_exactly(path, tree):
    pk.save(tree, path)
    assert exact(pk.load(path)) == exact(tree)
    safetensors.deserialize(path.read_bytes())


def test_the_safetensors_library_opens_every_dtype(path):
    pk.save({name: np.ones(3).astype(dtype_named(name)) for name in NAMES}, path)
    found = {name: bytes(entry["data"]) for name, entry in safetensors.deserialize(path.read_bytes())}
    assert found == {name: np.ones(3).astype(dtype_named(name)).tobytes() for name in NAMES}


def test_tensors_of_every_size_cross_the_blocks(path):
    random = np.random.default_rng(0)
    sizes = [
        (1 << 22, "uint8"),
        (700_001, "float64"),
        (3, "int16"),
        (0, "float32"),
        (2_000_003, "int16"),
        (1 << 20, "int32"),
    ]
    tree = [random.integers(0, 99, size).astype(dtype)[:: -1 if size % 2 else 1] for size, dtype in sizes]
    pk.save(tree, path)
    assert exact(pk.load(path)) == exact(tree)


class Wrapper:
    def __init__(self, value, flag):
        self.value, self.flag = value, flag


def test_only_registered_classes_come_back_as_themselves(path):
    pk.register_node(Wrapper, lambda w: ([w.value], w.flag), lambda flag, children: Wrapper(*children, flag))
    pk.save([namedtuple("N", "x")(1), make_dataclass("D", ["y"])(2), Wrapper(np.ones(1), "on")], path)
    named, data, wrapper = pk.load(path)
    assert (named, data, type(wrapper), wrapper.flag, wrapper.value.tolist()) == (
        {"x": 1},
        {"y": 2},
        Wrapper,
        "on",
        [1],
    )
    program = f"import paramkit as pk; print(pk.load({str(path)!r})[2])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{0: array([1.])}\n"


@pytest.mark.parametrize("value", [object(), {1, 2}, np.array(["a"]), np.ma.masked_array([1], [1]), {frozenset(): 1}])
def test_what_cannot_be_held_is_refused_by_name(path, value):
    path.write_bytes(b"old")
    with pytest.raises(pk.ParamkitError, match="culprit"):
        pk.save({"fine": np.ones(1), "culprit": value}, path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


def test_equal_content_gives_equal_bytes(path):
    program = f"import paramkit as pk, tests.saving.states as s; pk.save(s.state(), {str(path)!r})"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
    first = path.read_bytes()
    pk.save(pk.load(path), path)
    assert path.read_bytes() == first


def test_a_file_can_be_saved_over_itself(path):
    pk.save(state(), path)
    with pk.open(path) as checkpoint:
        pk.save(checkpoint, path)
    assert exact(pk.load(path)) == exact(state())


def test_the_version_1_file_opens_whole():
    path = ROOT / "tests" / "data" / "version_1.safetensors"
    loaded = pk.load(path)
    assert exact(loaded["state"]) == exact(state())
    np.testing.assert_array_equal(loaded["layer"]["weight"], np.arange(4).reshape(2, 2))
    with pk.open(path) as checkpoint:
        weight = checkpoint["layer.weight"]
        assert (weight.convention, weight.role.kind, weight.role.order) == ("paddle", "linear", "transposed")
        assert checkpoint.notes.attrs["frozen"] == pk.Attrs(trainable=False, regularizer=pk.attrs.L2Decay(1e-7))
        assert checkpoint.ties == [["state.tied.0", "state.tied.1"]]


def test_a_later_version_is_named(path):
    pk.save({"w": np.ones(1)}, path)
    data = path.read_bytes().replace(rb"\"version\":1", rb"\"version\":9")
    path.write_bytes(data[:8] + checksums.sealed(data[8:-8]) + data[-8:])
    with pytest.raises(ValueError, match=r"version 9.*upgrade"):
        pk.load(path)


@pytest.mark.parametrize(("saved", "fresh"), [([1.0, 2.0], []), ([], [3]), ([{"step": 1}, {"step": 2}], [{"step": 0}])])
def test_a_history_of_another_length_is_restored(path, saved, fresh):
    pk.save({"w": np.ones(1), "log": {"losses": saved}, "recent": deque(saved)}, path)
    target = pk.load(path, into={"w": np.zeros(1), "log": {"losses": list(fresh)}, "recent": deque(fresh, maxlen=5)})
    assert (target["log"]["losses"], list(target["recent"]), target["recent"].maxlen) == (saved, saved, 5)


def test_a_list_of_tensors_never_changes_its_length(path):
    pk.save({"layers": [np.ones(1), np.ones(1)]}, path)
    for fresh in [], [np.zeros(1)]:
        assert not pk.plan(path, {"layers": fresh}).ok


def test_a_load_waits_for_a_background_save_to_its_path(path):
    pk.save([np.zeros(1)], path)
    pk.save([np.ones(1)], path, wait=False, progress=lambda *_: time.sleep(0.1))
    assert pk.load(path)[0] == 1
