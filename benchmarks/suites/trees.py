"""Collecting and replacing 10,000 leaves, against torch's pytree."""

import paramkit as pk

SIZES = ("5,000",)


def run(bench):
    if bench.backend != "torch":
        return
    import torch
    from torch.utils import _pytree as pytree

    data = {
        f"block{i}": {"weights": [torch.zeros(1) for _ in range(8)], "state": (torch.zeros(1), torch.zeros(1))}
        for i in range(1000)
    }
    tree = pk.TensorTree(data)

    def theirs():
        leaves, structure = pytree.tree_flatten(data)
        return pytree.tree_unflatten(leaves[::-1], structure)

    bench.compare("collect and replace 10,000 leaves", lambda: tree.replace(tree.tensors()[::-1]), {"pytree": theirs})
