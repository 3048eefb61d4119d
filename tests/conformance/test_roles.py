"""Weights find their place by name and role, in every framework and between any two."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import paramkit as pk
from tests.support.nets import assert_computes, net, snapshot, weights

SQUARE = np.arange(9, dtype="float32").reshape(3, 3)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_a_torch_file_loads_with_no_option(framework, tmp_path, metadata):
    save_file(weights(), tmp_path / "w", metadata)
    plan = pk.plan(tmp_path / "w", framework.ready(net(framework)))
    assert ("assumed" in str(plan)) == (metadata is None)
    assert "num_batches_tracked" in str(plan)
    assert_computes(framework, plan.apply(), weights())


@pytest.mark.parametrize("through", ["model", "parameters", "file", "sources"])
def test_any_framework_loads_from_any_other(framework, other, through, tmp_path):
    source = pk.load(weights(), into=other.ready(net(other)))
    if through == "parameters":
        source = pk.parameters(source)
    elif through != "model":
        pk.save(source, tmp_path / "w")
        source = tmp_path / "w" if through == "file" else dict(pk.open(tmp_path / "w"))
    assert_computes(framework, pk.load(source, into=framework.ready(net(framework))), weights())


def test_unlabelled_arrays_in_the_targets_own_convention(framework):
    own = {name: p.numpy() for name, p in pk.parameters(pk.load(weights(), into=net(framework))).items()}
    assert_computes(framework, pk.load(own, into=framework.ready(net(framework))), weights())


def test_old_spellings_find_a_norms_scale(framework):
    old = {name.replace("1.weight", "1.gamma").replace("1.bias", "1.beta"): w for name, w in weights().items()}
    assert_computes(framework, pk.load(old, into=net(framework)), weights())


def test_a_missing_prefix_is_suggested_and_never_guessed(framework):
    model = framework.ready(net(framework))
    before, source = snapshot(model), {f"module.{name}": w for name, w in weights().items()}
    with pytest.raises(ValueError, match=r'rename=\{"module\.\*\*": "\*\*"\}'):
        pk.load(source, into=model, convention="torch")
    assert snapshot(model) == before
    assert_computes(framework, pk.load(source, into=model, rename={"module.**": "**"}), weights())


def test_a_likely_transposition_is_suggested_and_never_guessed(framework):
    source = weights() | {"mlp.2.weight": weights()["mlp.2.weight"].T}
    plan = pk.plan(source, net(framework), convention="torch")
    (problem,) = plan.problems
    suggestion = eval(problem.partition("roles=")[2])
    assert "transposed" in problem
    assert_computes(framework, pk.load(source, into=net(framework), roles=suggestion), weights())


def test_a_square_matrix_of_no_role_needs_one_between_orientations(framework):
    model = framework.module(custom=framework.parameter(SQUARE * 0))
    foreign = "torch" if framework.convention in ("paddle", "nnx") else "paddle"
    with pytest.raises(ValueError, match="roles="):
        pk.load({"custom": SQUARE}, into=model, convention=foreign)
    for role, wanted in ("as_is", SQUARE), ("linear", SQUARE.T):
        pk.load({"custom": SQUARE}, into=model, convention=foreign, roles={"custom": role})
        np.testing.assert_array_equal(framework.values(model.custom), wanted)


@pytest.mark.needs("paddle")
def test_a_source_that_fits_two_conventions_needs_one_named():
    import paddle

    source, layer = {"weight": SQUARE, "bias": SQUARE[0]}, paddle.nn.Linear(3, 3)
    with pytest.raises(ValueError, match="convention="):
        pk.load(source, into=layer)
    np.testing.assert_array_equal(pk.load(source, into=layer, convention="torch").weight.numpy(), SQUARE.T)
    np.testing.assert_array_equal(pk.load(source, into=layer, convention="paddle").weight.numpy(), SQUARE)


def test_a_third_convention_is_never_assumed(framework):
    flax = {"kernel": SQUARE, "bias": SQUARE[0]}
    assert pk.plan(flax, framework.linear(3, 3)).ok == (framework.name == "jax")
    layer = pk.load(flax, into=framework.linear(3, 3), convention="linen")
    np.testing.assert_array_equal(framework.call(layer, np.eye(3, dtype="float32")), SQUARE + SQUARE[0])


def test_bare_arrays_take_values_as_stored(framework):
    layer = framework.ready(framework.linear(3, 3))
    stored = {name: p.numpy() for name, p in pk.parameters(layer).items()}
    for name, value in pk.load(layer, into={name: np.zeros_like(w) for name, w in stored.items()}).items():
        np.testing.assert_array_equal(value, stored[name])


def test_a_rename_of_the_leaf_cannot_decide_the_convention(framework):
    old, new = ("weight", "kernel") if framework.name == "jax" else ("kernel", "weight")
    assert not pk.plan({old: SQUARE, "bias": SQUARE[0]}, framework.linear(3, 3), rename={old: new}).ok


def test_restructuring_keeps_attributes(framework):
    def layers(**widths):
        return framework.ready(framework.module(**{name: framework.linear(2, n) for name, n in widths.items()}))

    source = pk.training.set_attrs(layers(q=2, k=2, o=2), {"**": {"lr_scale": 3.0}})
    model = pk.load(pk.porting.fuse(source, ["q.*", "k.*"], "qk.*"), into=layers(qk=4, o=2), attrs=True)
    assert {p.attrs.lr_scale for p in pk.parameters(model).values()} == {3}
