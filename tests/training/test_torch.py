import copy
import gc
import io
import subprocess
import sys
import weakref

import pytest

import paramkit as pk
from paramkit.attrs import ClipByNorm, ClipByValue, DecoupledDecay, ErrorClipByValue, L1Decay, L2Decay
from tests.support import kits
from tests.training import formula, loops

pytestmark = pytest.mark.needs("torch")
ATTRS = pk.Attrs(lr_scale=5, clip=ClipByNorm(1))


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def tk():
    return kits.get("torch")


def backward(tk, model, factor=1):
    model.zero_grad()
    loss = loops.forward(model, lambda values: values.tanh(), tk.tensor(formula.INPUTS)) * factor
    loss.backward()
    return loss


def test_requires_grad_is_trainable(torch):
    with torch.inference_mode():
        native = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    assert pk.wrap(native).attrs == pk.Attrs(trainable=False)
    pk.wrap(native).attrs = ATTRS
    assert native.requires_grad
    native.requires_grad = False
    assert pk.wrap(native).attrs == ATTRS.replace(trainable=False)


def test_torchs_own_saving_casting_and_scripting_work(torch):
    model = pk.training.set_attrs(torch.nn.Linear(2, 2), {"**": ATTRS}).double()
    for state in (model.state_dict(), model.state_dict(keep_vars=True), model):
        torch.save(state, stream := io.BytesIO())
        stream.seek(0)
        with torch.serialization.safe_globals([torch.nn.Linear]):
            loaded = torch.load(stream, weights_only=True)
    assert pk.wrap(loaded.weight).attrs == ATTRS
    assert torch.jit.script(model)(torch.ones(2).double()).shape == (2,)


def test_attributes_and_optimizers_make_no_reference_cycle(torch):
    torch.optim.SGD([torch.ones(1)])  # the first one imports modules, whose frames linger
    gc.disable()
    try:
        model = pk.training.set_attrs(torch.nn.Linear(2, 2), {"**": ATTRS})
        optimizer = pk.training.optimizer(model, torch.optim.SGD)
        weight = weakref.ref(model.weight)
        del model, optimizer
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("way", ["state_dict", "pk.save", "deepcopy"])
def test_training_resumes(torch, tk, way, tmp_path):
    model = formula.model(tk)
    optimizer, step = loops.start(tk, model, "adamw", 0.01, 0.25)
    assert isinstance(optimizer, torch.optim.AdamW)
    step()
    resumed = formula.model(tk)
    second, _ = loops.start(tk, resumed, "adamw", 0.5, 0.0)
    if way == "state_dict":
        resumed.load_state_dict(model.state_dict())
        second.load_state_dict(optimizer.state_dict())
    elif way == "pk.save":
        pk.save([model, optimizer], tmp_path / "state.safetensors")
        pk.load(tmp_path / "state.safetensors", into=[resumed, second], attrs=True)
    else:
        resumed, second = copy.deepcopy((model, optimizer))
    backward(tk, resumed)
    second.step()
    expected = formula.trained([0.01] * 2, method=formula.adam, own_decay=DecoupledDecay(0.25))
    formula.assert_close(formula.values(tk, resumed), expected)


def test_a_scheduler_that_sets_absolute_rates_keeps_the_scales(torch, tk):
    model = formula.model(tk)
    optimizer = pk.training.optimizer(model, torch.optim.SGD, lr=0.1, foreach=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10, cycle_momentum=False)
    rates = []
    for _ in range(4):
        rates.append(scheduler.get_last_lr()[0])
        assert optimizer.step(lambda: backward(tk, model)).ndim == 0
        scheduler.step()
    formula.assert_close(formula.values(tk, model), formula.trained(rates))


