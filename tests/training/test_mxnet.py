import numpy as np
import pytest

import paramkit as pk
from paramkit.attrs import ClipByNorm, ClipByValue, L1Decay, L2Decay
from tests.support import kits
from tests.training import formula, loops

pytestmark = pytest.mark.needs("mxnet")


@pytest.fixture
def mk():
    return kits.get("mxnet")


def test_native_fields_are_read_and_written(mk):
    native = mk.parameter(np.ones(2, "float32"))
    native.grad_req, native.lr_mult, native.wd_mult = "add", 3, 0.5
    assert pk.wrap(native).attrs == pk.Attrs(lr_scale=3.0, extra={"wd_mult": 0.5})
    pk.wrap(native).attrs = pk.Attrs(lr_scale=5, regularizer=L1Decay(1))
    assert (native.grad_req, native.lr_mult, native.wd_mult) == ("add", 5, 0)
    native.wd_mult = 1
    assert pk.wrap(native).attrs == pk.Attrs(lr_scale=5)
    pk.wrap(native).attrs = pk.Attrs(trainable=False)
    assert (native.grad_req, native.lr_mult, native.wd_mult) == ("null", 1, 1)
    native.grad_req, native.wd_mult = "write", 0
    assert pk.wrap(native).attrs == pk.Attrs(regularizer=L2Decay(0.0))


def test_the_optimizers_own_clip_is_for_parameters_that_have_none(mk):
    model = formula.model(mk)
    loops.start(mk, model, clip_gradient=0.005)[1]()
    formula.assert_close(formula.values(mk, model), formula.trained([0.1], own_clip=ClipByValue(0.005)))


def test_training_resumes(mk, tmp_path):
    model = formula.model(mk)
    trainer, step = loops.start(mk, model, "momentum")
    step()
    trainer.save_states(str(tmp_path / "states"))
    trainer, step = loops.start(mk, model, "momentum", 0.5)
    trainer.load_states(str(tmp_path / "states"))
    step()
    formula.assert_close(formula.values(mk, model), formula.trained([0.1] * 2, method=formula.momentum))


def test_two_devices(mk):
    import mxnet as mx

    model, devices = formula.model(mk), [mx.cpu(0), mx.cpu(1)]
    model.collect_params().reset_ctx(devices)
    trainer, _ = loops.start(mk, model, rate=loops.HALVING)
    for _ in loops.HALVING:
        with mx.autograd.record():
            halves = mx.gluon.utils.split_and_load(formula.INPUTS, devices)
            losses = [loops.forward(model, mx.nd.tanh, half) for half in halves]
        mx.autograd.backward(losses)
        trainer.step(1)
    formula.assert_close(formula.values(mk, model), formula.trained(loops.HALVING))
    assert np.array_equal(*[copy.asnumpy() for copy in model[2].weight.list_data()])


def test_what_mxnet_cannot_express_raises(mk):
    with pytest.raises(pk.errors.OptionError, match="update_on_kvstore"):
        loops.start(mk, formula.model(mk), update_on_kvstore=True)
    table = pk.training.set_attrs(mk.ready(mk.embedding(3, 2, sparse_grad=True)), {"**": {"clip": ClipByNorm(1)}})
    with pytest.raises(pk.errors.UnsupportedError, match="weight: a sparse gradient"):
        pk.training.optimizer(table, "sgd")
    model = formula.model(mk)
    model.cast("float16")
    with pytest.raises(pk.errors.UnsupportedError, match="multi_precision"):
        loops.start(mk, model, multi_precision=True)


@pytest.mark.parametrize(("kind", "scale"), [("adadelta", 0.5), ("ftml", 0), ("ftrl", 0)])
def test_a_scale_that_the_optimizer_cannot_follow_is_refused(mk, kind, scale):
    model = formula.model(mk, {"0.weight": pk.Attrs(lr_scale=scale)})
    with pytest.raises(pk.errors.UnsupportedError, match=r"0\.weight: .*lr_scale"):
        pk.training.optimizer(model, kind)
    pk.training.optimizer(pk.training.set_attrs(model, {"0.weight": {"trainable": False}}), kind)
