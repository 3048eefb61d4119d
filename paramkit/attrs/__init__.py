"""Training attributes: plain values that say how a parameter is trained."""

from paramkit.attrs.rules import (
    Clip,
    ClipByGlobalNorm,
    ClipByNorm,
    ClipByValue,
    DecoupledDecay,
    ErrorClipByValue,
    L1Decay,
    L2Decay,
    Regularizer,
)
from paramkit.attrs.value import DEFAULT, Attrs

__all__ = [
    "DEFAULT",
    "Attrs",
    "Clip",
    "ClipByGlobalNorm",
    "ClipByNorm",
    "ClipByValue",
    "DecoupledDecay",
    "ErrorClipByValue",
    "L1Decay",
    "L2Decay",
    "Regularizer",
]
