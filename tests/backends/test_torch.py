"""What only torch can get wrong."""

import copy
import pickle

import numpy as np
import pytest

import paramkit as pk

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def torch():
    import torch

    return torch


def test_a_write_between_forward_and_backward_is_noticed(torch):
    for write in (
        lambda m: pk.wrap(m.weight).set_data(np.ones((2, 2), "f4")),
        lambda m: pk.load(torch.nn.Linear(2, 2), m),
    ):
        layer = torch.nn.Linear(2, 2)
        loss = layer(torch.ones(2, requires_grad=True)).sum()
        write(layer)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_new_tensors_are_ordinary(torch):
    tensor = pk.load({"w": np.ones(1 << 20, "f4")}, backend="torch")["w"]
    tensor.untyped_storage().resize_(0)
    assert not tensor.is_inference()


def test_views_and_memory_formats(torch):
    layer = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    pk.load(source := torch.nn.Conv2d(2, 3, 2), into=layer)
    assert layer.weight.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(layer.weight, source.weight)
    number = torch.tensor([1 + 2j])
    assert (pk.wrap(number.conj()).numpy(), pk.wrap(number.conj().imag).numpy()) == (1 - 2j, -2)
    pk.wrap(number.conj()).set_data(np.array([3j], "complex64"))
    assert number.item() == -3j


def test_a_state_dicts_ties_are_found_by_storage(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    pk.save(model.state_dict(), tmp_path / "w")
    assert pk.open(tmp_path / "w").ties == [["0.weight", "1.weight"]]


def test_lazy_modules_learn_their_sizes_from_the_source(torch):
    source = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).eval()
    model = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.LazyBatchNorm1d()).eval()
    assert not pk.plan(source, torch.nn.Sequential(torch.nn.LazyLinear(5), torch.nn.LazyBatchNorm1d())).ok
    assert torch.equal(pk.load(source, into=model)(torch.ones(2, 3)), source(torch.ones(2, 3)))
    assert model[0].in_features == 3
    assert pk.parameters(torch.nn.LazyConvTranspose2d(6, 3, groups=2))["weight"].shape == (None, 3, 3, 3)


def test_lazy_building_computes_buffers_and_leaves_outsiders_alone(torch):
    outside = torch.nn.Linear(2, 2)

    def build():
        model = torch.nn.Module()
        model.huge = torch.nn.Parameter(torch.randn(1 << 15, 1 << 16) * 0.02, requires_grad=False)
        model.small = torch.nn.Parameter(torch.empty(3))
        model.small.data = torch.ones(3)
        table = torch.zeros(600, 600)
        table[:, ::2] = torch.linspace(0, 1, 2)[1].item()
        model.register_buffer("table", table, persistent=False)
        model.register_buffer("scaled", torch.ones(600, 600) * 3)
        model.outside = outside
        return model

    model = pk.lazy(build, backend="torch")
    assert (model.huge.is_meta, model.small.is_meta, model.huge.requires_grad) == (True, True, False)
    assert (model.table.sum(), model.scaled.mean(), outside.weight.is_meta) == (180_000, 3, False)
    assert not torch.nn.Linear(2, 2).weight.is_meta


def test_filling_keeps_hooks_and_attributes_and_leaves_no_trace(torch):
    model, seen = pk.lazy(lambda: torch.nn.Linear(2, 2), "torch"), []
    model.weight.mine = 5
    model.weight.register_hook(seen.append)
    twin = copy.deepcopy(model)
    with torch.inference_mode():
        pk.initialize(model)
    model(torch.ones(2)).sum().backward()
    assert (model.weight.mine, len(seen)) == (5, 1)
    assert b"paramkit" not in pickle.dumps(pk.initialize(twin))


def test_a_lazy_parameter_in_use_is_refused_before_any_write(torch):
    model = pk.lazy(lambda: torch.nn.Linear(2, 2), "torch")
    view = model.bias[:1]
    with pytest.raises(ValueError, match=r"bias.*view"):
        pk.load(torch.nn.Linear(2, 2), into=model)
    assert model.weight.is_meta
    assert view.is_meta


def test_a_padding_row_starts_at_zero(torch):
    table = pk.initialize(pk.lazy(lambda: torch.nn.Embedding(4, 3, padding_idx=1), "torch")).weight
    assert table.any(dim=1).tolist() == [True, False, True, True]


def test_names_are_those_of_the_state_dict(torch, tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    class Counting(torch.nn.Linear):
        calls = 0

        def get_extra_state(self):
            return {"calls": self.calls}

        def set_extra_state(self, state):
            self.calls = state["calls"]

    def build():
        normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2))
        return torch.nn.Sequential(checkpoint_wrapper(torch.nn.Linear(2, 2)), normed, Counting(2, 2))

    model = build()
    model[2].calls = 7
    assert {*pk.parameters(model), "2._extra_state"} == set(model.state_dict())
    pk.save(model, tmp_path / "w")
    loaded = pk.load(tmp_path / "w", into=build())
    assert (loaded[2].calls, loaded(torch.ones(2)).tolist()) == (7, model(torch.ones(2)).tolist())


def test_sparse_tensors_are_refused_by_name(torch, tmp_path):
    with pytest.raises(TypeError, match=r"graph.*to_dense"):
        pk.save({"graph": torch.eye(2).to_sparse()}, tmp_path / "w")


def test_a_cast_takes_any_view_that_numpy_calls_contiguous():
    import torch

    values = np.flip(np.arange(65536, dtype="float32").reshape(256, 256, 1, 1) % 100, (2, 3))
    values.flags.writeable = False
    target = pk.load(values, into=torch.zeros(values.shape, dtype=torch.bfloat16))
    np.testing.assert_array_equal(target.float().numpy(), values)
