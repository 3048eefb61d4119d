"""Initialisers: values that say how to fill a tensor, with the same result in every framework."""

from paramkit.init.base import Initializer, Site
from paramkit.init.computed import Function, Orthogonal
from paramkit.init.constants import Constant, Identity, Ones, Zeros
from paramkit.init.distributions import (
    KaimingNormal,
    KaimingUniform,
    LecunNormal,
    LecunUniform,
    Normal,
    TruncatedNormal,
    Uniform,
    XavierNormal,
    XavierUniform,
)
from paramkit.init.pending import as_initializer

__all__ = [
    "Constant",
    "Function",
    "Identity",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "LecunNormal",
    "LecunUniform",
    "Normal",
    "Ones",
    "Orthogonal",
    "Site",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "Zeros",
    "as_initializer",
]
