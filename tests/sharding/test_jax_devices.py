"""Eight JAX devices in one process."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import LayoutError, OptionError
from tests.support import kits, nets

pytestmark = pytest.mark.needs("jax")

MESH = pk.Mesh((2, 4), ("dp", "mp"))
ROWS, COLUMNS, BOTH = (pk.Layout(MESH, spec) for spec in [("mp",), (None, "mp"), ("dp", "mp")])


def placed(values, layout):
    import jax

    return jax.device_put(values, pk.layouts.to_native(layout, "jax"))


def test_the_derived_layouts_run_the_network():
    import jax

    (of_x, of_w), output = pk.derive_layouts("ik,jk->ij", ((2, 1), (4, 1)), devices=8)
    random = np.random.default_rng(0)
    x, w = random.normal(size=(32, 32)).astype("float32"), random.normal(size=(64, 32)).astype("float32")
    tree = pk.shard({"x": jax.numpy.asarray(x), "w": jax.numpy.asarray(w)}, {"x": of_x, "w": of_w})
    assert {shard.data.shape for array in tree.values() for shard in array.addressable_shards} == {(16, 32)}
    network = jax.jit(lambda x, w: jax.nn.relu(x @ w.T))
    result = network(**tree)
    assert pk.wrap(result).layout == output == pk.derive_layouts("ij->ij", ((2, 4),), devices=8)[0][0]
    assert "all-" not in network.lower(**tree).compile().as_text()  # no all-gather, all-reduce or all-to-all
    np.testing.assert_allclose(result, np.maximum(x @ w.T, 0), atol=1e-4)


@pytest.mark.parametrize("size", [8, 512])
def test_wrap_and_set_data_keep_the_sharding(size):
    from flax import nnx

    values = np.arange(size * size, dtype="float32").reshape(size, size)
    variable = nnx.Param(placed(np.zeros_like(values), COLUMNS))
    sharding, p = variable[...].sharding, pk.wrap(variable)
    p.set_data(values)
    assert (p.layout, p.layout.tensor_map, variable[...].sharding) == (COLUMNS, (-1, 0), sharding)
    assert [region for region, _ in p.shards()] == [region for region, _ in COLUMNS.pieces(values.shape)]
    assert all(np.array_equal(piece, values[region]) for region, piece in p.shards())
    np.testing.assert_array_equal(p.numpy(), values)
    with pytest.raises(LayoutError, match="4 pieces"):
        p.set_data(values[:, : size // 4], slice_shape=True)


@pytest.mark.parametrize("size", [8, 1024])
def test_loaded_replicas_may_be_donated(size, tmp_path):
    import jax

    values = np.arange(size * size, dtype="float32").reshape(size, size)
    pk.save({"w": placed(values, ROWS)}, tmp_path / "run")
    assert (tmp_path / "run").is_dir()
    for layout in ROWS, COLUMNS, BOTH, pk.Layout(MESH, ()):
        wanted = jax.ShapeDtypeStruct(values.shape, values.dtype, sharding=pk.layouts.to_native(layout, "jax"))
        loaded = pk.load(tmp_path / "run", into={"w": wanted})["w"]
        assert loaded.sharding == wanted.sharding
        result = jax.jit(lambda w: w + 1, donate_argnums=0)(loaded)
        assert all(np.array_equal(s.data, values[s.index] + 1) for s in result.addressable_shards)


def test_large_columns_of_random_values_are_the_unsharded_ones():
    import jax

    def drawn(sharding):
        lazy = {"w": jax.ShapeDtypeStruct((1100, 1000), "float32", sharding=sharding)}
        return np.asarray(pk.initialize(lazy, rules={"w": "normal"})["w"]).tobytes()

    assert drawn(pk.layouts.to_native(BOTH, "jax")) == drawn(None)


def test_one_process_may_write_one_file(tmp_path):
    values = np.arange(64, dtype="float32").reshape(8, 8)
    pk.save({"w": placed(values, BOTH)}, tmp_path / "w.safetensors")
    with pk.open(tmp_path / "w.safetensors") as stored:
        assert (stored.format, stored.notes.layouts) == ("paramkit", {"w": BOTH})
    for layout in ROWS, COLUMNS:
        np.testing.assert_array_equal(
            pk.load(tmp_path / "w.safetensors", into={"w": placed(-values, layout)})["w"], values
        )


def test_a_sharded_lazy_model_gets_the_unsharded_initial_values():
    kit = kits.get("jax")
    rules = {"mlp.layers.0.kernel": BOTH, "embed.embedding": COLUMNS, "mlp.layers.1.*": ROWS}
    model = pk.lazy(lambda: nets.net(kit), "jax")
    whole = pk.lazy(lambda: nets.net(kit), "jax")
    for one in model, whole:
        pk.parameters(one)["embed.embedding"].set_data(pk.init.Uniform())
    pk.shard(model, rules)
    assert not pk.parameters(model)["embed.embedding"].initialized
    assert nets.snapshot(pk.initialize(model, seed=5)) == nets.snapshot(pk.initialize(whole, seed=5))
    assert pk.parameters(model)["mlp.layers.0.kernel"].layout == BOTH
    nets.assert_computes(kit, pk.load(nets.weights(), into=model, convention="torch"), nets.weights())


def test_shard_keeps_variables_ties_attributes_and_keys(tmp_path):
    import jax

    kit = kits.get("jax")
    model = kit.module(a=kit.linear(8, 8), b=kit.linear(8, 8))
    model.b.kernel = variable = model.a.kernel
    pk.wrap(variable).attrs = attrs = pk.Attrs(trainable=False, lr_scale=3)
    keys = jax.random.split(jax.random.key(0), 4)
    before = nets.snapshot(model)
    for layout in ROWS, BOTH:
        tree = pk.shard((model, keys), {"0.a.*": None, "0.*.kernel": layout, "1": ROWS})
        assert model.a.kernel is model.b.kernel is variable
        assert (pk.wrap(variable).layout, pk.wrap(variable).attrs, nets.snapshot(model)) == (layout, attrs, before)
    pk.save(tree[1], tmp_path / "keys")
    loaded = pk.load(tmp_path / "keys", into=pk.shard([jax.random.split(keys[1], 4)], {"0": ROWS})[0])
    assert (loaded == keys).all() and pk.wrap(loaded).layout == ROWS


def test_shard_checks_everything_first():
    kit = kits.get("jax")
    model = kit.module(a=kit.linear(8, 8), b=kit.linear(8, 6), c=kit.linear(8, 8))
    model.c.kernel = model.a.kernel
    faults = [
        ({"*.kernel": COLUMNS}, LayoutError, r"b.kernel: JAX needs equal pieces"),
        ({"a.*": COLUMNS}, LayoutError, r"a.bias: .*2 or more axes"),
        ({"a.kernel": ROWS, "c.kernel": COLUMNS}, LayoutError, "tied"),
        ({"a.kernel": ROWS, "**.weight": ROWS}, OptionError, "no parameter matches"),
        ({"a.kernel": ("mp",)}, OptionError, "expected a pk.Layout"),
    ]
    for rules, kind, problem in faults:
        with pytest.raises(kind, match=problem):
            pk.shard(model, rules)
        assert not any(p.layout for p in pk.parameters(model).values())
