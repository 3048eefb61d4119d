"""GPT-2's weights from transformers' file into Flax NNX over 8 devices, and back."""

from flax import nnx

import paramkit as pk
from examples.gpt2.model import GPT2

WEIGHTS = "hf://openai-community/gpt2"
MAPPING = {
    "ignore": "h.*.attn.bias",  # causal masks
    "roles": {"**.c_*.weight": "linear_in_out"},  # transformers' Conv1D, which the file does not mark
}
MESH = pk.Mesh((8,), ("mp",))
ROWS, COLUMNS = pk.Layout(MESH, ("mp", None)), pk.Layout(MESH, (None, "mp"))
LAYOUTS = {"**.c_proj.kernel": ROWS, "**.kernel": COLUMNS, "*.embedding": COLUMNS, "**": pk.Layout(MESH, (None,))}
# Conv1D keeps Flax's order of axes, so only the names change.
BACK = {"**.kernel": "**.weight", "**.scale": "**.weight", "*.embedding": "*.weight"}


def lazy_model(**sizes):
    return pk.shard(pk.lazy(lambda: GPT2(nnx.Rngs(0), **sizes), backend="jax"), LAYOUTS)


def export(model, config, folder):
    """Make `folder` one that `from_pretrained` opens."""
    config.save_pretrained(folder)
    pk.save(model, folder / "model.safetensors", rename=BACK)
