"""Layouts against each framework's own answer, and conversions both ways."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paramkit as pk
from paramkit.errors import LayoutError, UnsupportedError
from tests.sharding.layouts import MESHES_OF_8, ROWS, layouts

GRID = pk.Mesh((2, 4), ("x", "y"))
SUMMED = pk.Layout(GRID, ("x",), partial=("y",))
EVEN = np.arange(8 * 16, dtype="float32").reshape(8, 16)


@contextlib.contextmanager
def fake_rank(rank):
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=rank, world_size=8, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


@pytest.mark.needs("jax")
@given(layouts(2, MESHES_OF_8))
def test_jax_agrees_on_every_region(layout):
    sharding = pk.layouts.to_native(layout, "jax", shape=EVEN.shape)
    indices = sharding.devices_indices_map(EVEN.shape)
    for rank, device in enumerate(sharding.mesh.devices.flat):
        np.testing.assert_array_equal(EVEN[indices[device]], EVEN[layout.region(EVEN.shape, rank)])
    assert pk.layouts.from_native(sharding) == layout


@pytest.mark.needs("torch")
@settings(max_examples=120)
@given(layouts(2, MESHES_OF_8), st.tuples(st.integers(0, 17), st.integers(1, 17)), st.integers(0, 7))
def test_torch_agrees_on_every_region_even_or_not(layout, shape, rank):
    import torch
    from torch.distributed.tensor import distribute_tensor

    values = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    with fake_rank(rank):
        assert pk.layouts.from_native(pk.layouts.to_native(layout, "torch")) == layout
        try:
            mesh, placements = pk.layouts.to_native(layout, "torch", shape=shape)
        except LayoutError as error:
            assert "against the mesh's order" in str(error)
            return
        p = pk.wrap(distribute_tensor(torch.tensor(values), mesh, placements, src_data_rank=None))
        ((region, piece),) = p.shards()
        assert (p.layout, p.shape, region) == (layout, shape, layout.region(shape, rank))
        np.testing.assert_array_equal(piece, values[region])


@pytest.mark.needs("mindspore")
@given(layouts(2, MESHES_OF_8), st.integers(0, 7))
def test_mindspore_agrees_on_the_map_and_the_piece(layout, rank):
    import mindspore as ms
    from mindspore.parallel._tensor import _load_tensor

    native = pk.layouts.to_native(layout, "mindspore", shape=EVEN.shape)
    assert (native.to_dict()["tensor_map"], pk.layouts.from_native(native)) == (layout.tensor_map, layout)
    if not any(isinstance(entry, tuple) for entry in layout.tensor_map):  # its slicing takes no nested map
        piece = _load_tensor(ms.Tensor(EVEN), list(layout.mesh.shape), list(layout.tensor_map), rank_id=rank)
        np.testing.assert_array_equal(np.asarray(piece), EVEN[layout.region(EVEN.shape, rank)])


@pytest.mark.needs("paddle")
@given(layouts(2, MESHES_OF_8))
def test_paddle_placements_round_trip(layout):
    try:
        mesh, placements = pk.layouts.to_native(layout, "paddle", shape=EVEN.shape)
    except LayoutError as error:
        assert "mesh's order" in str(error) and any(list(e) != sorted(e) for e in layout.spec if type(e) is tuple)
    else:
        assert pk.layouts.from_native(mesh, placements, ndim=2).tensor_map == layout.tensor_map


@pytest.mark.needs("jax")
def test_what_jax_cannot_express():
    import jax

    for layout, shape, problem in (ROWS, (10,), "equal pieces"), (SUMMED, None, "pending sum"):
        with pytest.raises(LayoutError, match=problem):
            pk.layouts.to_native(layout, "jax", shape=shape)
    with pytest.raises(LayoutError, match="needs 16 devices"):
        pk.layouts.to_native(pk.Layout(pk.Mesh((16,), ("x",)), ()), "jax")
    mesh = jax.make_mesh((2, 4), ("x", "y"))
    assert pk.layouts.to_native(pk.Layout(GRID, ("y",)), "jax", mesh=mesh).mesh is mesh
    assert pk.layouts.from_native(jax.NamedSharding(mesh, jax.P("x", unreduced={"y"}))) == SUMMED
    with pytest.raises(LayoutError, match="compiler"):
        auto = pk.layouts.to_native(ROWS, "jax").mesh
        pk.layouts.from_native(jax.NamedSharding(auto, jax.P(jax.P.UNCONSTRAINED)))


@pytest.mark.needs("torch")
def test_what_torch_cannot_express():
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor.placement_types import _StridedShard

    with pytest.raises(LayoutError, match="no process group"):
        pk.shard(torch.nn.Linear(4, 4), {"weight": ROWS})
    with fake_rank(3):
        mesh, placements = pk.layouts.to_native(SUMMED, "torch")
        assert pk.layouts.from_native(mesh, placements) == SUMMED
        addends = DTensor.from_local(torch.ones(2), mesh, placements)
        for use in pk.wrap, lambda t: pk.load({"w": np.ones(4, "float32")}, into={"w": t}):
            with pytest.raises(LayoutError, match="Partial"):
                use(addends)
        with pytest.raises(LayoutError, match="several strips"):
            pk.layouts.from_native(mesh, [_StridedShard(0, split_factor=2), Replicate()])
        with pytest.raises(LayoutError, match=r"piece of shape \(2,\), but it holds \(5,\)"):
            pk.wrap(DTensor.from_local(torch.ones(5), mesh, [Replicate(), Shard(0)], shape=(14,), stride=(1,)))


@pytest.mark.needs("torch")
def test_ranks_of_a_fake_group_save_in_turn(tmp_path):
    import torch

    for rank in range(8):
        with fake_rank(rank):
            model = pk.shard(pk.lazy(lambda: torch.nn.Linear(16, 8), "torch"), {"weight": pk.Layout(GRID, ("y", "x"))})
            pk.save(pk.initialize(model, seed=1), tmp_path)
    assert pk.load(tmp_path)["weight"].tobytes() == (
        pk.initialize(torch.nn.Linear(16, 8), seed=1, force=True).weight.detach().numpy().tobytes()
    )


@pytest.mark.needs("paddle")
def test_what_paddle_cannot_express():
    from paddle.distributed import Shard

    mesh, _ = pk.layouts.to_native(SUMMED, "paddle")
    with pytest.raises(LayoutError, match="against the mesh's order"):
        pk.layouts.from_native(mesh, [Shard(0, shard_order=1), Shard(0, shard_order=0)])
    pk.layouts.to_native(ROWS, "paddle", shape=(10,))
    with pytest.raises(LayoutError, match=r"cannot split axis 0 of shape \(5,\) in 4"):
        pk.layouts.to_native(ROWS, "paddle", shape=(5,))
    assert pk.layouts.from_native(pk.layouts.to_native(SUMMED, "paddle")) == SUMMED


@pytest.mark.needs("mindspore")
def test_what_mindspore_cannot_express():
    from mindspore.parallel import Layout

    with pytest.raises(LayoutError, match="equal pieces"):
        pk.layouts.to_native(ROWS, "mindspore", shape=(10,))
    with pytest.raises(LayoutError, match="pending sum"):
        pk.layouts.to_native(SUMMED, "mindspore")
    with pytest.raises(LayoutError, match="no tensor map"):
        pk.layouts.from_native(Layout((2, 4), ("x", "y")))


def test_numpy_has_no_sharding_of_its_own():
    with pytest.raises(UnsupportedError, match="use the Layout itself"):
        pk.layouts.to_native(ROWS, "numpy")
    with pytest.raises(UnsupportedError, match="found a ndarray"):
        pk.layouts.from_native(EVEN)
    with pytest.raises(UnsupportedError, match=r"pk.Parameter\(layout=, rank=\)"):
        pk.shard({"w": EVEN}, {"w": ROWS})
