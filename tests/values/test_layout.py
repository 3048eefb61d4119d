import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paramkit.errors import FormatError, LayoutError
from paramkit.values.layout import Layout, Mesh

MESH = Mesh((2, 4), ("x", "y"))


@st.composite
def cases(draw, even=False, nested=True, in_mesh_order=False):
    """A layout on at most 8 ranks, and a shape for it."""
    sizes = draw(st.sampled_from([(1,), (3,), (8,), (2, 4), (3, 2), (4, 1), (2, 2, 2), (2, 1, 3)]))
    mesh = Mesh(sizes, ("x", "y", "z")[: len(sizes)])
    spec = [[] for _ in range(draw(st.integers(1, 3)))]
    for name in mesh.names if in_mesh_order else draw(st.permutations(mesh.names)):
        axis = draw(st.integers(0, len(spec)))
        if axis < len(spec) and (nested or not spec[axis]):
            spec[axis].append(name)
    ways = [math.prod(sizes[mesh.names.index(name)] for name in group) for group in spec]
    shape = [count * draw(st.integers(1, 3)) if even else draw(st.integers(0, 11)) for count in ways]
    return Layout(mesh, spec), (*shape, *draw(st.lists(st.integers(1, 2), max_size=1)))


def numbered(shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("entry", "mapped", "held"),
    [
        ("x", 1, [0, 0, 0, 0, 1, 1, 1, 1]),
        ("y", 0, [0, 1, 2, 3, 0, 1, 2, 3]),
        (("x", "y"), (1, 0), [0, 1, 2, 3, 4, 5, 6, 7]),
        (("y", "x"), (0, 1), [0, 2, 4, 6, 1, 3, 5, 7]),
        (None, -1, [0] * 8),
    ],
)
def test_which_piece_each_rank_holds(entry, mapped, held):
    layout = Layout(MESH, (entry, None))
    assert layout.tensor_map == (mapped, -1)
    regions = [layout.region((max(held) + 1, 3), rank) for rank in range(8)]
    assert regions == [(slice(piece, piece + 1), slice(0, 3)) for piece in held]


def test_uneven_sizes_are_cut_one_mesh_axis_after_another():
    assert [Layout(MESH, ["y"]).local_shape((5,), rank)[0] for rank in range(4)] == [2, 2, 1, 0]
    assert [Layout(MESH, [("x", "y")]).local_shape((10,), rank)[0] for rank in range(8)] == [2, 2, 1, 0] * 2


def test_ranks_fill_the_mesh_in_row_major_order():
    mesh = Mesh(np.array([2, 3, 4]), ["a", "b", "c"])
    assert (mesh.shape, mesh.names, mesh.size) == ((2, 3, 4), ("a", "b", "c"), 24)
    assert [mesh.coordinates(rank) for rank in np.arange(24)] == list(np.ndindex(2, 3, 4))


@given(cases())
def test_pieces_cover_every_element_and_rank_once(case):
    layout, shape = case
    covered = np.zeros(shape, int)
    pieces = layout.pieces(shape)
    for region, ranks in pieces:
        covered[region] += 1
        assert all(layout.region(shape, rank) == region for rank in ranks)
        assert all(layout.local_shape(shape, rank) == covered[region].shape for rank in ranks)
    assert (covered == 1).all()
    assert len({repr(region) for region, _ in pieces}) == len(pieces)
    assert sorted(rank for _, ranks in pieces for rank in ranks) == list(range(layout.mesh.size))


def test_pieces_on_a_thousand_ranks():
    pieces = Layout(Mesh((128, 8), ("dp", "mp")), (None, "mp")).pieces((4, 8192))
    assert len(pieces) == 8
    assert pieces[1] == ((slice(0, 4), slice(1024, 2048)), tuple(range(1, 1024, 8)))


@given(cases())
def test_round_trips(case):
    layout, _ = case
    summed = Layout(layout.mesh, [None], partial=["x"])
    assert Layout.from_tensor_map(layout.mesh, layout.tensor_map).spec == layout.spec
    for one in layout, summed:
        for back in Layout.from_json(one.to_json()), pickle.loads(pickle.dumps(one)), copy.deepcopy(one):
            assert (back, hash(back), repr(back)) == (one, hash(one), repr(one))


def test_layouts_are_frozen_values():
    layout = Layout(MESH, ("x",))
    assert layout == Layout(MESH, [["x"], None]) == Layout(Mesh([2, 4], ["x", "y"]), ("x", ()))
    others = Layout(MESH, (None, "x")), Layout(MESH, ("x",), ("y",)), Layout(Mesh((2, 4), ("x", "z")), ("x",))
    assert len({layout, *others}) == 4
    for target, field in (layout, "spec"), (MESH, "shape"):
        with pytest.raises(AttributeError):
            setattr(target, field, ())


def test_a_scalar_is_replicated():
    assert Layout(MESH, ()).pieces(()) == [((), tuple(range(8)))]


