"""The dtypes that paramkit knows. NumPy's own `kind` and `can_cast` are wrong for bfloat16 and float8."""

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from paramkit.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class Limits(NamedTuple):
    """What a dtype can hold. For a complex dtype, what each of its two parts can."""

    kind: Kind
    lowest: float
    highest: float
    mantissa_bits: int = 0
    tiniest: float = 1
    has_infinity: bool = False


def _float(mantissa_bits: int, highest: float, tiniest_exponent: int, has_infinity: bool = True) -> Limits:
    return Limits(Kind.FLOAT, -highest, highest, mantissa_bits, 2.0**tiniest_exponent, has_infinity)


_FLOAT32 = _float(23, (2 - 2.0**-23) * 2.0**127, -149)
_FLOAT64 = _float(52, (2 - 2.0**-52) * 2.0**1023, -1074)
_NUMPY = {
    "bool": Limits(Kind.BOOL, 0, 1),
    **{f"int{n}": Limits(Kind.INTEGER, -(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"uint{n}": Limits(Kind.INTEGER, 0, 2**n - 1) for n in (8, 16, 32, 64)},
    "float16": _float(10, 65504, -24),
    "float32": _FLOAT32,
    "float64": _FLOAT64,
    "complex64": _FLOAT32._replace(kind=Kind.COMPLEX),
    "complex128": _FLOAT64._replace(kind=Kind.COMPLEX),
}
_ML_DTYPES = {
    "bfloat16": _float(7, (2 - 2.0**-7) * 2.0**127, -133),
    "float8_e4m3fn": _float(3, 448, -9, has_infinity=False),
    "float8_e4m3fnuz": _float(3, 240, -10, has_infinity=False),
    "float8_e5m2": _float(2, 57344, -16),
    "float8_e5m2fnuz": _float(2, 57344, -17, has_infinity=False),
    "float8_e8m0fnu": _float(0, 2.0**127, -127, has_infinity=False)._replace(lowest=2.0**-127),
}
_LIMITS = _NUMPY | _ML_DTYPES
NAMES = tuple(_LIMITS)


@cache
def dtype_named(name: str) -> DType:
    if name in _NUMPY:
        return np.dtype(name)
    if name in _ML_DTYPES:
        import ml_dtypes  # slow to import, and most models never need it

        scalar: type = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    raise DTypeError(f"dtype {name!r} is not supported; use one of {', '.join(NAMES)}")


@cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy computes in Python on every call."""
    return dtype.name


def as_dtype(value: Any) -> DType:
    """A name, scalar type or NumPy dtype as a supported dtype in this machine's byte order."""
    if isinstance(value, np.dtype):
        return dtype_named(name_of(value))
    if isinstance(value, str) and value in _LIMITS:
        return dtype_named(value)
    try:
        name = str(value) if value is None else np.dtype(value).name
    except (TypeError, ValueError):
        name = str(value)
    return dtype_named(name)


def limits(dtype: DType) -> Limits:
    return _LIMITS[name_of(dtype)]


def bits_dtype(dtype: DType) -> DType:
    """The signed integer of the same width, which carries values through a library that lacks `dtype`."""
    return dtype_named(f"int{dtype.itemsize * 8}")


def is_numpy_native(dtype: DType) -> bool:
    return name_of(dtype) in _NUMPY