def test_a_subclass_that_maximizes_applies_each_rule_once(torch, tk):
    class Own(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    rules = formula.RULES | {"2.bias": pk.Attrs(clip=ClipByValue(0.01), regularizer=L1Decay(0.03))}
    model = formula.model(tk, rules)
    optimizer = pk.training.optimizer(model, Own, lr=0.1, maximize=True)
    backward(tk, model, -1)
    optimizer.step()
    formula.assert_close(formula.values(tk, model), formula.trained([0.1], rules))


def test_a_fused_optimizer_under_a_gradient_scaler(torch, tk):
    model, scaler = formula.model(tk), torch.amp.GradScaler("cpu", 1024)
    optimizer = pk.training.optimizer(model, torch.optim.SGD, lr=0.1, fused=True)
    for factor in (1, float("inf"), 1):
        backward(tk, model, scaler.scale(torch.tensor(factor, dtype=torch.float32)))
        scaler.step(optimizer)
        scaler.update()
    formula.assert_close(formula.values(tk, model), formula.trained([0.1] * 2))


def test_an_error_clip_sees_the_accumulated_gradient(torch):
    parameter = pk.Parameter(0.0, backend="torch", attrs=pk.Attrs(clip=ErrorClipByValue(1)))
    optimizer = pk.training.optimizer([parameter], torch.optim.SGD, lr=1)
    (parameter.native * 5).backward()
    (parameter.native * -4.5).backward()
    optimizer.step()
    assert parameter.numpy() == -0.5


def test_what_torch_cannot_express_raises(torch, tk):
    with pytest.raises(pk.errors.UnsupportedError, match=r"0\.weight.*LBFGS"):
        pk.training.optimizer(formula.model(tk), torch.optim.LBFGS)
    with pytest.raises(pk.errors.UnsupportedError, match="complex"):
        pk.training.optimizer([pk.Parameter(1j, backend="torch", attrs=ATTRS)], torch.optim.SGD)
    table = pk.training.set_attrs(torch.nn.Embedding(3, 2, sparse=True), {"weight": ATTRS})
    optimizer = pk.training.optimizer(table, torch.optim.SGD, lr=0.1)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(pk.errors.UnsupportedError, match="sparse"):
        optimizer.step()
    assert optimizer.param_groups[0]["lr"] == 0.1


def test_sharded_parameters_in_two_processes(tmp_path, request):
    command = [sys.executable, "-m", "tests.training.sharded_worker", str(tmp_path / "store")]
    workers = [subprocess.Popen([*command, str(rank)], cwd=request.config.rootpath) for rank in range(2)]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [(None, L2Decay(0.5), 0.95), (L2Decay(0.5), DecoupledDecay(0.1), 0.99), (L2Decay(0.5), None, 1)],
)
def test_attributes_win_over_loaded_state(torch, tmp_path, through_file, before, now, expected):
    def start(regularizer):
        model = pk.training.set_attrs(torch.nn.Linear(1, 1, bias=False), {"**": {"regularizer": regularizer}})
        model.weight.data.fill_(1)
        model.weight.grad = torch.zeros(1, 1)
        return model, pk.training.optimizer(model, torch.optim.SGD, lr=0.1)

    (_, saved), (model, optimizer) = start(before), start(now)
    saved.step()
    if through_file:
        pk.save({"optimizer": saved}, tmp_path / "state.safetensors")
        pk.load(tmp_path / "state.safetensors", into={"optimizer": optimizer})
    else:
        optimizer.load_state_dict(saved.state_dict())
    optimizer.step()
    assert model.weight.item() == pytest.approx(expected)


def test_state_from_adamw_leaves_an_l2_term_coupled(torch):
    model = pk.training.set_attrs(torch.nn.Linear(1, 1, bias=False), {"**": {"regularizer": L2Decay(0.5)}})
    model.weight.data.fill_(1)
    model.weight.grad = torch.zeros(1, 1)
    optimizer = pk.training.optimizer(model, torch.optim.Adam)
    optimizer.load_state_dict(torch.optim.AdamW(model.parameters(), lr=0.1).state_dict())
    optimizer.step()
    assert model.weight.item() == pytest.approx(0.9)
