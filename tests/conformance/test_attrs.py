"""Attributes on the native parameters of every backend."""

import copy
import math

import numpy as np
import pytest

import paramkit as pk
from paramkit.attrs import (
    DEFAULT,
    ClipByGlobalNorm,
    ClipByNorm,
    ClipByValue,
    DecoupledDecay,
    ErrorClipByValue,
    L1Decay,
    L2Decay,
)
from tests.support import nets

FULL = pk.Attrs(False, 5, L1Decay(1e-7), ClipByGlobalNorm(math.inf, "g"), True, {1: (True, 1.0), "a": [None]})
SAMPLES = [
    FULL,
    pk.Attrs(trainable=False),
    pk.Attrs(lr_scale=1),
    pk.Attrs(lr_scale=2**60 + 1, regularizer=L2Decay(5)),
    pk.Attrs(lr_scale=5.0, regularizer=L2Decay(5.0), clip=ClipByNorm(2)),
    pk.Attrs(regularizer=DecoupledDecay(0), clip=ErrorClipByValue(1, 0), model_average=False),
    pk.Attrs(clip=ClipByValue(math.inf), extra={"wd_mult": 0, "more": math.nan}),
    pk.Attrs(extra={"wd_mult": "anything"}),
]


def annotated(kit):
    """The small network, and a different sample for each of its parameters."""
    model = kit.ready(nets.net(kit))
    names = sorted(pk.training.export_attrs(model))
    wanted = {name: SAMPLES[index % len(SAMPLES)] for index, name in enumerate(names)}
    return pk.training.set_attrs(model, wanted), wanted


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_setting_and_reading_back_is_exact(kit, dtype):
    parameter = pk.Parameter(np.ones(2, dtype), backend=kit.name)
    assert parameter.attrs is DEFAULT
    for attrs in SAMPLES:
        parameter.attrs = attrs
        assert parameter.attrs == attrs
    parameter.attrs = pk.Attrs()
    assert parameter.attrs == DEFAULT


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_attributes_survive_wrapping_again(framework, dtype):
    native = framework.parameter(np.ones(2, dtype))
    assert pk.wrap(native).attrs is DEFAULT
    for attrs in [*SAMPLES, DEFAULT]:
        pk.wrap(native).attrs = attrs
        assert pk.wrap(native).attrs == attrs
    assert pk.wrap(native).attrs is DEFAULT


def test_a_bare_tensor_takes_no_attributes(framework):
    with pytest.raises(pk.errors.UnsupportedError, match="has no attributes"):
        pk.wrap(framework.tensor(np.ones(2, "float32"))).attrs = FULL


def test_a_new_model_has_the_default_attributes_in_every_framework(framework):
    model = framework.ready(nets.net(framework))
    assert all(parameter.attrs is DEFAULT for parameter in pk.parameters(model).values())
    trained = {name for name in nets.weights() if name.endswith(("weight", "bias"))}
    assert pk.training.export_attrs(model).keys() == trained


def test_statistics_never_become_trainable(framework, tmp_path):
    def trainable(model):
        natives = {name: parameter.native for name, parameter in pk.parameters(model).items()}
        is_trainable = {
            "jax": lambda native: type(native).__name__ == "Param",
            "paddle": lambda native: not native.stop_gradient,
            "mxnet": lambda native: native.grad_req != "null",
        }.get(framework.name, lambda native: native.requires_grad)
        return {name for name, native in natives.items() if is_trainable(native)}

    model = framework.ready(nets.net(framework))
    before = trainable(model)
    assert trainable(pk.training.set_attrs(model, {"**": {"trainable": True}})) == before
    pk.save({name: pk.Parameter(array) for name, array in nets.weights().items()}, tmp_path / "all.safetensors")
    assert trainable(pk.load(tmp_path / "all.safetensors", into=model, convention="torch", attrs=True)) == before
    assert trainable(copy.deepcopy(model)) == before
    with pytest.raises(pk.errors.OptionError, match=r"no parameter matches 'bn\.running_mean'"):
        pk.training.set_attrs(model, {"bn.running_mean": {"trainable": True}})


