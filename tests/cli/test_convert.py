import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import paramkit as pk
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
