"""Each framework's own loader, with default settings, takes a file that was written from another convention."""

import warnings

import numpy as np
import pytest

import paramkit as pk
from tests.support import nets
from tests.support.loaders import SUFFIXES, load_natively, save_natively

ROLES = {"embed.*": "embedding", "conv.weight": "conv"}


def filled(kit, w):
    return pk.load(w, into=kit.ready(nets.net(kit)), convention="torch")


def assert_loads(kit, path, w):
    model = kit.ready(nets.net(kit))
    load_natively(kit, model, path)
    nets.assert_computes(kit, model, w)


def test_from_a_live_model(framework, other, tmp_path):
    w, path = nets.weights(), tmp_path / f"net{SUFFIXES[framework.name]}"
    pk.save(filled(other, w), path, convention=framework.convention)
    assert_loads(framework, path, w)


@pytest.mark.parametrize("convention", ["torch", "nnx", "linen", "equinox", "mindspore", "paddle", "mxnet"])
def test_from_a_paramkit_file_in_any_convention(framework, convention, tmp_path):
    w, path = nets.weights(), tmp_path / f"net{SUFFIXES[framework.name]}"
    pk.save(w, tmp_path / "net.safetensors", source_convention="torch", convention=convention, roles=ROLES)
    with pk.open(tmp_path / "net.safetensors") as checkpoint:
        assert checkpoint.convention == convention
        pk.save(checkpoint, path, convention=framework.convention)
    assert_loads(framework, path, w)


def test_from_a_framework_s_own_file(framework, other, tmp_path):
    w, theirs, path = nets.weights(), tmp_path / f"a{SUFFIXES[other.name]}", tmp_path / f"b{SUFFIXES[framework.name]}"
    save_natively(other, filled(other, w), theirs)
    with pk.open(theirs) as checkpoint:
        pk.save(checkpoint, path, convention=framework.convention, roles={"embed.*": "embedding", "conv.*": "conv"})
    assert_loads(framework, path, w)


@pytest.mark.parametrize("suffix", SUFFIXES.values())
def test_a_model_comes_back_from_every_format(framework, suffix, tmp_path):
    w, path = nets.weights(), tmp_path / f"net{suffix}"
    model = filled(framework, w)
    pk.save(model, path)
    nets.assert_computes(framework, pk.load(path, into=framework.ready(nets.net(framework))), w)
    assert pk.diff(model, path).equal
    assert pk.diff(path, model).equal


def test_tied_weights(framework, other, tmp_path):
    model = other.ready(other.module(a=other.linear(3, 2), b=other.linear(3, 2)))
    model.b = model.a
    path = tmp_path / f"tied{SUFFIXES[framework.name]}"
    pk.save(model, path)
    loaded = framework.ready(framework.module(a=framework.linear(3, 2), b=framework.linear(3, 2)))
    load_natively(framework, loaded, path)
    x = np.arange(3, dtype="float32")[None]
    for layer in loaded.a, loaded.b:
        np.testing.assert_allclose(framework.call(layer, x), other.call(model.a, x), atol=1e-5)


def test_only_attributes_that_were_set_give_a_warning(framework, tmp_path):
    model, path = filled(framework, nets.weights()), tmp_path / f"net{SUFFIXES[framework.name]}"
    with warnings.catch_warnings(action="error", category=UserWarning):
        pk.save(model, path)
    pk.parameters(model)["conv.bias"].attrs = pk.Attrs(trainable=False)
    with pytest.warns(UserWarning, match="attributes of conv.bias"):
        pk.save(model, path)


def test_diff_finds_one_flipped_square_weight(framework, other):
    w = nets.weights()
    flipped = w | {"mlp.0.weight": w["mlp.0.weight"].T.copy()}
    (change,) = pk.diff(filled(framework, w), filled(other, flipped)).differences
    assert change.name.startswith("mlp.")
    assert change.max_abs == pytest.approx(np.abs(w["mlp.0.weight"] - flipped["mlp.0.weight"]).max())
