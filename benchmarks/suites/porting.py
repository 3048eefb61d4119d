"""Real models: the GPT-2 and BERT examples, against a careful loop that does the same."""

import re

import numpy as np
import safetensors

import paramkit as pk
from paramkit.checkpoints.hub import download

SIZES = ("500MB",)
_BERT_NAMES = {
    r"^bert\.(embeddings\.)?": "",
    r"^LayerNorm": "norm",
    r"\.layer\.": ".layers.",
    r"attention\.self\.([qkv])\w+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "linear1",
    r"output\.dense": "linear2",
    r"output\.LayerNorm": "norm2",
    r"pooler\.dense": "pooler",
    r"gamma$": "weight",
    r"beta$": "bias",
}


def run(bench):
    if bench.backend in ("jax", "paddle"):
        (_gpt2 if bench.backend == "jax" else _bert)(bench)


def _compare_into_lazy(bench, case, build, ours, loop):
    """Building the lazy model is the same work for both, so it is not timed."""
    models = []

    def rebuild():
        models[:] = [build()]

    peers = {"safetensors loop": lambda: loop(models[0])}
    bench.compare(case, lambda: ours(models[0]), peers, before=rebuild)


def _gpt2(bench):
    import jax
    from flax import nnx

    from examples.gpt2 import port

    path = download(port.WEIGHTS)

    def loop(model):
        with safetensors.safe_open(path, "np") as file:
            for keys, variable in nnx.to_flat_state(nnx.state(model)):
                leaf = "bias" if keys[-1] == "bias" else "weight"
                array, wanted = file.get_tensor(".".join(map(str, (*keys[:-1], leaf)))), variable.get_raw_value()
                assert array.shape == wanted.shape
                variable.set_raw_value(jax.device_put(array, wanted.sharding))
        return jax.block_until_ready(nnx.state(model))

    def ours(model):
        return jax.block_until_ready(nnx.state(pk.load(path, into=model, **port.MAPPING)))

    _compare_into_lazy(bench, "GPT-2 over 8 devices", port.lazy_model, ours, loop)


def _bert(bench):
    from examples.bert import port

    path = download(port.WEIGHTS)

    def loop(model):
        targets = dict(model.named_parameters())
        with safetensors.safe_open(path, "np") as file:
            for name in [name for name in file.keys() if not name.startswith("cls.")]:  # noqa: SIM118
                array = file.get_tensor(name)
                for pattern, replacement in _BERT_NAMES.items():
                    name = re.sub(pattern, replacement, name)
                is_linear = array.ndim == 2 and "embeddings" not in name
                targets.pop(name).set_value(np.ascontiguousarray(array.T) if is_linear else array)
        assert not targets
        return model

    _compare_into_lazy(bench, "BERT", port.lazy_model, lambda model: pk.load(path, into=model, **port.MAPPING), loop)
