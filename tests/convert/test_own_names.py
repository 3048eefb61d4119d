"""Names that are no convention's, unlabelled files with telling names, and Paddle's norms."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import paramkit as pk
from paramkit.checkpoints.readings import leaves_in
from paramkit.errors import FormatError, OptionError, ShapeError
from paramkit.sources.array import zeros
from paramkit.values.dtypes import dtype_named
from paramkit.values.role import Role

LINEAR = {"**": "linear"}
OWN_NAMES = [("w1", "w2", "w3"), ("q.weight", "q.lora_A", "q.lora_B")]


def distinct(shapes):
    """No value occurs twice, within an entry or across them."""
    return {
        name: 1000 * place + np.arange(np.prod(shape), dtype="float32").reshape(shape)
        for place, (name, shape) in enumerate(shapes.items())
    }


def written(tree, path, convention="torch"):
    pk.save(tree, path, source_convention=convention)
    return path


def converted(path, suffix, **options):
    with pk.open(path) as source:
        pk.save(source, path.with_suffix(suffix), **options)
    with pk.open(path.with_suffix(suffix)) as result:
        return {name: np.array(value) for name, value in result.items()}


def suggested(caught):
    return json.loads(re.search(r"roles=(\{.*\})", str(caught.value))[1])


@pytest.mark.parametrize("names", OWN_NAMES)
def test_entries_with_one_role_keep_their_own_values(names, tmp_path):
    w = distinct(dict.fromkeys(names, (3, 3)))
    found = converted(written(w, tmp_path / "w.pt"), ".pdparams", roles=LINEAR)
    np.testing.assert_equal(found, {name: value.T for name, value in w.items()})


@given(
    st.dictionaries(
        st.builds(str.__add__, st.sampled_from(["", "q.", "a.b."]), st.sampled_from(["weight", "w1", "w2", "lora_A"])),
        st.sampled_from([("linear", (3, 3)), ("linear", (2, 3)), ("conv", (2, 3, 2, 2)), ("embedding", (3, 3))]),
        min_size=1,
    ),
    st.sampled_from([".pdparams", ".msgpack", ".ckpt", ".params"]),
)
def test_a_conversion_neither_loses_nor_swaps_values(entries, suffix):
    w = distinct({name: shape for name, (_, shape) in entries.items()})
    roles = {name: kind for name, (kind, _) in entries.items()}
    with tempfile.TemporaryDirectory() as folder:
        found = converted(written(w, Path(folder) / "w.pt"), suffix, roles=roles)
    assert len(found) == len(w)
    for name, value in w.items():
        renamed = [name.removesuffix("weight") + leaf for leaf in ("kernel", "embedding", "embedding_table")]
        result = next(found[one] for one in (name, *renamed) if one in found)
        assert np.array_equal(np.sort(result, axis=None), value.ravel())


def test_two_spellings_of_a_leaf_both_survive(tmp_path):
    w = distinct({"n.gamma": (3,), "n.weight": (3,)})
    found = converted(written(w, tmp_path / "w.pt"), ".msgpack", roles={"**": "layer_norm"})
    np.testing.assert_equal(found, {"n.gamma": w["n.gamma"], "n.scale": w["n.weight"]})


def test_a_bias_with_its_own_name_takes_the_axes_of_its_own_kernel(tmp_path):
    w = distinct({"a_weight": (2, 3, 2), "a_bias": (2,), "b_weight": (2, 3, 2, 2), "b_bias": (2,)})
    roles = dict.fromkeys(w, "conv")
    found = converted(written(w, tmp_path / "w.pt"), ".safetensors", convention="equinox", roles=roles)
    np.testing.assert_equal(found, w | {"a_bias": w["a_bias"][:, None], "b_bias": w["b_bias"][:, None, None]})


def test_a_leaf_with_two_holders_is_refused(tmp_path):
    layer = dict.fromkeys("ab", Role("linear", (("weight",),)))
    with pytest.raises(ShapeError, match="are both the"):
        leaves_in(layer, dict.fromkeys("ab", zeros((3, 3), dtype_named("float32"))))
    path = written(distinct({"a": (9, 3), "b": (9, 3)}), tmp_path / "w.pt")
    with pytest.raises(FormatError, match="are both the"):
        converted(path, ".pdparams", roles={"**": "attention.in_proj_weight"})


@pytest.mark.parametrize("names", [*OWN_NAMES, ("q.kernel", "q.other")])
@pytest.mark.parametrize(("suffix", "convention"), [(".pdparams", "paddle"), (".safetensors", "nnx")])
def test_diff_pairs_own_names_by_name(names, suffix, convention, tmp_path):
    w = distinct(dict.fromkeys(names, (3, 3)))
    a = written(w, tmp_path / "a.pt")
    turned = converted(a, suffix, roles=LINEAR, convention=convention)
    assert pk.diff(a, a.with_suffix(suffix), roles=LINEAR).equal
    assert pk.diff(a.with_suffix(suffix), a, roles=LINEAR).equal
    for name in turned:
        b = written(turned | {name: turned[name] + 1}, tmp_path / f"b{suffix}", convention)
        assert [entry.other_name for entry in pk.diff(a, b, roles=LINEAR).differences] == [name]


@pytest.mark.parametrize("suffix", [".pdparams", ".msgpack"])
def test_exported_gluon_names_ask_for_roles_that_work(suffix, tmp_path):
    shapes = {"conv0_weight": (4, 3, 2, 2), "dense0_weight": (5, 4), "dense0_bias": (5,), "dense1_weight": (5, 5)}
    w = distinct(shapes)
    path = written(w, tmp_path / "w.params", "mxnet")
    with pytest.raises(OptionError, match="dense0_weight") as caught:
        converted(path, suffix)
    expected = w | {name: w[name].T for name in ("dense0_weight", "dense1_weight")}
    if suffix == ".msgpack":
        expected["conv0_weight"] = w["conv0_weight"].transpose(2, 3, 1, 0)
    np.testing.assert_equal(converted(path, suffix, roles=suggested(caught)), expected)
    np.testing.assert_equal(converted(path, ".pt"), w)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_unlabelled_paddle_weights_are_not_taken_for_torchs(suffix, tmp_path):
    vectors = ["fc.bias", "bn.weight", "bn.bias", "bn._mean", "bn._variance"]
    w, path = distinct({"fc.weight": (3, 3)} | dict.fromkeys(vectors, (3,))), tmp_path / f"w{suffix}"
    np.savez(path, **w) if suffix == ".npz" else save_file(w, path)
    with pytest.raises(OptionError, match='source_convention="paddle"'):
        converted(path, ".pt")
    assert np.array_equal(converted(path, ".pt", source_convention="paddle")["fc.weight"], w["fc.weight"].T)


def test_a_layer_norm_over_several_axes_is_flattened_for_paddle(tmp_path):
    w = distinct({"ln.weight": (3, 3), "ln.bias": (3, 3)})
    path = written(w, tmp_path / "w.pt")
    with pytest.raises(OptionError, match="layer_norm") as caught:
        converted(path, ".pdparams")
    found = converted(path, ".pdparams", roles=suggested(caught))
    np.testing.assert_equal(found, {name: value.ravel() for name, value in w.items()})
    assert pk.diff(path, tmp_path / "w.pdparams").equal
    assert pk.diff(tmp_path / "w.pdparams", path).equal


@pytest.mark.needs("paddle")
def test_paddle_loads_its_norms(tmp_path):
    import paddle

    w = distinct({"0.weight": (2, 3), "0.bias": (2, 3), "1.weight": (4,), "1.bias": (4,)})
    roles = {"0.weight": "layer_norm", "1.weight": "instance_norm"}
    converted(written(w, tmp_path / "w.pt"), ".pdparams", roles=roles)
    model = paddle.nn.Sequential(paddle.nn.LayerNorm([2, 3]), paddle.nn.InstanceNorm2D(4))
    assert model.set_state_dict(paddle.load(str(tmp_path / "w.pdparams"))) == ([], [])
    assert np.array_equal(model[0].weight.numpy(), w["0.weight"].ravel())
    assert np.array_equal(model[1].scale.numpy(), w["1.weight"])
