import pytest

import paramkit as pk
from paramkit.attrs import L2Decay
from tests.support import kits
from tests.training import formula, loops

pytestmark = pytest.mark.needs("mindspore")


@pytest.fixture
def mk():
    return kits.get("mindspore")


def test_requires_grad_is_trainable(mk):
    native = mk.linear(2, 2).weight
    pk.wrap(native).attrs = pk.Attrs(trainable=False, lr_scale=5)
    assert not native.requires_grad
    native.requires_grad = True
    assert pk.wrap(native).attrs == pk.Attrs(lr_scale=5)


def test_rules_hold_for_the_unscaled_gradient(mk):
    model = formula.model(mk)
    loops.start(mk, model, decay=0.25, loss_scale=1024.0)[1]()
    formula.assert_close(formula.values(mk, model), formula.trained([0.1], own_decay=L2Decay(0.25)))


def test_a_compiled_step_with_a_list_of_rates(mk):
    import mindspore as ms

    model = formula.model(mk)
    optimizer = pk.training.optimizer(model, ms.nn.SGD, learning_rate=loops.HALVING)
    assert isinstance(optimizer, ms.nn.SGD)
    layers = tuple(model)

    def loss(values):
        for layer in layers:
            values = ms.mint.tanh(layer(values))
        return values.sum()

    gradients = ms.grad(loss, None, optimizer.parameters)

    @ms.jit
    def step(values):
        return optimizer(gradients(values))

    for _ in loops.HALVING:
        step(mk.tensor(formula.INPUTS))
    formula.assert_close(formula.values(mk, model), formula.trained(loops.HALVING))


@pytest.mark.parametrize("way", ["save_checkpoint", "pk.save"])
def test_training_resumes(mk, way, tmp_path):
    import mindspore as ms

    model, resumed = formula.model(mk), formula.model(mk)
    (optimizer, step), (second, second_step) = (loops.start(mk, m, "momentum", loops.HALVING) for m in (model, resumed))
    step()
    if way == "pk.save":
        pk.save([model, optimizer], tmp_path / "state.safetensors")
        pk.load(tmp_path / "state.safetensors", into=[resumed, second], attrs=True)
    else:
        ms.save_checkpoint(optimizer, str(tmp_path / "optimizer.ckpt"))
        pk.load(model, into=resumed)
        ms.load_param_into_net(second, ms.load_checkpoint(str(tmp_path / "optimizer.ckpt")))
    second_step()
    formula.assert_close(formula.values(mk, resumed), formula.trained(loops.HALVING[:2], method=formula.momentum))


def test_what_mindspore_cannot_express_raises(mk):
    import mindspore as ms

    with pytest.raises(pk.errors.UnsupportedError, match="pass learning_rate="):
        pk.training.optimizer(formula.model(mk), ms.nn.SGD)
    with pytest.raises(pk.errors.UnsupportedError, match=r"such as mindspore\.nn\.SGD"):
        pk.training.optimizer(formula.model(mk), ms.mint.optim.AdamW, lr=0.1)
