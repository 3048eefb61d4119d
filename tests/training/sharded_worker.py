"""One of two processes that train the network of `formula` on DTensors, split unevenly or replicated."""

import sys

import torch
from torch import distributed
from torch.distributed.tensor import Shard, distribute_tensor

import paramkit as pk
from tests.support import kits
from tests.training import formula, loops

distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
model, mesh = formula.model(kits.get("torch")), pk.Mesh((2,), ("x",))
by_rows, by_columns, whole = (pk.Layout(mesh, axes) for axes in (("x", None), (None, "x"), (None,)))
pk.shard(model, {"1.weight": by_columns, "3.weight": by_columns, "*.weight": by_rows, "*.bias": whole})
assert pk.training.export_attrs(model) == formula.RULES
optimizer = pk.training.optimizer(model, torch.optim.SGD, lr=0.1)
inputs = distribute_tensor(torch.tensor(formula.INPUTS), model[0].weight.device_mesh, [Shard(0)])
for _ in range(5):
    optimizer.zero_grad()
    loops.forward(model, torch.tanh, inputs).full_tensor().backward()
    optimizer.step()
found = {name: parameter.detach().full_tensor().numpy() for name, parameter in model.named_parameters()}
formula.assert_close(found, formula.trained([0.1] * 5))
distributed.destroy_process_group()
