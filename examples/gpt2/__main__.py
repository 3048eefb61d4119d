"""Load GPT-2 into Flax NNX over 8 devices, check it against transformers, and hand its weights back."""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
from flax import nnx
from transformers import GPT2LMHeadModel

import paramkit as pk
from examples.gpt2 import port

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

plan = pk.plan(port.WEIGHTS, into=port.lazy_model(), **port.MAPPING)
print(plan)
model = plan.apply()
shards = model.h[0].attn.c_attn.kernel[...].addressable_shards
print(f"\nThe first attention kernel lies in {len(shards)} pieces of {shards[0].data.shape}.")

tokens = np.array([[464, 3139, 286, 4881, 318]], "int32")  # "The capital of France is"
original = GPT2LMHeadModel.from_pretrained(port.WEIGHTS.removeprefix("hf://"))
expected = original(torch.from_numpy(tokens)).logits.detach().numpy()
difference = np.abs(nnx.jit(lambda model, tokens: model(tokens))(model, tokens) - expected).max()
print(f"Largest difference between the logits of transformers and Flax NNX: {difference:.1e}")

with tempfile.TemporaryDirectory() as folder:
    port.export(model, original.config, Path(folder))
    returned = GPT2LMHeadModel.from_pretrained(folder)(torch.from_numpy(tokens)).logits.detach().numpy()
change = np.abs(returned - expected).max()
print(f"Largest difference after the way back: {change:.1e}")
sys.exit(0 if max(difference, change) < 1e-3 else "The logits differ.")
