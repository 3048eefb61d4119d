"""Initialisers that involve no chance."""

import sys
from functools import lru_cache

import numpy as np
from msgspec.structs import force_setattr

from paramkit.errors import DTypeError, RangeError, UnsupportedError
from paramkit.init.base import Initializer, Site, check_matrix
from paramkit.sources.base import Source
from paramkit.values.casting import first_overflow
from paramkit.values.dtypes import Array, DType, Kind, limits
from paramkit.values.regions import Region, Shape


class Zeros(Initializer, frozen=True):
    def _source(self, site: Site) -> Source:
        return _Filled(site.shape, _scalar(0, site.dtype))


class Ones(Initializer, frozen=True):
    def _source(self, site: Site) -> Source:
        return _Filled(site.shape, _scalar(1, site.dtype))


class Constant(Initializer, frozen=True):
    """One number everywhere. An integer dtype takes whole numbers only."""

    value: complex

    def __post_init__(self) -> None:
        value = self.value.item() if isinstance(self.value, np.generic) else self.value
        if not isinstance(value, int | float | complex):
            raise UnsupportedError(f"Constant's value must be one number, not {type(value).__name__}")
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise RangeError("Constant's value is an integer beyond any dtype")
        force_setattr(self, "value", value + 0)  # -0.0 equals 0.0, so it must give the same values

    def _source(self, site: Site) -> Source:
        return _Filled(site.shape, _scalar(self.value, site.dtype))


class Identity(Initializer, frozen=True):
    """`gain` on the diagonal of a matrix, or at the centre of each diagonal kernel of a convolution."""

    gain: float = 1.0

    def __post_init__(self) -> None:
        self._check("gain")

    def _source(self, site: Site) -> Source:
        check_matrix(site.shape)
        return _Diagonal(site.shape, _scalar(0, site.dtype), _scalar(self.gain, site.dtype))


@lru_cache(maxsize=256)
def _scalar(value: complex, dtype: DType) -> Array:
    kind, lowest, highest = limits(dtype)[:3]
    if value.imag and kind != Kind.COMPLEX:
        raise DTypeError(f"{dtype} cannot hold the complex number {value}; use a complex dtype")
    if kind >= Kind.FLOAT:
        wide = np.array([value], np.complex128) if value.imag else np.array([value.real], np.float64)
        if first_overflow(wide, dtype) is None:
            return wide.astype(dtype).reshape(())
    elif value.real % 1 != 0:
        raise DTypeError(f"{dtype} cannot hold {value}; use a whole number or a floating-point dtype")
    elif lowest <= value.real <= highest:
        return np.array(int(value.real), dtype)
    raise RangeError(f"{dtype} holds {lowest} to {highest}, not {value}; use a wider dtype")


class _Filled(Source):
    __slots__ = ("_value",)

    def __init__(self, shape: Shape, value: Array) -> None:
        super().__init__(shape, value.dtype)
        self._value = value

    def read(self, region: Region, out: Array) -> None:
        out[...] = self._value


class _Diagonal(_Filled):
    __slots__ = ("_gain",)

    def __init__(self, shape: Shape, zero: Array, gain: Array) -> None:
        super().__init__(shape, zero)
        self._gain = gain

    def read(self, region: Region, out: Array) -> None:
        super().read(region, out)
        rows, columns, *kernel = region
        centre = [size // 2 - axis.start for size, axis in zip(self.shape[2:], kernel, strict=True)]
        if all(0 <= index < size for index, size in zip(centre, out.shape[2:], strict=True)):
            diagonal = np.arange(max(rows.start, columns.start), min(rows.stop, columns.stop))
            out[(diagonal - rows.start, diagonal - columns.start, *centre)] = self._gain
