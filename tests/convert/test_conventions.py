"""Which convention a file is written in, where roles come from, and what is refused."""

import json
import re

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import FormatError, OptionError
from tests.support import nets

SUFFIXES = [".safetensors", ".pt", ".pdparams", ".ckpt", ".params", ".msgpack", ".npz"]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def linear(name, outputs, inputs):
    return {f"{name}.weight": ramp(outputs, inputs), f"{name}.bias": ramp(outputs)}


@pytest.fixture
def saved(tmp_path):
    def save(tree, suffix, **options):
        pk.save(tree, tmp_path / f"w{suffix}", **options)
        with pk.open(tmp_path / f"w{suffix}") as checkpoint:
            return {name: np.asarray(source) for name, source in checkpoint.items()}

    return save


def test_unambiguous_names_need_no_roles(saved):
    w = {name: value for name, value in nets.weights().items() if not name.startswith("embed")}
    found = saved(w, ".pdparams")
    assert np.array_equal(found["mlp.0.weight"], w["mlp.0.weight"].T)
    assert np.array_equal(found["conv.weight"], w["conv.weight"])
    assert {name for name in found if name.startswith("bn.")} == {"bn.weight", "bn.bias", "bn._mean", "bn._variance"}


def test_a_refusal_names_the_entries_and_gives_roles_that_work(saved, tmp_path):
    w = nets.weights() | {f"h.{i}.q.weight": ramp(4, 4) for i in range(3)}
    with pytest.raises(OptionError, match=r"embed\.weight, h\.0\.q\.weight.*linear or embedding") as caught:
        saved(w, ".msgpack")
    assert not list(tmp_path.iterdir())
    roles = json.loads(re.search(r"roles=(\{.*\})", str(caught.value))[1])
    assert roles == {"conv.weight": "conv", "embed.weight": "embedding", "h.*.q.weight": "linear"}
    found = saved(w, ".msgpack", roles=roles)
    assert np.array_equal(found["embed.embedding"], w["embed.weight"])
    assert np.array_equal(found["h.2.q.kernel"], ramp(4, 4).T)


def test_readings_that_agree_need_no_roles_and_record_none(saved, tmp_path):
    saved({"embed.weight": ramp(3, 3)}, ".safetensors", source_convention="torch", convention="mxnet")
    with pytest.raises(OptionError, match="linear or embedding"):
        pk.save(pk.open(tmp_path / "w.safetensors"), tmp_path / "w.pdparams")


def test_a_wide_pattern_passes_over_other_ranks(saved):
    w = nets.weights()
    found = saved(w, ".pdparams", roles={"embed.*": "embedding", "**.weight": "linear"})
    assert np.array_equal(found["conv.weight"], w["conv.weight"])


def test_stated_roles_are_recorded(saved, tmp_path):
    saved({"a.weight": ramp(2, 2)}, ".safetensors", roles={"a.weight": "linear"})
    assert np.array_equal(saved(pk.open(tmp_path / "w.safetensors"), ".pdparams")["a.weight"], ramp(2, 2).T)


def test_arrays_that_fit_two_conventions(saved):
    w = linear("fc", 2, 2)
    with pytest.raises(OptionError, match=r'fits both paddle and torch.*source_convention="torch"'):
        saved(w, ".pdparams")
    assert np.array_equal(saved(w, ".pdparams", convention="paddle")["fc.weight"], w["fc.weight"])
    assert np.array_equal(saved(w, ".pdparams", source_convention="torch")["fc.weight"], w["fc.weight"].T)


def test_shapes_reject_a_convention(saved):
    assert saved(linear("fc", 2, 3), ".pdparams", convention="paddle")["fc.weight"].shape == (3, 2)
    assert saved({"fc.weight": ramp(3, 2), "fc.bias": ramp(2)}, ".pdparams")["fc.weight"].shape == (3, 2)


def test_a_format_takes_no_other_convention(saved):
    with pytest.raises(OptionError, match="always in the paddle convention"):
        saved(linear("fc", 2, 3), ".pdparams", convention="torch")
    flax = {"fc": {"kernel": ramp(2, 2), "bias": ramp(2)}}
    with pytest.raises(OptionError, match=r"fc\.kernel are not torch's"):
        saved(flax, ".pt")
    assert np.array_equal(saved(flax, ".pt", source_convention="linen")["fc.weight"], ramp(2, 2).T)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_arrays_of_no_layer_stay_as_they_are(saved, suffix):
    tree = {"w": ramp(3, 3), "stats.mean": ramp(3), "block.gamma": ramp(2), "block.inner.table": ramp(2, 3)}
    found = saved(tree, suffix)
    assert found.keys() == tree.keys()
    assert all(np.array_equal(found[name], tree[name]) for name in tree)


def test_entries_whose_axes_may_have_to_move_are_refused(saved):
    options = {"source_convention": "torch"}
    with pytest.raises(OptionError, match="mix: a square matrix"):
        saved({"mix": ramp(3, 3)}, ".pdparams", **options)
    assert np.array_equal(
        saved({"mix": ramp(3, 3)}, ".msgpack", roles={"mix": "linear"}, **options)["mix"], ramp(3, 3).T
    )
    with pytest.raises(OptionError, match=r"opt\.0\.exp_avg: shaped like a weight"):
        saved({"model": linear("fc", 2, 3), "opt": [{"exp_avg": ramp(2, 3)}]}, ".pdparams", **options)


