"""Flax NNX is optional, so its types are looked up only once it is imported."""

import sys
from typing import Any

import jax
import numpy as np

from paramkit.errors import UnsupportedError


def imported_nnx() -> Any:
    return sys.modules.get("flax.nnx")


def is_variable(value: Any) -> bool:
    return (nnx := imported_nnx()) is not None and isinstance(value, nnx.Variable)


def value_of(tensor: Any) -> Any:
    """The array, or the ShapeDtypeStruct that stands for one."""
    if not is_variable(tensor):
        return tensor
    value = tensor.get_raw_value()
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray):
        return value
    if isinstance(value, jax.Ref):
        return value[...]
    if isinstance(value, bool | int | float | complex | np.generic):
        return jax.numpy.asarray(value)
    raise UnsupportedError(f"a {type(tensor).__name__} that holds a {type(value).__name__} is no tensor")


def is_key(value: Any) -> bool:
    return not isinstance(value.dtype, np.dtype) and bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))
