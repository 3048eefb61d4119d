"""Every common layer computes the same in every framework, whichever way its weights arrive."""

import itertools

import numpy as np
import pytest

import paramkit as pk
from tests.porting.layers import BACKENDS, gap, maker
from tests.porting.layers.canonical import Canonical
from tests.porting.layers.reference import CASES


def _layers():
    for convention, name in itertools.product(BACKENDS, CASES):
        gaps = [pytest.mark.xfail(reason=why)] if (why := gap(convention, name)) else []
        marks = [pytest.mark.needs(BACKENDS[convention]), *gaps]
        yield pytest.param(convention, name, marks=marks)


def _pairs():
    for pair in itertools.permutations([name for name in BACKENDS if name != "mxnet"], 2):
        yield pytest.param(*pair, marks=pytest.mark.needs(*[BACKENDS[name] for name in pair]))


def assert_computes(convention, case, layer, weights):
    found = maker(convention).run(case, layer, *case.arguments())
    np.testing.assert_allclose(found, case.expected(weights), atol=2e-5, rtol=1e-5, err_msg=str(case))


@pytest.mark.parametrize(("convention", "name"), list(_layers()))
def test_a_layer_takes_and_gives_canonical_weights(convention, name, tmp_path):
    case, weights = CASES[name], CASES[name].weights()
    layer = pk.load(weights, into=maker(convention).build(case), convention="torch")
    assert_computes(convention, case, layer, weights)

    pk.save(layer, tmp_path / "w")
    back = pk.load(tmp_path / "w", into=Canonical(case)).arrays
    np.testing.assert_allclose(case.expected(back), case.expected(weights), atol=1e-5)

    # The framework's own files record no roles, and so cannot show transpose_kernel or Equinox's groups.
    if case.kind != "conv_transpose" or BACKENDS[convention] != "jax" or not (case.variant or case.groups > 1):
        bare = {name: source.labelled(convention) for name, source in pk.open(tmp_path / "w").items()}
        back = pk.load(bare, into=Canonical(case)).arrays
        np.testing.assert_allclose(case.expected(back), case.expected(weights), atol=1e-5)


@pytest.mark.parametrize(("convention", "name"), [p for p in _layers() if not gap(*p.values)])
def test_initial_values_give_the_same_function(convention, name):
    case = CASES[name]
    floats = ["weight", "bias", "running_*"] if case.kind == "batch_norm" else ["**"]
    for rules in None, dict.fromkeys(floats, pk.init.Uniform(0.1, 0.6)):
        weights = pk.initialize(Canonical(case), seed=3, rules=rules, force=True).arrays
        if case.kind == "gru" and convention == "nnx":
            for bias in (value for name, value in weights.items() if name.startswith("bias_hh")):
                bias[2 * case.outputs :] = 0
        layer = pk.initialize(maker(convention).build(case), seed=3, rules=rules, force=True)
        assert_computes(convention, case, layer, weights)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each convention's layer for a case, saved once, and one more to load into."""
    folder, built = tmp_path_factory.mktemp("layers"), {}

    def get(convention, name):
        if (convention, name) not in built:
            case, path = CASES[name], folder / f"{convention}-{name}"
            layer = pk.load(case.weights(), into=maker(convention).build(case), convention="torch")
            pk.save(layer, path)
            built[convention, name] = path, layer
        return built[convention, name]

    return get


@pytest.mark.parametrize(("source", "target"), list(_pairs()))
def test_every_layer_moves_between_two_frameworks(source, target, saved):
    for name, case in CASES.items():
        if not gap(source, name) and not gap(target, name):
            blank = pk.initialize(saved(target, name)[1], force=True)
            plan = pk.plan(saved(source, name)[0], blank)
            assert "caution" not in str(plan)
            assert_computes(target, case, plan.apply(), case.weights())
