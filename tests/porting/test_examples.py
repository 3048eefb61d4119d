"""Real transformers, from the Hub into another framework, with transformers' own outputs."""

import subprocess
import sys
from pathlib import Path

import pytest


def printed_by(example):
    """Each example exits with an error unless its outputs are within 1e-3."""
    done = subprocess.run(
        [sys.executable, "-m", f"examples.{example}"], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.needs("torch", "jax")
def test_gpt2_goes_into_nnx_over_eight_devices_and_back():
    text = printed_by("gpt2")
    assert "148 tensors" in text
    assert "8 pieces of (768, 288)" in text
    assert "caution" not in text


@pytest.mark.needs("torch", "paddle")
def test_bert_goes_into_paddle():
    text = printed_by("bert")
    assert "199 tensors" in text
    assert "outputs agree" in text
