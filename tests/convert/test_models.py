"""What only one framework's models show."""

import numpy as np
import pytest

import paramkit as pk
from tests.support import kits


@pytest.mark.needs("torch")
def test_from_pretrained_opens_a_folder_of_shards(tmp_path):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, n_positions=8)).eval()
    model.save_pretrained(tmp_path)
    torch.nn.init.normal_(model.lm_head.weight)
    for limit in 4000, 9000, 9000:
        pk.save(model, tmp_path, max_shard_bytes=limit)
    shards = sorted(path.name for path in tmp_path.glob("*.safetensors"))
    assert shards == [f"model-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
    assert len(shards) > 2
    loaded, report = GPT2LMHeadModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    tokens = torch.tensor([[1, 2, 3]])
    assert torch.equal(loaded(tokens).logits, model(tokens).logits)
    assert pk.diff(model, tmp_path).equal


@pytest.mark.needs("torch")
def test_a_torch_training_state_resumes_from_its_own_format(tmp_path):
    import torch

    def state():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        return model, torch.optim.Adam(model.parameters())

    (model, optimizer), (fresh, resumed) = state(), state()
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
    pk.save({"model": model, "optimizer": optimizer, "step": 1}, tmp_path / "run.pt")
    stored = torch.load(tmp_path / "run.pt")
    fresh.load_state_dict(stored["model"])
    resumed.load_state_dict(stored["optimizer"])
    assert pk.diff([model, optimizer], [fresh, resumed]).equal
    with pytest.raises(pk.ParamkitError, match=r"optimizer.state.0.exp_avg"):
        pk.save({"model": model, "optimizer": optimizer}, tmp_path / "run.pdparams")


@pytest.mark.needs("torch")
def test_a_live_model_tells_its_lists_from_its_sequentials(tmp_path):
    from torch import nn

    model = nn.ModuleDict({"blocks": nn.ModuleList([nn.Sequential(nn.Linear(2, 2, bias=False))])})
    pk.save(model, tmp_path / "w.msgpack", convention="nnx")
    assert list(pk.open(tmp_path / "w.msgpack")) == ["blocks.0.layers.0.kernel"]


@pytest.mark.needs("jax")
def test_linen_s_own_loader(tmp_path):
    import jax
    from flax import linen, serialization

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.BatchNorm(use_running_average=True, name="bn")(linen.Dense(3, name="fc")(x))

    random = np.random.default_rng(0)
    names = ["fc.bias", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"]
    w = {name: random.uniform(1, 2, 3) for name in names} | {"fc.weight": random.normal(size=(3, 3))}
    pk.save(w, tmp_path / "w.msgpack", convention="linen")
    x = random.normal(size=(2, 3))
    variables = serialization.from_bytes(Net().init(jax.random.key(0), x), (tmp_path / "w.msgpack").read_bytes())
    y = (x @ w["fc.weight"].T + w["fc.bias"] - w["bn.running_mean"]) / np.sqrt(w["bn.running_var"] + 1e-5)
    np.testing.assert_allclose(Net().apply(variables, x), y * w["bn.weight"] + w["bn.bias"], atol=1e-4)


@pytest.mark.needs("jax")
def test_random_state_is_dropped_and_other_keys_are_refused(tmp_path):
    import jax
    from flax import nnx

    kit = kits.get("jax")
    model = kit.module(layers=nnx.List([kit.linear(2, 2)]), drop=nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    for suffix, leaf in (".pt", "weight"), (".msgpack", "kernel"):
        pk.save(model, tmp_path / f"w{suffix}")
        assert set(pk.open(tmp_path / f"w{suffix}")) == {f"layers.0.{leaf}", "layers.0.bias"}
    with pytest.raises(pk.ParamkitError, match="seed is a"):
        pk.save({"seed": jax.random.key(0)}, tmp_path / "w.npz")


@pytest.mark.needs("jax")
def test_layouts_follow_their_axes(tmp_path):
    kit, mesh = kits.get("jax"), pk.Mesh((2,), ("mp",))
    model = pk.shard(kit.module(fc=kit.linear(4, 6)), {"fc.kernel": pk.Layout(mesh, (None, "mp"))})
    for path, format in (tmp_path / "w.safetensors", None), (tmp_path / "folder", "sharded"):
        pk.save(model, path, format=format, convention="torch")
        assert pk.open(path).notes.layouts["fc.weight"] == pk.Layout(mesh, ("mp", None))
        assert pk.diff(model, path).equal
    with pytest.warns(UserWarning, match="layouts of fc.weight"):
        pk.save(model, tmp_path / "w.pt")
