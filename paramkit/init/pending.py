"""Lazy data: an initialiser with the shape and dtype that it will fill."""

from typing import Any

import msgspec
import numpy as np

from paramkit.errors import OptionError, ShapeError, UnsupportedError
from paramkit.init import computed, constants, distributions
from paramkit.init.base import Initializer
from paramkit.values.dtypes import DType, as_dtype
from paramkit.values.regions import PartialShape, as_shape

_NAMED: dict[str, Initializer] = {
    "zeros": constants.Zeros(),
    "ones": constants.Ones(),
    "identity": constants.Identity(),
    "uniform": distributions.Uniform(),
    "normal": distributions.Normal(),
    "truncated_normal": distributions.TruncatedNormal(),
    "xavier_uniform": distributions.XavierUniform(),
    "xavier_normal": distributions.XavierNormal(),
    "kaiming_uniform": distributions.KaimingUniform(),
    "kaiming_normal": distributions.KaimingNormal(),
    "lecun_uniform": distributions.LecunUniform(),
    "lecun_normal": distributions.LecunNormal(),
    "orthogonal": computed.Orthogonal(),
}


class Pending(msgspec.Struct, frozen=True):
    """Values that do not exist yet. None in `shape` is a size that is still unknown."""

    init: Initializer
    shape: PartialShape
    dtype: DType


def initializer(init: Any, shape: Any, dtype: Any = "float32") -> Pending:
    """Data for a parameter that takes no memory until it is filled. `init` is as for `as_initializer`."""
    if shape is None:
        raise ShapeError("a shape has one entry per axis, such as (5, None) for an unknown second size")
    return Pending(as_initializer(init), as_shape(shape), as_dtype(dtype))


def as_initializer(value: Any) -> Initializer:
    """An Initializer from itself, a name such as "xavier_uniform", a number, or a function of the shape."""
    if isinstance(value, Initializer):
        return value
    if isinstance(value, str):
        if value not in _NAMED:
            raise OptionError(f"no initialiser is called {value!r}; use one of {', '.join(_NAMED)}")
        return _NAMED[value]
    if isinstance(value, int | float | complex | np.generic):
        return constants.Constant(value)  # type: ignore[arg-type]
    if isinstance(value, type) and issubclass(value, Initializer):
        raise UnsupportedError(f"expected an initialiser, found its class; write {value.__name__}()")
    if callable(value):
        return computed.Function(value)
    raise UnsupportedError(f"expected an initialiser, its name, a number or a function, found {type(value).__name__}")
