"""One of two JAX processes, each with two devices."""

import jax
import numpy as np
import pytest
from flax import nnx

import paramkit as pk
from paramkit.errors import LayoutError
from tests.sharding import launch, scenarios
from tests.sharding.layouts import pieces_in
from tests.sharding.scenarios import VALUES, assert_holds

MESH = pk.Mesh((2, 2), ("hosts", "devices"))


def rows(values):
    return pk.shard([jax.numpy.asarray(values)], {"0": pk.Layout(MESH, (("hosts", "devices"),))})[0]


def models_are_initialised_saved_and_resharded(rank, folder):
    def lazy(kernel, bias):
        model = pk.lazy(lambda: nnx.Linear(8, 12, rngs=nnx.Rngs(0)), "jax")
        return pk.shard(model, {"kernel": kernel and pk.Layout(MESH, kernel), "bias": bias and pk.Layout(MESH, bias)})

    expected = np.asarray(pk.initialize(lazy(None, None), seed=4).kernel[...])
    model = pk.initialize(lazy(("devices", "hosts"), (None,)), seed=4)
    assert_holds(model.kernel, expected)
    with pytest.raises(LayoutError, match="another process"):
        pk.wrap(model.kernel).numpy()
    pk.save(model, folder / "model")
    assert len(pieces_in(folder / "model")) == 2
    np.testing.assert_array_equal(pk.load(folder / "model")["kernel"], expected)
    for spec in ("hosts",), (None, ("devices", "hosts")), (None,):
        loaded = pk.load(folder / "model", into=lazy(spec, ("hosts",)))
        assert_holds(loaded.kernel, expected)
        np.testing.assert_allclose(jax.numpy.abs(loaded.kernel[...]).sum(), np.abs(expected).sum(), rtol=1e-5)


def devices_may_come_in_any_order(rank, folder):
    mesh = jax.sharding.Mesh(np.array(jax.devices())[[3, 0, 2, 1]], ("x",))
    array = jax.make_array_from_callback(VALUES.shape, jax.NamedSharding(mesh, jax.P("x")), VALUES.__getitem__)
    pk.save({"a": array, "b": rows(-VALUES)}, folder / "orders")
    loaded = pk.load(folder / "orders", into={"a": rows(-VALUES), "b": array})
    assert_holds(loaded["a"], VALUES)
    assert_holds(loaded["b"], -VALUES)


def join(rank, size, port, folder):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, size, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )


if __name__ == "__main__":
    launch.serve(globals() | scenarios.common(rows, jax.numpy.asarray), join)
