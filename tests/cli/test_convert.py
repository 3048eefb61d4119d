import argparse
import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import UnsupportedError
from paramkit.formats.contents import Placeholder
from tests.support import nets


def test_the_flags_in_a_refusal_can_be_pasted(run):
    pk.save(nets.weights(), "w.pt")
    refused = run("convert", "w.pt", "w.msgpack")
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    flags = shlex.split(refused.err[refused.err.index("--role") :])
    report = run("convert", "w.pt", "w.msgpack", *flags, "--json").json
    assert (report["format"], report["convention"], report["tensors"]) == ("flax", "linen", 13)
    assert run("diff", "w.pt", "w.msgpack", *flags).status == 0


def test_from_and_to(run):
    weight = np.arange(4.0).reshape(2, 2)
    np.savez("w.npz", **{"fc.weight": weight, "fc.bias": weight[0]})
    assert "--from torch" in run("convert", "w.npz", "o.safetensors", "--to", "paddle").err
    assert run("convert", "w.npz", "o.safetensors", "--from", "torch", "--to", "paddle").status == 0
    assert np.array_equal(pk.load("o.safetensors")["fc.weight"], weight.T)


def test_only_floats_are_cast_and_ties_stay_even_in_place(run):
    shared = np.float32([1.5, np.inf])
    pk.save({"a": shared, "b": shared, "ids": np.int64([2**40]), "step": 2.5}, "w.pt")
    assert run("convert", "w.pt", "w.pt", "--dtype", "bf16").status == 0
    loaded = pk.load("w.pt")
    assert loaded["a"] is loaded["b"]
    assert (loaded["a"].dtype.name, loaded["a"].tolist()) == ("bfloat16", [1.5, np.inf])
    assert (loaded["ids"].tolist(), loaded["step"]) == ([2**40], 2.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["o.pt", "--dtype", "float16"], "float16 cannot hold the values of w (1e+06)"),
        (["o.pt", "--dtype", "int8"], "only floats are cast"),
        (["o.onnx"], "no format has the suffix '.onnx'"),
        (["o.pt", "--select", "x"], "the --select pattern 'x' matches no name"),
        (["o.pt", "--rename", "w"], "expected OLD=NEW"),
        (["o", "--max-shard-size", "big"], "expected a size"),
        (["o", "--mesh", "mp=2"], "no tensor would be split"),
        (["o", "--mesh", "mp=2", "--layout", "w=-,mp"], "too few axes"),
        (["o", "--mesh", "mp=2", "--layout", "w=dp"], "has no axis 'dp'"),
        (["absent/o.pt"], "No such file"),
    ],
)
def test_refusals_write_nothing(run, tmp_path, arguments, message):
    pk.save({"w": np.float32([1e6])}, "w.pt")
    ran = run("convert", "w.pt", *arguments)
    assert ran.status == 2
    assert message in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["w.pt"]


def test_taking_the_model_out_of_a_training_checkpoint(run, checkpoints):
    source = checkpoints / "torch" / "checkpoint.pt"
    assert "--ignore" in run("convert", source, "w.pdparams").err
    flags = "--select", "model_state_dict.**", "--rename", "model_state_dict.**=**"
    assert run("convert", source, "w.pdparams", *flags).status == 0
    assert list(pk.load("w.pdparams")) == ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]


def test_splitting_by_size_and_merging(run):
    Path("source").mkdir()
    Path("source/config.json").write_text("{}")
    pk.save({f"w{i}": np.full(100, i, "float32") for i in range(5)}, "source/pytorch_model.bin")
    assert run("convert", "source", "split", "--max-shard-size", "1kB").status == 0
    index = json.loads(Path("split/model.safetensors.index.json").read_text())
    assert (index["metadata"]["total_size"], index["weight_map"]["w4"]) == (2000, "model-00003-of-00003.safetensors")
    assert run("convert", "split", "split", "--max-shard-size", "1.2kB").status == 0
    assert len(list(Path("split").iterdir())) == 4
    assert run("convert", "split", "whole.safetensors").status == 0
    assert run("diff", "source", "whole.safetensors").status == 0


