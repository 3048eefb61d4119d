"""Attributes take effect, and give the weights of one NumPy formula in every framework."""

import math

import numpy as np
import pytest

import paramkit as pk
from paramkit.attrs import ClipByGlobalNorm, ClipByNorm, ClipByValue, DecoupledDecay, ErrorClipByValue, L2Decay
from tests.support import nets
from tests.training import formula, loops
from tests.training.formula import RULES


def five_steps(kit, rules=RULES, **options):
    model = formula.model(kit, rules)
    _, step = loops.start(kit, model, **options)
    for _ in range(5):
        step()
    assert pk.training.export_attrs(model) == rules
    return formula.values(kit, model)


def test_every_rule_of_the_example_matters():
    expected = formula.trained([0.1] * 5)
    for name, attrs in RULES.items():
        for field in ("trainable", "lr_scale", "regularizer", "clip") if attrs.trainable else ("trainable",):
            plain = attrs.replace(**{field: getattr(pk.Attrs(), field)})
            if plain != attrs and name != "4.bias":  # whose clip and decay are meant to do nothing
                assert abs(formula.trained([0.1] * 5, RULES | {name: plain})[name] - expected[name]).max() > 1e-4


@pytest.mark.parametrize(("method", "rate"), [("sgd", 0.1), ("momentum", 0.02), ("adam", 0.01)])
def test_five_steps_match_the_formula(framework, method, rate):
    expected = formula.trained([rate] * 5, method=getattr(formula, method))
    formula.assert_close(five_steps(framework, method=method, rate=rate), expected)


def test_schedules_reach_scaled_rates_and_decoupled_decay(framework):
    formula.assert_close(five_steps(framework, rate=loops.HALVING), formula.trained(loops.HALVING))


def test_a_regularizer_replaces_the_optimizers_decay_and_wd_mult_scales_it(framework):
    rules = RULES | {"3.bias": pk.Attrs(extra={"wd_mult": 0.5})}
    expected = formula.trained([0.1] * 5, rules, own_decay=L2Decay(0.25))
    formula.assert_close(five_steps(framework, rules, decay=0.25), expected)


@pytest.mark.gap("mindspore", "AdamWeightDecay has no bias correction")
@pytest.mark.gap("mxnet", "it has no AdamW")
def test_adamw_keeps_its_own_decay_decoupled(framework):
    expected = formula.trained([0.01] * 5, method=formula.adam, own_decay=DecoupledDecay(0.25))
    formula.assert_close(five_steps(framework, method="adamw", rate=0.01, decay=0.25), expected)


def test_infinite_limits_and_a_zero_rate(framework):
    rules = RULES | {
        "0.weight": pk.Attrs(clip=ClipByNorm(math.inf)),
        "0.bias": pk.Attrs(clip=ClipByGlobalNorm(math.inf, "free")),
        "2.bias": pk.Attrs(clip=ClipByValue(math.inf, 0)),
        "3.bias": pk.Attrs(lr_scale=0, regularizer=DecoupledDecay(1), clip=ErrorClipByValue(math.inf)),
    }
    formula.assert_close(five_steps(framework, rules), formula.trained([0.1] * 5, rules))


def test_attributes_that_change_later_stop_the_optimizer(framework, tmp_path):
    pk.save(formula.model(framework, {"5.weight": {"lr_scale": 2}}), tmp_path / "other.safetensors")
    model = formula.model(framework)
    _, step = loops.start(framework, model)
    step()
    pk.training.set_attrs(model, {"**": {"extra": {"note": 1}, "model_average": False}})
    step()
    formula.assert_close(formula.values(framework, model), formula.trained([0.1] * 2))
    pk.load(tmp_path / "other.safetensors", into=model, attrs=True)
    with pytest.raises(pk.errors.OptionError, match=r"0\.bias.*changed after the optimiser was built"):
        step()
    formula.assert_close(formula.values(framework, model), formula.weights())


def test_a_plain_optimizer_still_runs_after_attributes_are_set(framework):
    model = framework.ready(framework.linear(3, 2))
    step, before = framework.trainer(model), pk.parameters(model)["bias"].numpy()
    step(formula.INPUTS)
    pk.training.set_attrs(model, {"**": {"clip": ClipByNorm(1e6), "extra": {"notes": [1, {}]}}})
    step(formula.INPUTS)
    np.testing.assert_allclose(pk.parameters(model)["bias"].numpy(), before - 0.8, atol=1e-6)


def test_what_cannot_be_trained_is_refused(framework):
    model = formula.model(framework)
    with pytest.raises(pk.errors.UnsupportedError, match="followed by its options"):
        pk.training.optimizer(model, "no such optimiser")
    with pytest.raises(pk.errors.OptionError, match="no bare array matches"):
        loops.start(framework, model, attrs={"**": pk.Attrs()})
    pk.training.set_attrs(model, {"0.bias": {"clip": ClipByGlobalNorm(7, "head")}})
    with pytest.raises(pk.errors.OptionError, match=r"'head' has clip_norm 7 at .*0\.bias and 0\.1 at"):
        loops.start(framework, model)
    pk.training.set_attrs(model, {"0.bias": pk.Attrs(extra={"wd_mult": "half"})})
    with pytest.raises(pk.errors.UnsupportedError, match=r"0\.bias: extra\['wd_mult'\] must be an int or a float"):
        loops.start(framework, model)
    pk.training.set_attrs(model, {"**": {"trainable": False}})
    with pytest.raises(pk.errors.OptionError, match="no parameter is trainable"):
        loops.start(framework, model)


@pytest.mark.parametrize("decay", [0.75, None])
def test_the_average_covers_what_model_average_selects(framework, decay, tmp_path):
    model = formula.model(framework)
    pk.training.set_attrs(model, {"0.*": {"model_average": False}, "1.bias": {"model_average": True}})
    average = pk.training.Average(model, decay)
    assert len(average.names) == 9
    _, step = loops.start(framework, model)
    expected = formula.weights()
    for count in (1, 2, 3):
        step()
        average.update(model)
        share, now = 1 / count if decay is None else 1 - decay, formula.trained([0.1] * count)
        expected = {name: now[name] if name[0] == "0" else w + (now[name] - w) * share for name, w in expected.items()}
    formula.assert_close(formula.values(framework, model), now)

    pk.save({"model": model, "average": average}, tmp_path / "state.safetensors")
    resumed = pk.training.Average(model, decay)
    pk.load(tmp_path / "state.safetensors", into={"model": model, "average": resumed})
    assert resumed.count == 3
    pk.save(resumed.weights(model), tmp_path / "average.safetensors")
    from_file = pk.load(tmp_path / "average.safetensors", into=formula.model(framework))
    formula.assert_close(formula.values(framework, from_file), expected)
    formula.assert_close(formula.values(framework, pk.load(average.weights(model), into=model)), expected)


def test_the_average_leaves_out_statistics(framework):
    names = pk.training.Average(framework.ready(nets.net(framework))).names
    assert len([name for name in names if name.startswith("bn.")]) == 2


def test_the_average_of_half_precision_is_single_precision(kit):
    tree = {"w": pk.Parameter(np.ones(2, "float16"), backend=kit.name), "steps": pk.Parameter(1, backend=kit.name)}
    average = pk.training.Average(tree, 0.9999)
    tree["w"].set_data(np.full(2, 2, "float16"))
    average.update(tree)
    assert average.names == ["w"]
    np.testing.assert_allclose(np.asarray(average.weights(tree)["w"]), 1.0001, atol=1e-6)
