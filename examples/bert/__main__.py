"""Load BERT into Paddle, and check it against transformers, layer by layer."""

import sys

import numpy as np
import paddle
import torch
from transformers import BertModel

import paramkit as pk
from examples.bert import port

plan = pk.plan(port.WEIGHTS, into=port.lazy_model(), **port.MAPPING)
print(plan)
model = plan.apply()
model.eval()

tokens = np.array([[101, 1996, 3007, 1997, 2605, 2003, 103, 1012, 102]])  # "The capital of France is [MASK]."
original = BertModel.from_pretrained(port.WEIGHTS.removeprefix("hf://"))
pairs = zip(original(torch.from_numpy(tokens)).values(), model(paddle.to_tensor(tokens)), strict=True)
difference = max(np.abs(expected.detach().numpy() - found.numpy()).max() for expected, found in pairs)
print(f"\nLargest difference between the outputs of transformers and Paddle: {difference:.1e}")

rename = {pattern.removeprefix("bert."): new for pattern, new in port.RENAME.items()}
comparison = pk.porting.compare(original, model, tokens, rename=rename)
print(comparison)
sys.exit(0 if difference < 1e-3 and comparison.ok else "The outputs differ.")