def test_resharding_and_merging(run):
    pk.save({"fc.weight": np.arange(600_000.0).reshape(600, 1000), "fc.bias": np.arange(600.0)}, "w.pt")
    assert run("convert", "w.pt", "two", "--mesh", "mp=2", "--layout", "*.weight=mp,-").status == 0
    assert run("convert", "two", "six", "--mesh", "dp=2,mp=3", "--to", "paddle").status == 0
    assert "split -,mp over dp=2,mp=3" in run("inspect", "six").out
    assert len(list(Path("six").glob("*.safetensors"))) == 3
    assert "warning: " in run("convert", "six", "o.pt").err
    assert run("convert", "six", "o.pt", "--merge").err == ""
    assert Path("o.pt").read_bytes() == Path("w.pt").read_bytes()
    assert run("verify", "six").status == 0


def test_pickled_objects_are_inert_leaves(run):
    tree = {"model": {"w": np.ones(2)}, "args": argparse.Namespace(a=1), "epochs": range(3)}
    for protocol in 2, 4:
        Path(f"{protocol}.pkl").write_bytes(pickle.dumps(tree, protocol))
    assert run("diff", "2.pkl", "4.pkl").status == 0
    assert list(run("inspect", "2.pkl", "--json").json["values"]) == ["args", "epochs"]
    loaded = pk.load("2.pkl")
    assert loaded["args"] == Placeholder("argparse.Namespace")
    with pytest.raises(UnsupportedError, match="args is a Placeholder"):
        pk.save(loaded, "o.safetensors")
    ran = run("convert", "2.pkl", "o.safetensors")
    assert (ran.status, list(pk.load("o.safetensors"))) == (0, ["model"])
    assert "warning: args" in ran.err
    in_place = "convert", "2.pkl", "./2.pkl", "--format", "safetensors"
    assert "would be lost" in run(*in_place).err
    assert Path("2.pkl").read_bytes() == pickle.dumps(tree, 2)
    assert run(*in_place, "--ignore", "args", "--ignore", "epochs").status == 0


@pytest.mark.parametrize("flags", [(), ("--max-shard-size", "400B")])
def test_a_folder_has_its_weights_replaced(run, flags):
    pk.save({name: np.ones(100, "float32") for name in "ab"}, "w.pt")
    assert run("convert", "w.pt", "hf/", *flags).status == 0
    assert run("convert", "hf", "hf", "--dtype", "bf16").err == ""
    shards = ["model-00001-of-00001.safetensors", "model.safetensors.index.json"]
    assert sorted(path.name for path in Path("hf").iterdir()) == (shards if flags else ["model.safetensors"])
    assert pk.load("hf")["b"].dtype.name == "bfloat16"
    Path("w.pt").rename("hf/pytorch_model.bin")
    assert "old weights in pytorch_model.bin" in run("convert", "hf", "hf").err


def test_step_counts_are_not_rounded(run):
    pk.save({"state": {0: {"step": np.array(12345, "f4"), "scale": np.array(1, "f4")}}, "step": np.ones(2)}, "w.pt")
    assert run("convert", "w.pt", "o.pt", "--dtype", "bf16").status == 0
    assert [source.dtype.name for source in pk.open("o.pt").values()] == ["float32", "bfloat16", "bfloat16"]
    assert pk.load("o.pt")["state"][0]["step"] == 12345


@pytest.mark.needs("torch")
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_zip_without_crcs_and_with_a_sparse_tensor(run):
    import torch

    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.ones(2), "s": torch.eye(2).to_sparse_csr()}, "s.pt")
        torch.save({"w": torch.ones(2)}, "w.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert "no checksums" in run("verify", "w.pt").out
    assert "unreadable: it is a sparse tensor" in run("inspect", "s.pt").out
    assert "s is a sparse tensor" in run("convert", "s.pt", "o.pt").err
    assert run("convert", "s.pt", "o.pt", "--ignore", "s").status == 0
    assert "checksums match" in run("verify", "o.pt").out


@pytest.mark.needs("mxnet")
def test_mxnet_prefixes_are_written_back(run):
    import mxnet as mx

    mx.nd.save("in.params", {"arg:fc_weight": mx.nd.ones((2, 2)), "aux:bn_moving_mean": mx.nd.ones(2)})
    assert run("convert", "in.params", "out-0000.params", "--dtype", "fp16", "--rename", "fc_weight=w").err == ""
    assert list(map(list, mx.model.load_params("out", 0))) == [["w"], ["bn_moving_mean"]]
