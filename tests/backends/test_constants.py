"""The frameworks' dtypes and devices in a tree."""

import importlib

import numpy as np
import pytest

import paramkit as pk

CONSTANTS = {
    "numpy": lambda np: [np.float32, np.dtype("int8")],
    "torch": lambda torch: [torch.float32, torch.device("cpu"), torch.strided, torch.channels_last],
    "jax": lambda jax: [jax.numpy.float32, jax.numpy.bfloat16, jax.devices()[0]],
    "mindspore": lambda ms: [ms.float32, ms.bool_],
    "paddle": lambda paddle: [paddle.float32, paddle.CPUPlace()],
    "mxnet": lambda mx: [mx.cpu(), mx.cpu(1)],
}


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(name)) for name in CONSTANTS])
def constants(request):
    return CONSTANTS[request.param](importlib.import_module(request.param))


def test_they_are_constants_of_a_tensor_tree(constants):
    tree = pk.TensorTree({"x": np.zeros(2), "options": list(constants)})
    assert tree.paths() == ["x"]
    assert tree.update({"x": np.ones(2), "options": list(constants)})["x"].sum() == 2
    with pytest.raises(ValueError, match=r"the constant options\.0 changed"):
        tree.update({"x": np.ones(2), "options": constants[::-1]})


@pytest.mark.parametrize("suffix", ["safetensors", "pt", "pdparams", "ckpt", "params", "msgpack", "npz"])
def test_saving_one_is_refused_by_name(constants, suffix, tmp_path):
    for constant in constants:
        with pytest.raises(pk.ParamkitError, match="chosen"):
            pk.save({"x": np.zeros(2, "float32"), "chosen": constant}, tmp_path / f"state.{suffix}")
    assert not list(tmp_path.iterdir())
