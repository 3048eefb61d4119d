"""A planted fault is found at its own layer, in any two frameworks and through a file."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.porting import Trace, compare, trace
from tests.porting.layers import maker
from tests.porting.layers.reference import CASES

IMAGES = np.random.default_rng(0).normal(size=(2, 4, 4, 4)).astype("float32")
# All of these keep the size of a 4 x 4 image at 2 x 2, with a stride of 2.
PADDED = {
    "torch": lambda kit, wrong: kit.nn.Conv2d(4, 4, 3, 2, 1, padding_mode="reflect" if wrong else "zeros"),
    "jax": lambda kit, wrong: kit.nnx.Conv(4, 4, (3, 3), 2, padding="SAME" if wrong else 1, rngs=kit.nnx.Rngs(0)),
    "mindspore": lambda kit, wrong: kit.nn.Conv2d(4, 4, 3, 2, *["same", 0] if wrong else ["pad", 1], has_bias=True),
    "paddle": lambda kit, wrong: kit.nn.Conv2D(4, 4, 3, 2, "SAME" if wrong else 1),
    "mxnet": lambda kit, wrong: kit.nn.Conv2D(4, 3, 2, 2 if wrong else 1, 2 if wrong else 1, in_channels=4),
}


def network(kit, fault=None):
    """Every axis has the same size until the last convolution, so shapes do not show the order of channels."""
    norm = maker(kit.convention).build(CASES["batch_norm"]) if fault == "epsilon" else kit.batch_norm(4)
    model = kit.sequential(
        kit.conv(4, 4, (1, 1)), norm, PADDED[kit.name](kit, fault == "padding"), kit.conv(4, 3, (1, 1))
    )
    rules = {"**.running_var": pk.init.Uniform(0.1, 1), "**.bias": "normal"}
    model = pk.initialize(kit.ready(model), rules=rules, force=True)
    if fault == "flip":
        (weight,) = [p for p in pk.parameters(model).values() if p.shape in [(4, 4, 1, 1), (1, 1, 4, 4)]]
        weight.set_data(weight.numpy().reshape(4, 4).T.reshape(weight.shape))
    kit.call(model, IMAGES)  # which also leaves it in inference mode
    return model


def traced(kit, fault=None):
    return trace(network(kit, fault), np.moveaxis(IMAGES, 1, -1) if kit.name == "jax" else IMAGES)


@pytest.mark.parametrize(("fault", "layer"), [(None, None), ("flip", "0"), ("epsilon", "1"), ("padding", "2")])
def test_a_planted_fault_is_found_at_its_layer(framework, other, fault, layer, tmp_path):
    traced(other).save(tmp_path / "trace")
    comparison = compare(tmp_path / "trace", traced(framework, fault))
    assert [found.layer for found in comparison.layers] == ["(input)", "0", "1", "2", "3", "(model)"]
    assert (comparison.first and comparison.first.layer) == layer
    assert comparison.ok == (fault is None)
    assert (f"first differ at {layer}, by" if fault else "all 6 outputs agree") in str(comparison)


def test_live_models_run_on_given_inputs_or_a_traces(framework):
    reference, port = network(framework), network(framework, "epsilon")
    assert compare(reference, port, IMAGES).first.layer == "1"
    kept = trace(reference, IMAGES)
    assert compare(kept, port).first.layer == "1"
    assert compare(kept, port, IMAGES + 1).first.layer == "(input)"
    assert compare(kept, port, atol=1).ok
    assert len(kept.outputs) == 5  # nothing goes on recording


def test_nothing_stays_behind_when_the_model_raises(framework):
    model = network(framework)
    with pytest.raises(Exception, match=r"."):
        trace(model, IMAGES[:, :3, :, :3])
    assert len(trace(model, IMAGES).outputs) == 5


@pytest.mark.needs("jax")
def test_linen_and_equinox_are_traced_too():
    import equinox as eqx
    import jax
    from flax import linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(4, name="2")(nn.LayerNorm(1e-2, name="1")(nn.Dense(4, name="0")(x)))

    key, x = jax.random.key(0), IMAGES[0, 0, :1]
    reference = eqx.nn.Sequential([eqx.nn.Linear(4, 4, key=key), eqx.nn.LayerNorm(4), eqx.nn.Linear(4, 4, key=key)])
    port = pk.load(reference, into=pk.porting.linen(Net(), x))
    comparison = compare(trace(reference, x[0]), port, x)
    assert (comparison.first.layer, len(comparison.layers)) == ("1", 5)


def test_names_counts_and_special_values():
    one, nan, inf = np.ones(2), np.array([1, np.nan]), np.array([1, -np.inf])
    a = Trace([], [("act", one), ("mask", inf), ("act", one), ("body.fc", one), ("head", one), ("", one)])
    b = Trace([], [("mask", inf), ("act", one * 2), ("fc", nan), ("head", np.ones(3)), ("", one)])
    comparison = compare(a, b, rename={"body.**": "**"})
    assert (comparison.first.layer, comparison.unpaired) == ("fc", ["act"])
    assert "not finite" in str(comparison)
    assert "in shape: (2,) in the reference, (3,) in the port" in str(compare(a, b, ignore="body.*"))
    with pytest.raises(ValueError, match="matches no layer"):
        compare(a, b, ignore="absent")


def test_what_is_no_model_or_trace_is_refused(tmp_path):
    pk.save({"w": np.ones(2)}, tmp_path / "w")
    with pytest.raises(ValueError, match="holds no trace"):
        compare(tmp_path / "w", Trace([], []))
    with pytest.raises(TypeError, match="a model that can be called"):
        trace({"w": np.ones(2)})
