"""Load one ResNet-18 file into torch and Flax NNX, and check that both give the same logits."""

import sys

import numpy as np
import torch
from flax import nnx

import paramkit as pk
from examples.resnet18 import nnx_model, torch_model

WEIGHTS = "hf://timm/resnet18.a1_in1k"

in_torch = pk.load(WEIGHTS, into=torch_model.ResNet18().eval())

plan = pk.plan(WEIGHTS, into=pk.lazy(lambda: nnx_model.ResNet18(nnx.Rngs(0)), backend="jax"))
print(plan)
in_nnx = plan.apply()

images = np.random.default_rng(0).normal(size=(2, 3, 224, 224)).astype("float32")
expected = in_torch(torch.from_numpy(images)).detach().numpy()
found = np.asarray(in_nnx(images.transpose(0, 2, 3, 1)))
difference = np.abs(found - expected).max()
print(f"\nLargest difference between the logits of torch and Flax NNX: {difference:.1e}")
sys.exit(0 if difference < 1e-4 else "The logits differ.")
