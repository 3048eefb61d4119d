"""Unmodified transformers models, built lazily."""

import subprocess
import sys

import pytest

import paramkit as pk

pytestmark = pytest.mark.needs("torch")

CASES = {
    "openai-community/gpt2": ("GPT2LMHeadModel", {"rename": {"**": "transformer.**"}, "ignore": "h.*.attn.bias"}),
    "google-bert/bert-base-uncased": ("BertForMaskedLM", {"ignore": ["bert.pooler.**", "cls.seq_relationship.**"]}),
}


@pytest.mark.parametrize("name", CASES)
def test_logits_equal_from_pretrained(name):
    import torch
    import transformers

    cls, options = getattr(transformers, CASES[name][0]), CASES[name][1]
    reference = cls.from_pretrained(name).eval()
    model = pk.lazy(lambda: cls(reference.config), backend="torch").eval()
    assert all(p.is_meta for p in model.parameters())
    pk.load(f"hf://{name}", into=model, **options)
    tokens = torch.tensor([[101, 2023, 2003, 1037, 3231, 102]])
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    torch.testing.assert_close(model(tokens).logits, reference(tokens).logits, atol=1e-4, rtol=0)


def small(kind):
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=24, num_key_value_heads=2, **sizes)
    auto = transformers.AutoModelForMaskedLM if kind == "bert" else transformers.AutoModelForCausalLM
    return auto.from_config(config).eval()


@pytest.mark.parametrize("kind", ["gpt2", "bert", "llama"])
def test_a_saved_model_opens_in_transformers_and_in_a_lazy_model(kind, tmp_path):
    import torch

    model, tokens = small(kind), torch.tensor([[1, 2, 3, 4]])
    model.config.save_pretrained(tmp_path)
    pk.save(model, tmp_path / "model.safetensors")
    for loaded in type(model).from_pretrained(tmp_path), pk.load(tmp_path, into=pk.lazy(lambda: small(kind), "torch")):
        torch.testing.assert_close(loaded(tokens).logits, model(tokens).logits)


def test_a_meta_model_with_computed_buffers_is_refused():
    import torch

    with torch.device("meta"):
        model = small("bert")
    with pytest.raises(ValueError, match=r"position_ids.*pk\.lazy"):
        pk.load(small("bert"), into=model)


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units")
def test_seven_billion_parameters_build_in_under_100_mb():
    program = """
import math, resource, paramkit as pk
from transformers import LlamaConfig, LlamaForCausalLM
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
model = pk.lazy(lambda: LlamaForCausalLM(LlamaConfig(num_hidden_layers=34)), backend="torch")
print(sum(p.numel() for p in model.parameters()), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    count, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert count > 7e9
    assert kilobytes < 100_000
