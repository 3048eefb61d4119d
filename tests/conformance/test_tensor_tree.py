import gc
import sys
from collections import OrderedDict, UserDict, defaultdict, deque
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pytest

import paramkit as pk


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Frozen:
    value: object


@dataclass
class Box:
    value: object


class Container:
    def __init__(self, data, stack=False):
        self.data, self.stack = data, stack


pk.register_node(Container, lambda c: ([c.data], c.stack), lambda stack, children: Container(children[0], stack))

PATHS = ["z", "a.0", "a.1.0", "a.1.1.left", "o.2.value", "o.1.value.0", "u.k.m", "d.q.0"]


def nested(kit, start=0, constant=1.5, shape=(2,), stack=True):
    t = [kit.tensor(np.full(shape, start + index, "float32")) for index in range(8)]
    data = {
        "z": t[0],
        "a": [t[1], (t[2], Pair(t[3], None)), [], "text", float("nan"), np.float32(2), constant],
        "o": OrderedDict({2: Frozen(t[4]), 1: Box(Container(t[5], stack))}),
        "u": UserDict(k=MappingProxyType({"m": t[6]})),
        "d": defaultdict(list, q=deque([t[7]])),
    }
    return data, t


def same(found, wanted):
    return list(map(id, found)) == list(map(id, wanted))


def test_tensors_come_by_identity_in_insertion_order(kit):
    data, tensors = nested(kit)
    tree = pk.TensorTree(data)
    assert same(tree.tensors(), tensors)
    assert tree.paths() == PATHS
    data["z"] = tensors[1]
    assert same(tree.tensors(), [tensors[1], *tensors[1:]])


def test_replace_updates_what_is_mutable_and_rebuilds_the_rest(kit):
    (data, _), (_, new) = nested(kit), nested(kit, 10)
    tree, inner, box = pk.TensorTree(data), data["a"], data["o"][1]
    for wrong in new[:-1], [*new, new[0]]:
        with pytest.raises(ValueError, match=f"expected 8 tensors, found {len(wrong)}"):
            tree.replace(wrong)
    assert tree.replace(new) is data
    assert same(pk.TensorTree(data).tensors(), new)
    assert (data["a"] is inner, data["o"][1] is box, box.value.stack, type(inner[1][1])) == (True, True, True, Pair)


@pytest.mark.parametrize("check", [True, False])
def test_update_leaves_no_stale_tensor(kit, check):
    (data, _), (fresh, new) = nested(kit), nested(kit, 10)
    tree = pk.TensorTree(data)
    assert tree.update(dict(reversed(fresh.items())), check=check) is data
    assert same(tree.tensors(), new)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d["a"].pop(), "a has other children"),
        (lambda d: d.update(new=1), r"gained \['new'\]"),
        (lambda d: d.update(a=tuple(d["a"])), "a was a list, and is now a tuple"),
        (lambda d: d.update(z=[d["z"]]), "z was a leaf"),
    ],
)
def test_a_changed_structure_is_an_error(kit, change, words, check):
    (data, old), (fresh, _) = nested(kit), nested(kit, 10)
    change(fresh)
    tree = pk.TensorTree(data)
    with pytest.raises(ValueError, match=words):
        tree.update(fresh, strict=False, check=check)
    assert same(tree.tensors(), old)


def test_a_changed_shape_or_a_lost_tensor_is_an_error(kit):
    tree = pk.TensorTree(nested(kit)[0])
    with pytest.raises(ValueError, match=r"z: expected shape \(2,\), found \(3,\)"):
        tree.update(nested(kit, shape=(3,))[0], strict=False)
    with pytest.raises(ValueError, match="z was a tensor"):
        tree.update(nested(kit)[0] | {"z": None})


@pytest.mark.parametrize(
    ("change", "words"), [({"constant": 2.5}, r"a\.6 changed"), ({"stack": False}, r"o\.1\.value")]
)
def test_a_changed_constant_is_an_error_or_a_warning(kit, change, words):
    tree, (fresh, new) = pk.TensorTree(nested(kit)[0]), nested(kit, 10, **change)
    with pytest.raises(ValueError, match=words):
        tree.update(fresh)
    with pytest.warns(UserWarning, match=words):
        tree.update(fresh, strict=False)
    assert same(tree.tensors(), new)
    assert tree.data["a"][-1] == 1.5


def test_clear_drops_the_tensors_and_keeps_the_skeleton(kit):
    (data, old), unheld = nested(kit), nested(kit)[1]
    tree = pk.TensorTree(data)
    assert tree.clear()["z"] is None
    gc.collect()
    assert (tree.tensors(), tree.paths()) == ([], PATHS)
    assert list(map(sys.getrefcount, old)) == list(map(sys.getrefcount, unheld))
    with pytest.raises(ValueError, match="shape"):
        tree.update(nested(kit, shape=(3,))[0])
    fresh, new = nested(kit, 10)
    tree.update(fresh)
    assert same(tree.tensors(), new)
    tree.clear()
    assert same(pk.TensorTree(tree.replace(new)).tensors(), new)


def test_one_bare_tensor(kit):
    first, second = nested(kit)[1][:2]
    tree = pk.TensorTree(first)
    assert (tree.paths(), tree.update(second) is second, tree.clear(), tree.replace([first]) is first) == (
        [""],
        True,
        None,
        True,
    )


def test_with_a_backend_other_arrays_are_constants(framework):
    tensor = framework.tensor(np.ones(2, "float32"))
    tree = pk.TensorTree({"t": tensor, "meta": np.array([1.0, np.nan])}, backend=framework.name)
    assert same(tree.tensors(), [tensor])
    tree.update({"t": tensor, "meta": np.array([1.0, np.nan])})
    with pytest.raises(ValueError, match="meta changed"):
        tree.update({"t": tensor, "meta": np.zeros(2)})


def test_a_container_that_occurs_twice_cannot_take_two_tensors():
    inner = [old := np.zeros(1)]
    with pytest.raises(ValueError, match="twice"):
        pk.TensorTree([inner, inner]).replace([np.ones(1), np.ones(1)])
    assert inner[0] is old


@pytest.mark.parametrize("walk", [pk.TensorTree, pk.parameters])
def test_unsupported_objects_cycles_and_depth_are_named(walk):
    with pytest.raises(TypeError, match=r"a\.1 is a set"):
        walk({"a": [1, set()]})
    loop = {"a": [Box(None)]}
    loop["a"][0].value = loop["a"]
    with pytest.raises(ValueError, match=r"cycle: a\.0\.value is a again"):
        walk(loop)
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(ValueError, match="limit of 100"):
        walk(deep)


def test_quick_mode_notices_a_tensor_that_comes_or_goes(kit):
    tensor = nested(kit)[1][0]
    for before, after in (tensor, None), (None, tensor):
        with pytest.raises(ValueError, match="y was a"):
            pk.TensorTree({"x": tensor, "y": before}).update({"x": tensor, "y": after}, check=False)


@pytest.mark.needs("torch")
def test_a_refused_replacement_changes_nothing():
    import torch

    data = {"a": {"x": (old := np.zeros(2))}, "m": torch.nn.Linear(2, 2)}
    tree = pk.TensorTree(data)
    with pytest.raises(pk.errors.UnsupportedError, match=r"pk\.load"):
        tree.replace([x + 1 for x in tree.tensors()])
    assert data["a"]["x"] is old