def test_picture():
    assert Layout(Mesh((2, 2, 2), ("a", "b", "c")), ("b",)).picture((11, 3)).splitlines() == [
        "(11, 3) as Layout(Mesh((2, 2, 2), ('a', 'b', 'c')), ('b',))",
        "region       shape   ranks",
        "[0:6, 0:3]   (6, 3)  0-1, 4-5",
        "[6:11, 0:3]  (5, 3)  2-3, 6-7",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mesh((2, 0), ("x", "y")), "positive integers"),
        (lambda: Mesh((2.0,), ("x",)), "positive integers"),
        (lambda: Mesh((2, 2), "xy"), "must be a tuple"),
        (lambda: Mesh((2, 2), ("x", "x")), "distinct name"),
        (lambda: Mesh((2, 2), ("x",)), "distinct name"),
        (lambda: Mesh((2,), (0,)), "printable text"),
        (lambda: Mesh((), ()), "1 to 32 axes"),
        (lambda: Mesh((2**40,), ("x",)), "at most"),
        (lambda: Layout((2, 4), ("x",)), "expected a Mesh"),
        (lambda: Layout(MESH, "x"), "must be a tuple"),
        (lambda: Layout(MESH, ("z",)), "no axis 'z'"),
        (lambda: Layout(MESH, ("x", ("y", "x"))), "used twice"),
        (lambda: Layout(MESH, ("x",), partial=("x",)), "used twice"),
        (lambda: Layout.from_tensor_map(MESH, (2,)), "-1 to 1, not 2"),
        (lambda: Layout.from_tensor_map(MESH, (-2,)), "-1 to 1, not -2"),
        (lambda: Layout(MESH, ("x", None)).region((4,), 0), "2 or more axes"),
        (lambda: Layout(MESH, ("x",)).region((4, None), 0), "known size"),
        (lambda: Layout(MESH, ("x",)).region((4,), 8), "0 to 7, not 8"),
        (lambda: Layout(MESH, ("x",)).region((4,), None), "0 to 7, not None"),
        (lambda: MESH.coordinates(-1), "0 to 7, not -1"),
    ],
)
def test_inconsistent_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()


@pytest.mark.parametrize("text", ["{", "[]", '{"mesh": [2], "names": ["x"], "spec": [0]}'])
def test_damaged_json(text):
    with pytest.raises(FormatError, match="cannot read a layout"):
        Layout.from_json(text)


@pytest.mark.needs("torch")
@given(cases(in_mesh_order=True))
def test_regions_are_torchs(case):
    import torch
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset

    layout, shape = case
    mesh, values = layout.mesh, numbered(shape)
    axes = {name: axis for axis, entry in enumerate(layout.spec) for name in entry or ()}
    placements = [Shard(axes[name]) if name in axes else Replicate() for name in mesh.names]
    for rank, place in enumerate(np.ndindex(mesh.shape)):
        piece = torch.from_numpy(values)
        for placement, count, index in zip(placements, mesh.shape, place, strict=True):
            if placement.is_shard():
                piece = placement._split_tensor(piece, count, with_padding=False)[0][index]
        np.testing.assert_array_equal(values[layout.region(shape, rank)], piece.numpy())
        size, _ = _compute_local_shape_and_global_offset(shape, mesh.shape, list(place), placements)
        assert layout.local_shape(shape, rank) == tuple(size)


@pytest.mark.needs("jax")
@given(cases(even=True))
def test_regions_are_jaxs(case):
    import jax

    layout, shape = case
    devices = jax.devices("cpu")[: layout.mesh.size]
    mesh = jax.sharding.Mesh(np.reshape(devices, layout.mesh.shape), layout.mesh.names)
    theirs = jax.NamedSharding(mesh, jax.P(*layout.spec)).devices_indices_map(shape)
    for rank, device in enumerate(devices):
        region = tuple(slice(*cut.indices(size)[:2]) for cut, size in zip(theirs[device], shape, strict=True))
        assert layout.region(shape, rank) == region


@pytest.mark.needs("mindspore")
@given(cases(even=True, nested=False))
def test_regions_are_mindspores(case):
    import mindspore
    from mindspore.parallel._tensor import _load_tensor

    layout, shape = case
    mesh, values = layout.mesh, numbered(shape)
    tensor_map = [*layout.tensor_map, -1][: len(shape)]
    for rank in range(mesh.size):
        piece = _load_tensor(mindspore.Tensor(values), list(mesh.shape), tensor_map, rank_id=rank)
        np.testing.assert_array_equal(values[layout.region(shape, rank)], np.asarray(piece))


@pytest.mark.needs("mindspore")
@given(cases())
def test_tensor_maps_are_mindspores(case):
    from mindspore.parallel import Layout as Theirs

    layout, _ = case
    theirs = Theirs(layout.mesh.shape, layout.mesh.names)(*[entry or "None" for entry in layout.spec])
    assert layout.tensor_map == theirs.to_dict()["tensor_map"]