def test_square_siblings_of_inputs_first_weights_are_not_guessed(saved):
    w = {"attn.weight": ramp(2, 6), "attn.bias": ramp(6)} | linear("proj", 2, 2)
    for roles in {}, {"attn.weight": "linear_in_out"}:
        with pytest.raises(OptionError, match=r'"proj.weight": "linear_in_out"'):
            saved(w, ".msgpack", source_convention="torch", roles=roles)
    found = saved(w, ".msgpack", source_convention="torch", roles={"*.weight": "linear_in_out"})
    assert np.array_equal(found["proj.kernel"], w["proj.weight"])


def test_nesting_and_plain_values_are_kept(tmp_path):
    tree = {"model": linear("fc", 2, 3), "epoch": 3, "history": [0.5, (1, "a")], "empty": {}}
    pk.save(tree, tmp_path / "w.pdparams", source_convention="torch", rename={"model.fc.*": "model.head.*"})
    loaded = pk.load(tmp_path / "w.pdparams")
    assert list(loaded) == list(tree)
    assert loaded.pop("model")["head.weight"].shape == (3, 2)
    assert loaded == {"epoch": 3, "history": [0.5, (1, "a")], "empty": {}}


def test_flax_s_nesting_becomes_a_state_dict(saved, tmp_path):
    saved(nets.weights(), ".msgpack", convention="linen", roles={"embed.*": "embedding", "conv.*": "conv"})
    assert set(pk.load(tmp_path / "w.msgpack")["batch_stats"]["bn"]) == {"mean", "var"}
    pk.save(pk.open(tmp_path / "w.msgpack"), tmp_path / "w.pt", roles={"params.conv.*": "conv"})
    assert pk.load(tmp_path / "w.pt").keys() == nets.weights().keys()


def test_lists_are_told_from_sequentials(saved, tmp_path):
    w = linear("blocks.0.mlp.0", 2, 3) | linear("encoder.layers.0", 2, 3)
    found = saved(w, ".msgpack", convention="nnx", lists="blocks")
    assert {"blocks.0.mlp.layers.0.kernel", "encoder.layers.0.kernel"} < found.keys()
    assert saved(pk.open(tmp_path / "w.msgpack"), ".pt", lists="encoder.layers").keys() == w.keys()


def test_ties_survive_where_both_names_change_alike(tmp_path):
    shared = ramp(4, 3)
    tree = dict.fromkeys(["embed.weight", "a.weight", "b.weight"], shared)
    roles = {"embed.*": "embedding", "**": "linear"}
    pk.save(tree, tmp_path / "w.pdparams", source_convention="torch", roles=roles)
    assert pk.open(tmp_path / "w.pdparams").ties == [["a.weight", "b.weight"]]
    pk.save(tree, tmp_path / "w.pt", rename={"a.*": "c.*"})
    assert pk.open(tmp_path / "w.pt").ties == [["embed.weight", "c.weight", "b.weight"]]


def test_npz_warns_where_it_could_be_misread(saved):
    with pytest.warns(UserWarning, match="no place for the paddle convention of fc.weight"):
        saved(linear("fc", 2, 2), ".npz", convention="paddle")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "onnx"}, "unknown format"),
        ({"convention": "keras"}, "unknown convention"),
        ({"roles": {"fc.weight": "dense"}}, "unknown role"),
        ({"roles": {"nope": "linear"}}, "matches no name"),
        ({"rename": {"nope": "x"}}, "matches no name"),
        ({"rename": {"fc.*": "x"}}, "would get the same name"),
        ({"format": "torch", "max_shard_bytes": 10}, "shards are safetensors files"),
    ],
)
def test_senseless_options(saved, tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        saved(linear("fc", 2, 3), ".safetensors", **options)
    assert not list(tmp_path.iterdir())


def test_a_refused_save_leaves_the_old_file(saved, tmp_path):
    saved({"w": ramp(2)}, ".params")
    with pytest.raises(FormatError, match="step is not a tensor"):
        saved({"w": ramp(3), "step": 1}, ".params")
    assert [path.name for path in tmp_path.iterdir()] == ["w.params"]
    assert pk.load(tmp_path / "w.params")["w"].shape == (2,)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "-folder"])
def test_background_saves_and_progress(suffix, tmp_path):
    w, calls = ramp(600, 1000), []
    options = {"max_shard_bytes": 100} if suffix == "-folder" else {}
    tree = {"w": w, "tied": w, "v": ramp(5)}
    future = pk.save(tree, tmp_path / f"w{suffix}", wait=False, progress=lambda *done: calls.append(done), **options)
    w[...] = 0
    future.result()
    assert np.array_equal(pk.load(tmp_path / f"w{suffix}")["tied"], ramp(600, 1000))
    assert calls == sorted(calls)
    assert calls[-1] == (w.nbytes + 20, w.nbytes + 20)


@pytest.mark.parametrize("suffix", [".npy", ".H5", ".onnx", ".pkl"])
def test_a_suffix_that_promises_another_format_is_refused(suffix, tmp_path):
    with pytest.raises(ValueError, match=f"no format has the suffix {suffix.lower()!r}"):
        pk.save({"w": np.ones(2)}, tmp_path / f"w{suffix}")
    assert not list(tmp_path.iterdir())
    pk.save({"w": np.ones(2)}, tmp_path / f"w{suffix}", format="safetensors")
    assert pk.load(tmp_path / f"w{suffix}")["w"].all()
