"""Every common layer, converted with no model at hand, gets the names and values of its framework's own."""

import dataclasses

import numpy as np
import pytest

import paramkit as pk
from paramkit.checkpoints.checkpoint import as_checkpoint
from paramkit.values.role import BOOKKEEPING
from tests.porting.layers import BACKENDS, gap, maker
from tests.porting.layers.reference import CASES, GATES

# Only the target's own layer could say that it is stored so. These need `pk.load` into a model.
UNUSUAL = {("mindspore", "batch_norm3d"), ("equinox", "conv_transpose2d-grouped")}


def is_usual(convention, name):
    case = CASES[name]
    is_layer_of_cells = case.kind in GATES and case.layers > {"equinox": 0, "linen": 1}.get(convention, case.layers)
    return (convention, name) not in UNUSUAL and not is_layer_of_cells and not gap(convention, name)


def layers():
    for convention, backend in BACKENDS.items():
        usual = [name for name in CASES if is_usual(convention, name)]
        yield from (pytest.param(convention, name, marks=pytest.mark.needs(backend)) for name in usual)


def entries(source):
    found = as_checkpoint(source).items()
    return {name.removeprefix("params.").removeprefix("batch_stats."): s for name, s in found if s.role != BOOKKEEPING}


@pytest.mark.parametrize(("convention", "name"), list(layers()))
def test_there_and_back(convention, name, tmp_path):
    weights = CASES[name].weights()
    case = dataclasses.replace(CASES[name], variant=False)
    layer = pk.load(weights, into=maker(convention).build(case), convention="torch")
    other = "mxnet" if convention == "torch" else "torch"
    pk.save(layer, tmp_path / "there", convention=other)
    assert pk.diff(layer, tmp_path / "there").equal
    pk.save(pk.open(tmp_path / "there"), tmp_path / "back", convention=convention)
    own, back = entries(layer), entries(tmp_path / "back")
    assert back.keys() == own.keys()
    for key in own:
        assert np.array_equal(back[key], own[key]), key


@pytest.mark.parametrize("name", ["lstm-stacked-both-ways", "gru-both-ways", "rnn-square", "lstm-cell", "attention"])
@pytest.mark.parametrize("suffix", [".pdparams", ".params", ".ckpt"])
def test_composite_layers_are_known_by_their_names(name, suffix, tmp_path):
    weights = {f"net.{key}": value for key, value in CASES[name].weights().items()}
    pk.save(weights, tmp_path / f"w{suffix}", source_convention="torch")
    roles = {"net.out_proj.weight": "attention"} if name == "attention" else None
    pk.save(pk.open(tmp_path / f"w{suffix}"), tmp_path / "w.pt", roles=roles)
    back = pk.load(tmp_path / "w.pt")
    assert back.keys() == weights.keys()
    assert all(np.array_equal(back[key], weights[key]) for key in weights)


@pytest.mark.parametrize(
    ("name", "message"),
    [("gru-cell", "has no bias_hh_n"), ("attention-square", "only a live model or a paramkit file gives their number")],
)
def test_what_has_no_exact_counterpart_is_refused(name, message, tmp_path):
    with pytest.raises(pk.ParamkitError, match=message):
        pk.save(CASES[name].weights(), tmp_path / "w.msgpack", convention="nnx", source_convention="torch")
    assert not list(tmp_path.iterdir())
