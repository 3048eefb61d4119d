"""Ordinary torch constructors under pk.lazy, and torch's own Lazy modules."""

import numpy as np
import pytest

import paramkit as pk

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def torch():
    import torch

    return torch


def lazy(build):
    return pk.lazy(build, backend="torch")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.LSTM(3, 3, 2),
        lambda nn: nn.GRU(3, 3),
        lambda nn: nn.Linear(3, 3).to("cpu").cpu().to("cpu", __import__("torch").float32),
        lambda nn: nn.utils.weight_norm(nn.Linear(3, 3)),
        lambda nn: nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)),
        lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(3, 1, 4, batch_first=True), 2, None, False),
    ],
)
def test_it_loads_and_trains_like_the_eager_model(torch, make):
    source = make(torch.nn).eval()
    model = pk.load(source, into=lazy(lambda: make(torch.nn))).eval()
    ours, theirs = (m(torch.ones(2, 3))[0] for m in (model, source))
    assert torch.equal(ours, theirs)
    ours.sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_buffers_that_follow_a_parameters_device_are_real(torch):
    def build():
        layer = torch.nn.Linear(2, 2)
        layer.register_buffer("positions", torch.arange(3, device=layer.weight.device), persistent=False)
        layer.register_buffer("mask", torch.ones_like(layer.weight), persistent=False)
        return layer

    layer = pk.initialize(lazy(build))
    assert (layer.positions.tolist(), layer.mask.sum()) == ([0, 1, 2], 4)


@pytest.mark.parametrize("way", ["same", "parameter", "data"])
def test_ties_hold_and_a_tied_table_is_initialised_as_an_embedding(torch, way):
    def build():
        model = torch.nn.ModuleDict({"head": torch.nn.Linear(16, 50, False), "wte": torch.nn.Embedding(50, 16, 0)})
        if way == "data":
            model.head.weight.data = model.wte.weight.data
        else:
            model.head.weight = model.wte.weight if way == "same" else torch.nn.Parameter(model.wte.weight)
        return model

    loaded, drawn = pk.load({"wte.weight": np.ones((50, 16))}, into=lazy(build)), pk.initialize(lazy(build))
    for model in loaded, drawn:
        assert model.head.weight.data_ptr() == model.wte.weight.data_ptr()
    assert (loaded.head.weight.all(), drawn.wte.weight[0].any(), drawn.wte.weight.std() < 0.03) == (True, False, True)


def test_every_part_refuses_to_run_until_it_is_filled(torch):
    model = lazy(lambda: torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False)))
    with pytest.raises(TypeError, match=r"pk\.initialize"):
        model[0](torch.ones(3))
    pk.parameters(model)["0.weight"].init_data("ones")
    assert model(torch.ones(3)).tolist() == [3, 3, 3]
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_lazy_modules_are_finished_by_a_load(torch):
    source = torch.nn.Sequential(
        torch.nn.Conv1d(2, 3, 1), torch.nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
    )
    model = pk.load(source, into=torch.nn.Sequential(torch.nn.LazyConv1d(3, 1), torch.nn.LazyInstanceNorm1d()))
    signal = torch.arange(8.0).reshape(1, 2, 4)
    assert torch.equal(model(signal), source(signal))
    assert (model[0].in_channels, model[1].num_features) == (2, 3)


def test_torch_does_not_fill_a_lazy_module_behind_our_back(torch):
    pending, half = torch.nn.LazyLinear(3), torch.nn.LazyLinear(3)
    pk.parameters(pending)["weight"].set_data(pk.initializer("ones", (3, None)))
    pk.load({"weight": np.ones((3, 2))}, into=half, allow_missing="bias")
    for layer in pending, half:
        with pytest.raises(TypeError, match=r"pk\.initialize"):
            layer(torch.ones(1, 2))
