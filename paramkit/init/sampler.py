"""Random values as a Source: a standard distribution, moved and scaled in float32, then rounded."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from paramkit.errors import DTypeError, RangeError
from paramkit.init import shapers
from paramkit.init.base import Site
from paramkit.init.shapers import BATCH, Shaper
from paramkit.init.stream import draw, draw_box, stream_key
from paramkit.sources.base import Source
from paramkit.sources.composite import cast_array
from paramkit.sources.engine import batches
from paramkit.sources.memory import copy_array
from paramkit.values.casting import first_overflow
from paramkit.values.dtypes import Array, DType, Kind, limits
from paramkit.values.regions import Region, dense_strides, split

_FLOAT32 = np.dtype(np.float32)
_SMALLEST_NORMAL = float(np.finfo(_FLOAT32).tiny)
_STAGED = 1 << 19


class Sampler(NamedTuple):
    shaper: Shaper
    steps: tuple[tuple[Callable[..., object], Array], ...]  # ufuncs, each with its second operand

    def fill(self, words: Array, out: Array) -> None:
        self.shaper.fill(words, out)
        for ufunc, operand in self.steps:
            ufunc(out, operand, out=out)


@lru_cache(maxsize=4096)
def uniform(low: float, high: float, dtype: DType) -> Sampler:
    below_high = math.nextafter(high, low)
    return _sampler(shapers.UNIFORM, (low + high) / 2, high - low, low, below_high, dtype)


@lru_cache(maxsize=4096)
def normal(mean: float, std: float, dtype: DType) -> Sampler:
    return _sampler(shapers.normal(), mean, std, -math.inf, math.inf, dtype)


@lru_cache(maxsize=64)
def truncated_normal(mean: float, std: float, lower: float, upper: float, dtype: DType) -> Sampler:
    low, high = (mean + lower * std, mean + upper * std) if std else (-math.inf, math.inf)
    return _sampler(shapers.truncated(lower, upper), mean, std, low, high, dtype)


def check_floating(dtype: DType) -> None:
    if limits(dtype).kind != Kind.FLOAT:
        raise DTypeError(f"random values need a real floating-point dtype, not {dtype}; use a Function")


def _sampler(shaper: Shaper, centre: float, spread: float, low: float, high: float, dtype: DType) -> Sampler:
    """Every step is monotonic, so following the shaper's extremes proves that all values are in range."""
    check_floating(dtype)
    if spread and spread * shaper.unit < _SMALLEST_NORMAL:  # some libraries make the CPU flush these to zero
        raise RangeError(f"values are drawn in float32, which is too coarse for a spread of {spread}")
    with np.errstate(all="ignore"):
        scale, shift = _rounded(spread * shaper.unit, -math.inf), np.array(centre, _FLOAT32)
        floor, ceiling = _rounded(low, math.inf), _rounded(high, -math.inf)
        ends = np.array(shaper.extremes, _FLOAT32) * scale + shift
    if floor > ceiling and spread:
        raise RangeError(f"values are drawn in float32, which has none from {low} to {high}")
    if not (abs(spread) < math.inf and np.isfinite(ends).all()):
        raise RangeError("values are drawn in float32, which they would overflow; narrow the distribution")
    steps: list[tuple[Callable[..., object], Array]] = [(np.multiply, scale)]
    if centre or not spread:  # adding 0.0 clears the sign of -0.0
        steps.append((np.add, shift))
    for ufunc, bound in (np.maximum, floor), (np.minimum, ceiling):
        if spread and (ufunc(ends, bound) != ends).any():
            steps.append((ufunc, bound))
            ends = ufunc(ends, bound)
    if (value := first_overflow(ends, dtype)) is not None:
        raise RangeError(f"values reach {value:.4g}, which {dtype} cannot hold; narrow them or widen the dtype")
    return Sampler(shaper, tuple(steps))


def _rounded(value: float, direction: float) -> Array:
    """The nearest float32 that does not lie on the other side of `value` from `direction`."""
    nearest = np.array(value, _FLOAT32)
    wrong_side = float(nearest) < value if direction > 0 else float(nearest) > value
    return np.array(np.nextafter(nearest, np.array(direction, _FLOAT32))) if wrong_side else nearest


class RandomSource(Source):
    __slots__ = ("_sampler", "_key")

    def __init__(self, site: Site, sampler: Sampler) -> None:
        self.shape, self.dtype, self.convention, self.role = site.shape, site.dtype, None, None
        self._sampler = sampler
        self._key = stream_key(site.seed, site.path)

    def read(self, region: Region, out: Array) -> None:
        if out.dtype == _FLOAT32 and out.flags.c_contiguous:
            self._fill(region, out)
            return
        for part in split(out.shape, _STAGED):
            target = out[part] if part else out
            staged = np.empty(target.shape, _FLOAT32)
            self._fill(_within(region, part), staged)
            if target.flags.c_contiguous:
                cast_array(target, staged)
            else:
                copy_array(target, staged.astype(self.dtype, copy=False))

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        """Shaping costs a dozen calls however few the words, so those of one distribution are shaped together."""
        alike: dict[int, list[tuple[Self, Array]]] = defaultdict(list)
        for job in jobs:
            alike[id(job[0]._sampler)].append(job)
        for group in alike.values():
            for run in batches([out.size for _, out in group], BATCH):
                words = np.concatenate([draw(source._key, 0, out.size) for source, out in group[run]])
                values, (first, _) = np.empty(len(words), _FLOAT32), group[0]
                first._sampler.fill(words, values)
                values, offset = values.astype(first.dtype, copy=False), 0
                for _, out in group[run]:
                    out[...] = np.ndarray(out.shape, out.dtype, values, offset)
                    offset += out.nbytes

    def _fill(self, region: Region, out: Array) -> None:
        if out.size <= BATCH and out.shape == self.shape:
            self._sampler.fill(draw(self._key, 0, out.size), out.ravel())
            return
        strides = dense_strides(self.shape, 1)
        for part in split(out.shape, BATCH):
            target = out[part]
            corner = sum([axis.start * s for axis, s in zip(_within(region, part), strides, strict=True)])
            self._sampler.fill(draw_box(self._key, corner, target.shape, strides), target.ravel())


def _within(region: Region, part: Region) -> Region:
    """`part`, which counts from the corner of `region`, counted from the corner of the tensor."""
    return tuple([slice(r.start + p.start, r.start + p.stop) for r, p in zip(region, part, strict=True)])
