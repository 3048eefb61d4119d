import math

import pytest

import paramkit as pk
from paramkit.attrs import ClipByNorm, ClipByValue, DecoupledDecay, L1Decay, L2Decay
from tests.support import kits
from tests.training import formula, loops

pytestmark = pytest.mark.needs("paddle")


@pytest.fixture
def pd():
    return kits.get("paddle")


def test_native_fields_are_read(pd):
    import paddle

    decay = paddle.regularizer.L1Decay(1e-7)
    given = paddle.ParamAttr(None, None, 3, decay, trainable=False, do_model_average=False, need_clip=False)
    found = pk.wrap(pd.linear(2, 2, given).weight).attrs
    assert found == pk.Attrs(False, 3.0, L1Decay(1e-7), ClipByValue(math.inf), False)


def test_native_fields_are_written_and_later_changes_win(pd):
    import paddle

    native = pd.linear(2, 2).weight
    pk.wrap(native).attrs = attrs = pk.Attrs(False, 5, L2Decay(2), ClipByNorm(1), True, {"a": 1})
    assert (native.trainable, native.optimize_attr, native.do_model_average) == (False, {"learning_rate": 5}, True)
    assert (type(native.regularizer), native.regularizer._coeff) == (paddle.regularizer.L2Decay, 2)
    native.trainable, native.regularizer, native.do_model_average = True, None, False
    assert pk.wrap(native).attrs == attrs.replace(trainable=True, regularizer=None, model_average=False)
    pk.wrap(native).attrs = pk.Attrs(clip=ClipByValue(math.inf))
    assert not native.need_clip
    native.optimize_attr["learning_rate"] = -1
    with pytest.raises(pk.errors.OptionError, match="w: lr_scale must be a finite number >= 0"):
        pk.training.export_attrs({"w": native})


@pytest.mark.parametrize("method", ["sgd", "momentum"])
def test_the_optimizers_own_clip_and_decay_are_for_parameters_that_have_none(pd, method):
    import paddle

    rules = formula.RULES | {"4.bias": pk.Attrs(clip=ClipByValue(math.inf))}
    model = formula.model(pd, rules)
    own = {"decay": paddle.regularizer.L1Decay(0.1), "grad_clip": paddle.nn.ClipGradByValue(0.005)}
    optimizer, step = loops.start(pd, model, method, **own)
    assert type(optimizer) in (paddle.optimizer.SGD, paddle.optimizer.Momentum)
    step()
    expected = formula.trained([0.1], rules, own_decay=L1Decay(0.1), own_clip=ClipByValue(0.005))
    formula.assert_close(formula.values(pd, model), expected)


def test_training_resumes(pd):
    model = formula.model(pd)
    optimizer, step = loops.start(pd, model, "momentum")
    step()
    second, step = loops.start(pd, model, "momentum")
    names = {old: old[:-1] + "1" for old in optimizer.state_dict()}  # Paddle numbers each optimiser's state
    second.set_state_dict({names[name]: state for name, state in optimizer.state_dict().items()})
    step()
    formula.assert_close(formula.values(pd, model), formula.trained([0.1] * 2, method=formula.momentum))


def test_a_step_that_a_gradient_scaler_skips_decays_nothing(pd):
    import paddle

    model = formula.model(pd)
    optimizer, _ = loops.start(pd, model)
    optimizer._set_auxiliary_var("found_inf", paddle.to_tensor([True]))  # GradScaler does so, but only on a GPU
    loops.forward(model, paddle.tanh, pd.tensor(formula.INPUTS)).backward()
    optimizer.step()
    formula.assert_close(formula.values(pd, model), formula.weights())


def test_what_paddle_cannot_express_raises(pd):
    import paddle

    for kind in (paddle.optimizer.Rprop, paddle.optimizer.LBFGS):
        with pytest.raises(pk.errors.UnsupportedError, match=kind.__name__):
            pk.training.optimizer(formula.model(pd), kind)
    model = formula.model(pd, {"0.bias": pk.Attrs(extra={"wd_mult": 2}), "**": pk.Attrs(regularizer=DecoupledDecay(1))})
    with pytest.raises(pk.errors.UnsupportedError, match=r"0\.bias: AdamW cannot multiply"):
        pk.training.optimizer(model, paddle.optimizer.AdamW)