@pytest.mark.parametrize("fill", [pk.initialize, lambda model: pk.load(nets.weights(), into=model, convention="torch")])
def test_attributes_survive_lazy_filling(framework, fill):
    wanted = annotated(framework)[1]
    model = pk.training.set_attrs(pk.lazy(lambda: nets.net(framework), framework.name), wanted)
    assert pk.training.export_attrs(fill(model)) == wanted


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_attributes_survive_filling_a_parameter_of_unknown_size(kit, dtype):
    parameter = pk.Parameter(pk.initializer("ones", (None, 2), dtype), backend=kit.name, attrs=FULL)
    assert parameter.init_data(np.ones((3, 2), dtype)).attrs == FULL


def test_attributes_survive_copying_the_model(framework):
    model, wanted = annotated(framework)
    second = copy.deepcopy(copy.deepcopy(model))
    assert pk.training.export_attrs(second) == wanted
    pk.training.set_attrs(second, {"**": pk.Attrs()})
    assert pk.training.export_attrs(model) == wanted
    assert set(pk.training.export_attrs(copy.deepcopy(second)).values()) == {DEFAULT}


_REBUILT = "deepcopy builds a new parameter from the values, and paramkit has no layer to leave the attributes with"


@pytest.mark.gap("torch", _REBUILT)
@pytest.mark.gap("mindspore", _REBUILT)
@pytest.mark.gap("paddle", _REBUILT)
@pytest.mark.gap("jax", "deepcopy of a lone nnx.Param gives a bare array; nnx.clone is the way to copy one")
def test_attributes_survive_copying_a_lone_parameter(framework):
    native = framework.parameter(np.ones(2, "float32"))
    pk.wrap(native).attrs = FULL
    assert pk.wrap(copy.deepcopy(native)).attrs == FULL


def test_parameters_of_every_backend_are_restored(kit, tmp_path):
    def tree(samples):
        return [pk.Parameter(np.ones(2, "float32"), backend=kit.name, attrs=attrs) for attrs in samples]

    pk.save(tree([*SAMPLES, DEFAULT]), tmp_path / "tree.safetensors")
    target = pk.load(tmp_path / "tree.safetensors", into=tree([DEFAULT, *SAMPLES]), attrs=True)
    assert [parameter.attrs for parameter in target] == [*SAMPLES, DEFAULT]


def test_load_restores_attributes_across_frameworks_only_when_asked(framework, other, tmp_path):
    source, wanted = annotated(other)
    pk.save(source, tmp_path / "model.safetensors")
    model = pk.lazy(lambda: nets.net(framework), framework.name)
    assert "attributes differ, kept" in str(pk.plan(tmp_path / "model.safetensors", into=model))
    pk.load(tmp_path / "model.safetensors", into=model)
    assert set(pk.training.export_attrs(model).values()) == {DEFAULT}
    pk.load(tmp_path / "model.safetensors", into=model, attrs=True)
    assert pk.training.export_attrs(model) == wanted
    assert "attributes differ" not in str(pk.plan(tmp_path / "model.safetensors", into=model))


def test_a_refused_load_changes_no_attributes(framework):
    model = framework.ready(framework.module(conv=framework.conv(3, 3, (3, 3))))
    with pytest.raises(pk.errors.LoadError):
        pk.load(annotated(framework)[0], into=model, attrs=True)
    assert set(pk.training.export_attrs(model).values()) == {DEFAULT}


def test_exported_attributes_apply_under_a_prefix(framework, other, tmp_path):
    source, wanted = annotated(other)
    pk.training.export_attrs(source, tmp_path / "attrs.json")
    body = framework.module(bn=framework.batch_norm(3), mlp=framework.sequential(framework.linear(4, 4)))
    model = pk.training.set_attrs(framework.module(body=body, head=framework.linear(4, 2)), {"**": FULL})
    report = pk.training.apply_attrs(model, tmp_path / "attrs.json", prefix="body.")
    assert set(report.applied) == {"bn.weight", "bn.bias", "mlp.0.weight", "mlp.0.bias"}
    assert set(report.skipped) == wanted.keys() - set(report.applied)
    expected = {f"body.{name}": wanted[name] for name in report.applied} | {"head.weight": FULL, "head.bias": FULL}
    assert pk.training.export_attrs(model) == expected
