"""Setting attributes by pattern, exporting them and averaging, without a framework."""

import json

import numpy as np
import pytest

import paramkit as pk
from paramkit.attrs import DEFAULT, L2Decay
from paramkit.errors import FormatError, NotFoundError, OptionError, ShapeError, TreeError, UnsupportedError
from paramkit.training import Average, apply_attrs, export_attrs, set_attrs

FROZEN = pk.Attrs(trainable=False)


@pytest.fixture
def tree():
    tied = pk.Parameter(np.ones(2))
    return {"encoder": {"weight": tied, "bias": pk.Parameter(1.0)}, "head": {"weight": tied}, "mask": np.ones(2)}


def test_each_field_follows_its_first_rule_and_a_dict_changes_only_its_fields(tree):
    set_attrs(tree, {"**": pk.Attrs(regularizer=L2Decay(1))})
    assert set_attrs(tree, {"head.*": {"lr_scale": 2}, "**": {"lr_scale": 3}, "*.bias": {"trainable": False}}) is tree
    scaled, frozen = pk.Attrs(lr_scale=2, regularizer=L2Decay(1)), FROZEN.replace(lr_scale=3, regularizer=L2Decay(1))
    assert export_attrs(tree) == {"encoder.weight": scaled, "encoder.bias": frozen, "head.weight": scaled}


def test_whole_attributes_set_the_fields_that_are_left(tree):
    set_attrs(tree, {"**": {"regularizer": L2Decay(1)}})
    set_attrs(tree, {"**": {"lr_scale": 2}, "*.bias": FROZEN})
    assert export_attrs(tree)["encoder.bias"] == FROZEN.replace(lr_scale=2)


def test_tied_names_may_repeat_a_rule(tree):
    exported = export_attrs(tree)
    assert export_attrs(set_attrs(set_attrs(tree, {"**": FROZEN}), exported)) == exported


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ({"decoder.*": FROZEN}, OptionError, "no parameter matches 'decoder"),
        ({"head.*": {"trainable": True}}, OptionError, r"'head\.\*' would set nothing"),
        ({"head.*": DEFAULT}, OptionError, "would set nothing"),
        ({"head.*": {}}, OptionError, "would set nothing"),
        ({"mask": FROZEN}, OptionError, "no parameter matches 'mask'"),
        ({"head.*": {"lr_scale": -1}}, OptionError, r"head\.\*: lr_scale must be"),
        ({"head.*": {"frozen": True}}, UnsupportedError, "no attribute 'frozen'"),
        ({"head.*": False}, UnsupportedError, "expected pk.Attrs or a dict"),
    ],
)
def test_a_bad_rule_changes_nothing(tree, rule, error, message):
    with pytest.raises(error, match=message):
        set_attrs(tree, {"**": FROZEN} | rule)
    assert set(export_attrs(tree).values()) == {DEFAULT}


def test_applying_reports_what_the_model_lacks(tree):
    assert apply_attrs(tree, {"bias": FROZEN, "scale": FROZEN}, "encoder.") == (["bias"], ["scale"])
    with pytest.warns(UserWarning, match="no attributes were applied: expected parameters called mask, found encoder"):
        assert apply_attrs(tree, {"mask": FROZEN}) == ([], ["mask"])
    assert export_attrs(tree) == {"encoder.weight": DEFAULT, "encoder.bias": FROZEN, "head.weight": DEFAULT}


@pytest.mark.parametrize(("prefix", "frozen"), [("body", "body.w"), ("net1_", "net1_w")])
def test_a_prefix_gets_a_dot_only_if_it_finds_nothing_without(prefix, frozen):
    tree = {"body": {"w": pk.Parameter(1.0)}, "net1_w": pk.Parameter(1.0), "net1_": {"w": pk.Parameter(1.0)}}
    assert apply_attrs(tree, {"w": FROZEN, "b": FROZEN}, prefix) == (["w"], ["b"])
    assert [name for name, attrs in export_attrs(tree).items() if attrs == FROZEN] == [frozen]


def test_tied_names_must_agree(tree):
    with pytest.raises(OptionError, match="are one parameter"):
        apply_attrs(tree, {"encoder.bias": FROZEN, "encoder.weight": FROZEN, "head.weight": DEFAULT})
    assert set(export_attrs(tree).values()) == {DEFAULT}


def test_the_exported_file_is_plain_json(tree, tmp_path):
    export_attrs(set_attrs(tree, {"**.bias": FROZEN}), tmp_path / "attrs.json")
    assert json.loads((tmp_path / "attrs.json").read_text())["attrs"]["encoder.bias"]["trainable"] is False


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xff\x00", "is not what export_attrs writes"),
        (b'{"paramkit_attrs": 2, "attrs": {}}', "is not what export_attrs writes"),
        (b'{"paramkit_attrs": 1, "attrs": {"a": ' + b"[" * 100_000, "is not what export_attrs writes"),
        (
            b'{"paramkit_attrs": 1, "attrs": {"head.weight": {"trainable": false}, "b": {"clip": {"kind": "X"}}}}',
            "b: cannot read attributes.*clip.kind",
        ),
    ],
    ids=["binary", "version", "deep", "kind"],
)
def test_a_bad_file_changes_nothing(tree, tmp_path, content, message):
    (tmp_path / "attrs.json").write_bytes(content)
    with pytest.raises(FormatError, match=message):
        apply_attrs(tree, tmp_path / "attrs.json")
    assert set(export_attrs(tree).values()) == {DEFAULT}


def test_other_bad_arguments(tree, tmp_path):
    with pytest.raises(NotFoundError):
        apply_attrs(tree, tmp_path / "absent.json")
    with pytest.raises(UnsupportedError, match="'a' with a dict"):
        apply_attrs(tree, {"a": {"trainable": False}})
    with pytest.raises(UnsupportedError, match="one framework that has optimisers, found those of numpy"):
        pk.training.optimizer(tree, object)
    with pytest.raises(OptionError, match="decay must be below 1"):
        Average(tree, 1)


def test_an_average_of_bare_arrays_and_ties(tree):
    average = Average({**tree, "other": np.ones(1)}, 0.5, attrs={"other": {"model_average": False}})
    assert set(average.names) == {"encoder.weight", "head.weight", "encoder.bias", "mask"}
    tree["mask"][:] = 3
    tree["head"]["weight"].set_data(np.full(2, 5.0))
    average.update(tree)
    with pytest.raises(ShapeError, match="mask"):
        average.update(tree | {"mask": np.ones(1)})
    with pytest.raises(TreeError, match="lacks"):
        average.update({"mask": np.ones(2)})
    found = {name: np.asarray(source).tolist() for name, source in average.weights(tree).items()}
    assert found == {"encoder.weight": [3, 3], "encoder.bias": 1, "head.weight": [3, 3], "mask": [2, 2]}
