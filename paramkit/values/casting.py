"""Which casts are allowed, and which values survive one."""

from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from paramkit.errors import OptionError
from paramkit.values.dtypes import Array, DType, Kind, bits_dtype, is_numpy_native, limits, name_of

Casting: TypeAlias = Literal["safe", "same_kind"]

_IEEE = ("float16", "bfloat16", "float32", "float64")
_FEW = 4096


def check_casting(casting: str) -> None:
    if casting not in ("safe", "same_kind"):
        raise OptionError(f'casting must be "safe" or "same_kind", not {casting!r}')


@cache
def refusal(source: DType, target: DType, casting: Casting) -> str | None:
    """Why `source` may not be cast to `target`, or None if it may."""
    have, want = limits(source), limits(target)
    if have.kind > want.kind:
        return f"expected {target}, found {source}, which is of a higher kind; convert the values first"
    if have.kind < want.kind or casting == "same_kind":
        return None
    if may_overflow(source, target) or have.mantissa_bits > want.mantissa_bits or have.tiniest < want.tiniest:
        return f'expected {target}, found {source}, which may lose precision; pass casting="same_kind" to allow it'
    return None


@cache
def may_overflow(source: DType, target: DType) -> bool:
    have, want = limits(source), limits(target)
    return have.lowest < want.lowest or have.highest > want.highest or have.has_infinity > want.has_infinity


def first_overflow(values: Array, target: DType) -> Any:
    """A value that `target` cannot hold, even rounded, or None if it holds them all."""
    if not values.size:
        return None
    want = limits(target)
    if name_of(values.dtype) in _IEEE and values.size > _FEW:
        # No float is larger than the one with the bits of them all. That takes one pass, and mostly settles it.
        bits = np.bitwise_or.reduce(values.view(bits_dtype(values.dtype)), axis=None)
        bound = abs(float(np.array(bits).view(values.dtype)))
        if want.lowest <= -bound and bound <= want.highest:
            return None
    if limits(values.dtype).kind == Kind.COMPLEX:
        values = np.stack([values.real, values.imag])
    elif values.dtype == np.float16 or not is_numpy_native(values.dtype):
        values = values.astype(np.float32)  # exact, and its reductions are vectorised
    low, high = values.min().item(), values.max().item()
    if want.lowest <= low and high <= want.highest:
        return None
    if want.kind == Kind.INTEGER:
        return low if low < want.lowest else high
    # NaN, infinity, or a value just past the limit that rounds back to it.
    with np.errstate(all="ignore"):
        cast = values.astype(target)
        lost = (np.isfinite(values) & ~np.isfinite(cast)) | (np.isinf(values) & ~np.isinf(cast))
    return values[lost][0].item() if lost.any() else None
