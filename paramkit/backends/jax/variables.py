"""Flax NNX is optional, so its types are looked up only once it is imported."""

import sys
from functools import cache
from typing import Any

import jax
import numpy as np

from paramkit.errors import UnsupportedError


def imported_nnx() -> Any:
    return sys.modules.get("flax.nnx")


def is_variable(value: Any) -> bool:
    cls: Any = type(value)
    return _is_variable_type(cls)


@cache
def _is_variable_type(cls: type) -> bool:
    """By type, since `isinstance` runs Python code for both NNX's and JAX's classes."""
    return (nnx := imported_nnx()) is not None and issubclass(cls, nnx.Variable)


@cache
def _is_array_type(cls: type) -> bool:
    return issubclass(cls, jax.Array | jax.ShapeDtypeStruct | np.ndarray)


def value_of(tensor: Any) -> Any:
    """The array, or the ShapeDtypeStruct that stands for one."""
    if not is_variable(tensor):
        return tensor
    value = tensor.get_raw_value()
    cls: Any = type(value)
    if _is_array_type(cls) or isinstance(value, jax.Array):
        return value
    if isinstance(value, jax.Ref):
        return value[...]
    if isinstance(value, bool | int | float | complex | np.generic):
        return jax.numpy.asarray(value)
    raise UnsupportedError(f"a {type(tensor).__name__} that holds a {type(value).__name__} is no tensor")


def is_key(value: Any) -> bool:
    return not isinstance(value.dtype, np.dtype) and bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))
