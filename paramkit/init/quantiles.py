"""Quantiles of the normal distribution that are the same, bit for bit, on every machine.

`exp`, `log` and `erf` differ between C libraries and CPUs, and compiled routines such as `np.interp` may fuse
a multiplication with an addition. So each step here is one correctly rounded IEEE operation.
"""

import math

import numpy as np

from paramkit.values.dtypes import Array

_STEPS = 1 << 17
_REACH = 64  # beyond z * z = mode * mode + 64, the density is under 2e-14 of its peak
_HALVINGS = 10


def normal_quantiles(lower: float, upper: float, probabilities: Array) -> Array:
    """Invert the distribution function of a standard normal that is truncated to [lower, upper].

    The density is summed on a fine grid and the sums are interpolated, which is good to 1e-7.
    """
    mode = min(max(lower, 0.0), upper)
    reach = math.sqrt(mode * mode + _REACH)
    lower, upper = max(lower, -reach), min(upper, reach)
    step = (upper - lower) / _STEPS
    middles = (np.arange(_STEPS) + 0.5) * step + lower
    density = _exp((mode - middles) * (mode + middles) * 0.5)
    below = np.concatenate([[0.0], np.cumsum(density)])  # unlike `sum`, it adds in one fixed order
    wanted = probabilities * below[-1]
    index = np.searchsorted(below, wanted, "right") - 1
    quantiles: Array = (index + (wanted - below[index]) / density[index]) * step + lower
    return quantiles


def _exp(x: Array) -> Array:
    """For -32 <= x <= 0: the Taylor series of a small fraction of x, squared repeatedly."""
    x = x / (1 << _HALVINGS)
    result = np.ones_like(x)
    for order in range(7, 0, -1):
        result = result * x / order + 1.0
    for _ in range(_HALVINGS):
        result *= result
    return result
