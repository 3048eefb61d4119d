import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paramkit.errors import LayoutError, OptionError
from paramkit.values.derive import derive_layouts, layout_dict
from paramkit.values.layout import Layout, Mesh

DENSE = "ik,jk->ij", ((2, 1), (4, 1))


def test_a_dense_layer_then_a_relu():
    (x, w), output = derive_layouts(*DENSE, devices=8)
    assert layout_dict({"x": (x, (32, 32)), "w1": (w, (64, 32))}) == {
        "x": [[2, 4], [1, -1], [16, 32], [0], [1]],
        "w1": [[2, 4], [0, -1], [16, 32], [0], [1]],
    }
    assert derive_layouts("ab->ab", ((2, 4),), devices=8) == ((output,), output)


@pytest.mark.parametrize(
    ("equation", "strategy", "options", "mesh", "maps", "partial"),
    [
        ("ik,kj->ij", ((2, 3), (3, 4)), {}, (2, 3, 4), [(2, 1), (1, 0), (2, 0)], ("d1",)),
        ("ki,jk->ij", ((3, 2), (4, 3)), {}, (2, 3, 4), [(1, 2), (0, 1), (2, 0)], ("d1",)),
        ("ik, kj", ((1, 2), (2, 1)), {}, (2,), [(-1, 0), (0, -1), (-1, -1)], ("d0",)),
        ("...mk,...kn->...mn", ((2, 2, 1), (1, 2)), {}, (2, 2, 2), [(2, 1, -1), (-1, 0), (2, 1, 0)], ()),
        ("mk,bkn->bmn", ((3, 1), (2, 1, 4)), {}, (2, 3, 4), [(1, -1), (2, -1, 0), (2, 1, 0)], ()),
        ("...,...->...", ((4,), (2, 4)), {}, (2, 4), [(0,), (1, 0), (1, 0)], ()),
        ("...,...", ((2, 1), (1, 4)), {"shapes": [(6, 1), (1, 8)]}, (2, 4), [(1, -1), (-1, 0), (1, 0)], ()),
        ("ij->", ((2, 4),), {}, (2, 4), [(1, 0), ()], ("d0", "d1")),
        (*DENSE, {"devices": 16}, (2, 2, 4), [(1, -1), (0, -1), (1, 0)], ()),
        (*DENSE, {"devices": 16, "replicas": "last"}, (2, 4, 2), [(2, -1), (1, -1), (2, 1)], ()),
        ("i->i", ((1,),), {"devices": 4}, (4,), [(-1,), (-1,)], ()),
        ("i->i", ((1,),), {}, (1,), [(-1,), (-1,)], ()),
    ],
)
def test_meshes_and_tensor_maps(equation, strategy, options, mesh, maps, partial):
    inputs, output = derive_layouts(equation, strategy, **options)
    assert {layout.mesh.shape for layout in (*inputs, output)} == {mesh}
    assert [layout.tensor_map for layout in (*inputs, output)] == maps
    assert output.partial == partial


@given(
    st.sampled_from(["ik,kj->ij", "ki,jk->ji", "bik,kj->bij", "ij,j->ij", "ij->j", "ik,kj,j->i", "i,j->ij"]),
    st.fixed_dictionaries({label: st.tuples(st.integers(1, 5), st.integers(1, 3)) for label in "bijk"}),
    st.integers(1, 2),
)
def test_local_results_add_up_to_the_whole(equation, axes, copies):
    terms = equation.split("->")[0].split(",")
    rng = np.random.default_rng(0)
    operands = [rng.integers(1, 9, [axes[label][0] for label in term]) for term in terms]
    devices = copies * np.prod([axes[label][1] for label in set("".join(terms))])
    inputs, output = derive_layouts(equation, [[axes[label][1] for label in term] for term in terms], devices)
    expected = np.einsum(equation, *operands)
    total = np.zeros_like(expected)
    for rank in range(devices):
        pieces = [a[layout.region(a.shape, rank)] for a, layout in zip(operands, inputs, strict=True)]
        total[output.region(total.shape, rank)] += np.einsum(equation, *pieces)
    np.testing.assert_array_equal(total, copies * expected)


