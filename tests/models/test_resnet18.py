"""The main job: one real file into five frameworks, with torch's logits in each."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import paramkit as pk

WEIGHTS = "hf://timm/resnet18.a1_in1k"
IMAGES = (np.arange(3 * 224 * 224) ** 2 % 1009 / 252 - 2).astype("float32").reshape(1, 3, 224, 224)
# MXNet cannot share an environment with torch, so torch's logits are kept, and checked where torch is.
TORCH_LOGITS = Path(__file__).parents[1] / "data" / "resnet18_logits.npy"

MODELS = {
    "torch": lambda: import_module("examples.resnet18.torch_model").ResNet18(),
    "jax": lambda: import_module("examples.resnet18.nnx_model").ResNet18(import_module("flax.nnx").Rngs(0)),
    "mindspore": lambda: import_module("tests.models.mindspore_resnet").ResNet18(),
    "paddle": lambda: import_module("paddle.vision.models").resnet18(),
    "mxnet": lambda: import_module("mxnet.gluon.model_zoo.vision").resnet18_v1(),
}
GLUON_PATHS = {"conv1.*": "features.0.*", "bn1.*": "features.1.*", "fc.*": "output.*"} | {
    f"layer{stage}.*.{old}.**": f"features.{stage + 3}.*.{new}.**"
    for stage in range(1, 5)
    for old, new in {"conv1": "body.0", "bn1": "body.1", "conv2": "body.3", "bn2": "body.4"}.items()
}
GLUON_PATHS |= {f"layer{stage}.**": f"features.{stage + 3}.**" for stage in range(2, 5)}


def logits(kit, model):
    return np.asarray(model(IMAGES.transpose(0, 2, 3, 1))) if kit.name == "jax" else kit.call(model, IMAGES)


@pytest.mark.parametrize("lazily", [False, True])
def test_the_file_loads(framework, lazily):
    build = MODELS[framework.name]
    model = pk.lazy(build, framework.name) if lazily else build()
    pk.load(WEIGHTS, into=model, rename=GLUON_PATHS if framework.name == "mxnet" else None)
    np.testing.assert_allclose(logits(framework, model), np.load(TORCH_LOGITS), atol=1e-4, rtol=0)


def test_a_live_model_loads(framework, other):
    if framework is other:
        source = pk.load(WEIGHTS, into=MODELS[other.name](), rename=GLUON_PATHS if other.name == "mxnet" else None)
    else:
        source = pk.load(WEIGHTS, into=pk.lazy(MODELS[other.name], other.name))
    model = pk.load(source, into=pk.lazy(MODELS[framework.name], framework.name))
    np.testing.assert_allclose(logits(framework, model), np.load(TORCH_LOGITS), atol=1e-4, rtol=0)


@pytest.mark.needs("torch")
def test_the_kept_logits_are_those_of_torchs_own_loader():
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = MODELS["torch"]().eval()
    model.load_state_dict(load_file(hf_hub_download(WEIGHTS.removeprefix("hf://"), "model.safetensors")))
    np.testing.assert_allclose(model(torch.from_numpy(IMAGES)).detach(), np.load(TORCH_LOGITS), atol=2e-5, rtol=0)


def test_hub_addresses():
    with pk.open(WEIGHTS) as whole, pk.open(f"{WEIGHTS}@main/model.safetensors") as named:
        assert len(whole) == len(named) == 122
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        pk.open(f"{WEIGHTS}/absent.bin")
    with pytest.raises(ValueError, match="owner/name"):
        pk.open("hf://resnet18")
