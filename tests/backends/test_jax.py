"""What only JAX can get wrong."""

import numpy as np
import pytest

import paramkit as pk

pytestmark = pytest.mark.needs("jax")
ONES = np.ones(2, "float32")


@pytest.fixture
def jax():
    import jax

    return jax


def test_an_array_is_replaced_where_it_can_be(jax):
    old = jax.numpy.zeros(2)
    tree = {"inner": (old,)}
    view = pk.parameters(tree)["inner.0"].set_data(ONES)
    assert (tree["inner"][0].tolist(), old.tolist()) == ([1, 1], [0, 0])
    pk.load({"inner.0": ONES * 2}, into=tree)
    assert view.native is tree["inner"][0]
    for stuck in pk.wrap(old), pk.parameters((old,))["0"]:
        with pytest.raises(TypeError, match=r"pk\.load"):
            stuck.set_data(ONES)


def test_repeated_arrays_are_no_tie(jax):
    zeros = jax.numpy.zeros(2)
    loaded = pk.load({"a": ONES, "b": ONES * 2}, into={"a": zeros, "b": zeros})
    assert (loaded["a"].tolist(), loaded["b"].tolist()) == ([1, 1], [2, 2])


def test_nothing_is_narrowed_silently(jax):
    source = {"big": np.array([2**40 + 5])}
    with pytest.raises(ValueError, match="jax_enable_x64"):
        pk.load(source, backend="jax")
    with pytest.raises(ValueError, match="does not fit"):
        pk.load(source, into={"big": jax.numpy.zeros(1, "int32")})
    with jax.enable_x64():
        assert pk.load(source, backend="jax")["big"].item() == 2**40 + 5


def test_the_device_is_kept(jax):
    device = jax.devices("cpu")[3]
    tree = {"placed": jax.device_put(ONES, device), "free": jax.numpy.ones(2), "lazy": jax.ShapeDtypeStruct((2,), "f4")}
    pk.load(dict.fromkeys(tree, ONES), into=tree, device="cpu:2")
    assert (tree["placed"].device, tree["free"].committed, tree["lazy"].device.id) == (device, False, 2)


def test_lazy_building_keeps_ties_random_state_and_computed_values(jax):
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self):
            rngs = nnx.Rngs(5)
            self.a, self.b = nnx.Linear(1 << 16, 1 << 17, rngs=rngs), nnx.Linear(2, 2, rngs=rngs)
            self.b.kernel = self.a.kernel
            self.drop, self.frequencies = nnx.Dropout(0.5, rngs=rngs), nnx.Variable(2 ** jax.numpy.arange(3.0))

    model = pk.lazy(Net, backend="jax")
    assert model.a.kernel is model.b.kernel
    assert (pk.wrap(model.a.kernel).initialized, model.frequencies[...].tolist()) == (False, [1, 2, 4])
    assert set(model.drop(jax.numpy.ones(99)).tolist()) == {0, 2}


def test_abstract_random_state_needs_no_option(jax):
    from flax import nnx

    model = nnx.eval_shape(lambda: nnx.Sequential(*[nnx.Dropout(0.5, rngs=nnx.Rngs(i)) for i in range(2)]))
    first, second = pk.load({}, into=model).layers
    assert first(jax.numpy.ones(99)).tolist() != second(jax.numpy.ones(99)).tolist()


def test_traced_and_donated_arrays_are_refused(jax, tmp_path):
    with pytest.raises(ValueError, match="traced"):
        jax.jit(lambda tree: pk.load({"w": ONES}, into=tree))({"w": ONES})
    (gone := jax.numpy.ones(2)).delete()
    with pytest.raises(TypeError, match=r"w: .*donated"):
        pk.save({"w": gone}, tmp_path / "w")


@pytest.mark.parametrize("spec", [None, ("x", None), (None, ("x", "y"))])
@pytest.mark.parametrize("setting", [None, "mesh", "device"])
def test_the_chunked_way_to_an_accelerator_also_runs_on_cpu_devices(jax, monkeypatch, spec, setting):
    from paramkit.backends.jax import accelerator, placement

    monkeypatch.setattr(placement, "_is_streamed", lambda *_: True)
    monkeypatch.setattr(accelerator, "_CHUNK_BYTES", 1 << 20)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 4)), ("x", "y"))
    sharding = spec and jax.sharding.NamedSharding(mesh, jax.P(*spec))
    values = np.arange(1000 * 1024, dtype="float32").reshape(1000, 1024)
    monkeypatch.setattr(placement, "_on_one_device", accelerator.source)
    device = jax.devices("cpu")[2 if setting == "device" else 0]
    with jax.set_mesh(mesh if setting == "mesh" else None), jax.default_device(device):
        loaded = pk.load(values, into=jax.ShapeDtypeStruct(values.shape, "f4", sharding=sharding))
        np.testing.assert_array_equal(placement.source(loaded)[3:700].T, values[3:700].T)
    np.testing.assert_array_equal(loaded, values)
    assert loaded.sharding == sharding if spec else (loaded.committed, loaded.device) == (False, device)


def test_a_rule_for_a_stored_sum_holds_for_the_sum(jax):
    from flax import nnx

    cell = pk.lazy(lambda: nnx.OptimizedLSTMCell(2, 3, rngs=nnx.Rngs(0)), "jax")
    assert set(pk.initialize(cell, rules={"dense_h.bias": "ones"}).dense_h.bias[...].tolist()) == {1}


def test_many_small_arrays_of_one_shape_are_placed_like_the_first(jax):
    """Past some number they take a compiled way."""
    arrays = [np.full((3, 7), index, "float32") for index in range(200)]
    mesh = jax.make_mesh((jax.device_count(),), ("x",))
    settings = {jax.set_mesh: mesh, jax.transfer_guard: "disallow", jax.default_device: jax.devices()[-1]}
    for setting, value in settings.items():
        with setting(value):
            loaded, wanted = pk.load(arrays, backend="jax"), jax.device_put(arrays[0])
        assert {(array.sharding, array.committed) for array in loaded} == {(wanted.sharding, wanted.committed)}
        np.testing.assert_array_equal(loaded, arrays)
