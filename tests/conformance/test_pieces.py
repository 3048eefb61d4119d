"""One rank's piece of a parameter, with no process group, on every backend."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import LayoutError, LazyError, ShapeError

LINE, GRID = pk.Mesh((4,), ("x",)), pk.Mesh((2, 2), ("x", "y"))
ROWS, COLUMNS = pk.Layout(LINE, ("x", None)), pk.Layout(LINE, (None, "x"))
LAYOUTS = [ROWS, COLUMNS, pk.Layout(GRID, ("y", "x")), pk.Layout(GRID, (("y", "x"),)), pk.Layout(GRID, (None, "x"))]
VALUES = np.arange(70, dtype="float32").reshape(10, 7)


def piece(kit, data, layout, rank, name="w"):
    return pk.Parameter(data, name, backend=kit.name, layout=layout, rank=rank)


def merged(parameters):
    whole = np.full(parameters[0].shape, np.nan, "float32")
    for parameter in parameters:
        ((region, values),) = parameter.shards()
        whole[region] = values
    return whole


def test_a_piece_has_the_global_shape_and_only_its_own_values(kit):
    p = piece(kit, VALUES, ROWS, 3)
    assert (p.shape, p.layout, p.backend) == ((10, 7), ROWS, kit.name)
    assert isinstance(p.native, kit.parameter_type)
    np.testing.assert_array_equal(kit.values(p.native), VALUES[9:])
    with pytest.raises(LayoutError, match=r"w: .*another process"):
        p.numpy()
    np.testing.assert_array_equal(piece(kit, VALUES, pk.Layout(LINE, ()), 3).numpy(), VALUES)


def test_set_data_takes_the_whole_value_or_the_piece(kit):
    p = piece(kit, VALUES, COLUMNS, 1)
    p.set_data(-VALUES)
    np.testing.assert_array_equal(kit.values(p.native), -VALUES[:, 2:4])
    p.set_data(VALUES[:, :2], slice_shape=True)
    with pytest.raises(ShapeError, match=r"piece has shape \(10, 2\), found \(10, 3\)"):
        p.set_data(VALUES[:, :3], slice_shape=True)
    with pytest.raises(ShapeError, match=r"expected shape \(10, 7\)"):
        p.set_data(VALUES[:, :2])
    with pytest.raises(LayoutError, match="another process"):
        p.set_data(piece(kit, VALUES, COLUMNS, 2))
    np.testing.assert_array_equal(kit.values(p.native), VALUES[:, :2])


@pytest.mark.parametrize("init", ["normal", "xavier_uniform", "orthogonal"])
def test_merged_initial_values_are_the_unsharded_ones(kit, init):
    lazy = pk.initializer(init, (10, 7))
    expected = pk.Parameter(lazy, "w").init_data(seed=3).numpy()
    for layout in LAYOUTS:
        pieces = [piece(kit, lazy, layout, rank) for rank in range(4)]
        assert not any(p.initialized for p in pieces)
        assert merged([p.init_data(seed=3) for p in pieces]).tobytes() == expected.tobytes()


def test_a_piece_may_be_empty(kit, tmp_path):
    pieces = [piece(kit, pk.initializer("zeros", (5, 7)), ROWS, rank) for rank in range(4)]
    for p in pieces:
        assert not p.initialized
        pk.load({"w": VALUES[:5]}, into={"w": p})
        pk.save({"w": p}, tmp_path)
    assert [p.shards()[0][1].shape for p in pieces] == [(2, 7), (2, 7), (1, 7), (0, 7)]
    np.testing.assert_array_equal(pk.load(tmp_path)["w"], VALUES[:5])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ranks_save_in_turn_and_load_under_any_layout(kit, layout, tmp_path):
    frozen = pk.Attrs(trainable=False, lr_scale=0.5)
    for rank in (2, 0, 3, 1):
        p = piece(kit, VALUES, layout, rank)
        p.attrs = frozen
        pk.save({"w": p, "tied": p, "bias": kit.tensor(VALUES[0]), "step": 7}, tmp_path / "run")
    with pk.open(tmp_path / "run") as stored:
        assert (stored.notes.layouts["w"], stored.ties) == (layout, [["w", "tied"]])
    for other in LAYOUTS:
        pieces = [piece(kit, pk.initializer("zeros", (10, 7)), other, rank) for rank in range(4)]
        for p in pieces:
            state = {"w": p, "tied": p, "bias": np.zeros(7, "float32"), "step": 0}
            pk.load(tmp_path / "run", into=state, attrs=True)
            assert (state["step"], p.attrs, state["bias"].tolist()) == (7, frozen, VALUES[0].tolist())
        np.testing.assert_array_equal(merged(pieces), VALUES)


def test_a_lazy_piece_is_not_saved(kit, tmp_path):
    with pytest.raises(LazyError, match="w: it has no values"):
        pk.save({"w": piece(kit, pk.initializer("ones", (10, 7)), ROWS, 1)}, tmp_path / "run", format="sharded")
    assert not list(tmp_path.iterdir())


def test_a_piece_needs_a_layout_that_fits(kit):
    summed = pk.Layout(GRID, ("x",), partial=("y",))
    for data, layout, rank in (VALUES, ROWS, None), (VALUES, ROWS, 4), (VALUES[0], COLUMNS, 0), (VALUES, summed, 0):
        with pytest.raises(LayoutError):
            piece(kit, data, layout, rank)
