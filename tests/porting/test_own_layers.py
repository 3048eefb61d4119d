"""Layers that users register, and Linen's variables."""

import subprocess
import sys

import numpy as np
import pytest

import paramkit as pk
from tests.porting.layers import maker
from tests.porting.layers.canonical import Canonical
from tests.porting.layers.reference import CASES

CUBE = np.arange(8, dtype="float32").reshape(2, 2, 2)


def own_class(kit):
    return type("Own", (type(kit.module()),), {})


def instance(kit, cls, **arrays):
    model = kit.module(**{name: kit.parameter(array) for name, array in arrays.items()})
    object.__setattr__(model, "__class__", cls)
    return model


def test_a_registered_layer_pairs_with_a_known_one(framework):
    cls, case = own_class(framework), CASES["attention-square"]
    weights = case.weights()
    shapes = {"qkv": (4, 12), "qkv_b": (12,), "o": (4, 4), "o_b": (4,)}
    model = instance(framework, cls, **{name: np.zeros(shape, "float32") for name, shape in shapes.items()})
    assert not pk.plan(weights, model).ok
    leaves = {"qkv": "in_proj_weight", "qkv_b": "in_proj_bias", "o": "out_proj.weight", "o_b": "out_proj.bias"}
    pk.porting.register_layer(cls, "attention", leaves, axes={"qkv": (1, 0)})
    pk.load(weights, into=model, convention="torch")
    np.testing.assert_array_equal(framework.values(model.qkv), weights["in_proj_weight"].T)
    flipped = framework.convention in ("nnx", "paddle")
    np.testing.assert_array_equal(
        framework.values(model.o), weights["out_proj.weight"].T if flipped else weights["out_proj.weight"]
    )
    layer = pk.load(model, into=maker(framework.convention).build(case))
    np.testing.assert_allclose(
        maker(framework.convention).run(case, layer, *case.arguments()), case.expected(weights), atol=2e-5
    )


def test_a_registered_norm_has_initial_values_and_settings(framework):
    cls = own_class(framework)
    pk.porting.register_layer(cls, "rms_norm", {"g": "weight"}, settings={"epsilon": "tiny"})
    a, b = (instance(framework, cls, g=np.zeros(3, "float32")) for _ in range(2))
    a.tiny, b.tiny = 1e-6, 1e-5
    np.testing.assert_array_equal(framework.values(pk.initialize(a, force=True).g), 1)
    assert "epsilon is 1e-06 in the source and 1e-05 in the target" in str(pk.plan(a, b))


def test_a_kind_of_ones_own_travels_in_a_file(framework, tmp_path):
    ours, theirs = own_class(framework), own_class(framework)
    pk.porting.register_layer(ours, "experts", {"w": "weight"}, axes={"w": (1, 2, 0)})
    pk.porting.register_layer(theirs, "experts", {"table": "weight"})
    source = pk.load({"weight": CUBE}, into=instance(framework, ours, w=CUBE * 0), convention="torch")
    pk.save(source, tmp_path / "w")
    target = pk.load(tmp_path / "w", into=instance(framework, theirs, table=CUBE * 0))
    np.testing.assert_array_equal(framework.values(target.table), CUBE)
    code = f"import paramkit as pk; print(pk.load({str(tmp_path / 'w')!r})['w'].tolist())"
    assert eval(subprocess.check_output([sys.executable, "-c", code])) == CUBE.transpose(1, 2, 0).tolist()


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["linaer"], {}, "unknown kind"),
        (["linear", {"w": "kernel"}], {}, "has no leaf 'kernel'; it has weight, bias"),
        (["linear", {"a": "weight", "b": "weight"}], {}, "several stored names"),
        (["linear", {"w": "weight"}], {"axes": {"w": (1, 1)}}, "each of 0, 1"),
        (["linear", {"w": "weight"}], {"axes": {"v": (1, 0)}}, "no stored name"),
    ],
)
def test_a_mistaken_registration_is_refused(arguments, options, words):
    with pytest.raises(ValueError, match=words):
        pk.porting.register_layer(type("Own", (), {}), *arguments, **options)


@pytest.mark.needs("jax")
def test_linen_variables_that_exist_and_linen_files(tmp_path):
    import flax
    import jax

    case = CASES["batch_norm"]
    module, x = flax.linen.BatchNorm(use_running_average=True, epsilon=1e-3), np.zeros((1, 4))
    variables = flax.core.freeze(module.init(jax.random.key(0), x))
    model = pk.load(case.weights(), into=pk.porting.linen(module, x, variables=variables))
    assert type(model.variables) is dict
    np.testing.assert_array_equal(model.variables["batch_stats"]["var"], case.weights()["running_var"])
    (tmp_path / "w.msgpack").write_bytes(flax.serialization.to_bytes(model.variables))
    np.testing.assert_equal(pk.load(tmp_path / "w.msgpack", into=Canonical(case)).arrays, case.weights())


@pytest.mark.needs("jax")
@pytest.mark.parametrize("axis", [0, 1])
def test_linen_scans_over_the_first_axis_or_is_refused(axis):
    from flax import linen as nn

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return nn.Conv(2, (2,), padding=[(0, 1)], name="conv")(x), None

    module = nn.scan(Block, variable_axes={"params": axis}, split_rngs={"params": True}, length=3)()
    case, x = CASES["conv1d-square"], np.zeros((1, 4, 2), "float32")
    if axis:
        with pytest.raises(TypeError, match="scan over axis 0"):
            pk.porting.linen(module, x, None)
        return
    layers = [{"conv": case.weights(seed)} for seed in range(3)]
    model = pk.load(pk.porting.stack(layers, "*"), into=pk.porting.linen(module, x, None))
    np.testing.assert_array_equal(model.variables["params"]["conv"]["kernel"][2], case.weights(2)["weight"].T)


@pytest.mark.needs("jax")
@pytest.mark.parametrize("convention", ["nnx", "linen"])
def test_a_linear_layer_over_several_axes(convention):
    from flax import linen, nnx

    case = CASES["linear"]
    x = case.arguments()[0].reshape(2, 2, 2)
    layer = pk.porting.linen(linen.DenseGeneral((3, 2), (-2, -1)), x)
    if convention == "nnx":
        layer = nnx.LinearGeneral((2, 2), (3, 2), axis=(-2, -1), rngs=nnx.Rngs(0))
    found = pk.load(case.weights(), into=layer)(x).reshape(2, 6)
    np.testing.assert_allclose(found, case.expected(case.weights()), atol=1e-5)