@pytest.mark.parametrize(
    ("equation", "strategy", "options", "message"),
    [
        ("ik,kj->ij", ((1, 2), (4, 1)), {}, "'k' is split in 4 by input 1 but in 2"),
        ("...,...", ((2, 4), (2,)), {}, "axis -1 of the ellipsis"),
        (*DENSE, {"devices": 12}, "multiple of 8 devices, not 12"),
        (*DENSE, {"devices": 4}, "multiple of 8 devices, not 4"),
        (*DENSE, {"devices": 0}, "devices must be positive"),
        (*DENSE, {"shapes": [(4, 3), (4, 5)]}, "size 3 in one input, 5"),
        (*DENSE, {"shapes": [(1, 3), (4, 3)]}, "size 1"),
        (*DENSE, {"shapes": [(4, 3)]}, "as many inputs"),
        ("ik,kj->ij", ((2, 1),), {}, "2 inputs, but the strategy has 1"),
        ("ij->ij", ((2,),), {}, "one split count per axis"),
        ("...ij->...ij", ((2,),), {}, "one split count per axis"),
        ("ij->ij", (2, 4), {}, "must be a tuple"),
        ("ij->ij", ((2, 0),), {}, "positive integers"),
        ("ij->ik", ((2, 2),), {}, "distinct axes of the inputs"),
        ("ij->ii", ((2, 2),), {}, "distinct axes of the inputs"),
        ("...j->j", ((2, 2),), {}, "keep their ellipsis"),
        ("ii->i", ((2, 2),), {}, "repeats"),
        ("i1->i", ((2, 2),), {}, "no einsum term"),
    ],
)
def test_inconsistent_strategies(equation, strategy, options, message):
    with pytest.raises(LayoutError, match=message):
        derive_layouts(equation, strategy, **options)


def test_replicas_go_first_or_last():
    with pytest.raises(OptionError, match="replicas"):
        derive_layouts(*DENSE, replicas="middle")


def test_the_dictionary_spells_out_whole_axes_and_refuses_what_mindspore_cannot_say():
    mesh = Mesh((2, 4), ("x", "y"))
    assert layout_dict({"w": (Layout(mesh, ["y"]), (8, 3))}) == {"w": [[2, 4], [0, -1], [2, 3], [0], [1]]}
    for layout in Layout(mesh, [None, "x"]), Layout(mesh, ["y"], ["x"]), Layout(mesh, [None] * 3):
        with pytest.raises(LayoutError, match=r"^w: "):
            layout_dict({"w": (layout, (8, 3))})


@pytest.mark.needs("jax")
@pytest.mark.parametrize("strategy", [((2, 1), (4, 1)), ((2, 2), (2, 2)), ((1, 4), (1, 4))])
def test_the_network_runs_sharded_on_eight_devices(strategy):
    import jax

    (x_layout, w_layout), output = derive_layouts("ik,jk->ij", strategy, devices=8)
    devices = jax.devices("cpu")[:8]
    mesh = jax.sharding.Mesh(np.reshape(devices, output.mesh.shape), output.mesh.names)
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((32, 32), np.float32), rng.standard_normal((64, 32), np.float32)

    def on_one_device(x, w):
        assert (x.shape, w.shape) == (x_layout.local_shape((32, 32), 0), w_layout.local_shape((64, 32), 0))
        return jax.nn.relu(jax.lax.psum(x @ w.T, output.partial))

    specs = jax.P(*x_layout.spec), jax.P(*w_layout.spec)
    result = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=jax.P(*output.spec))(x, w)
    expected = np.maximum(x @ w.T, 0)
    assert len(result.addressable_shards) == 8
    for shard in result.addressable_shards:
        region = output.region((32, 64), devices.index(shard.device))
        np.testing.assert_allclose(shard.data, expected[region], atol=1e-5)
