"""Initialisers that draw every element independently."""

import math
from typing import Literal

from paramkit.errors import OptionError
from paramkit.init import sampler
from paramkit.init.base import Initializer, Site, fans
from paramkit.init.sampler import RandomSource
from paramkit.sources.base import Source

_FARTHEST_BOUND = 1000  # in standard deviations; past it, float32 resolves too few values of the tail


class Random(Initializer, frozen=True):
    @property
    def random(self) -> bool:
        return True


class Uniform(Random, frozen=True):
    """Values from `low` up to, but not including, `high`."""

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        self._check("low")
        self._check("high", self.low)

    def _source(self, site: Site) -> Source:
        return RandomSource(site, sampler.uniform(self.low, self.high, site.dtype))


class Normal(Random, frozen=True):
    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        self._check("mean")
        self._check("std", 0)

    def _source(self, site: Site) -> Source:
        return RandomSource(site, sampler.normal(self.mean, self.std, site.dtype))


class TruncatedNormal(Random, frozen=True):
    """A normal of this `mean` and `std`, kept from `mean + lower * std` to `mean + upper * std`."""

    mean: float = 0.0
    std: float = 1.0
    lower: float = -2.0
    upper: float = 2.0

    def __post_init__(self) -> None:
        self._check("mean")
        self._check("std", 0)
        self._check("lower", finite=False)
        self._check("upper", finite=False)
        if not (self.lower < self.upper and self.lower <= _FARTHEST_BOUND and self.upper >= -_FARTHEST_BOUND):
            raise OptionError(
                f"TruncatedNormal needs lower < upper, reaching to within {_FARTHEST_BOUND} of 0, not "
                f"{self.lower} and {self.upper}; both count standard deviations from the mean"
            )

    def _source(self, site: Site) -> Source:
        drawn = sampler.truncated_normal(self.mean, self.std, self.lower, self.upper, site.dtype)
        return RandomSource(site, drawn)


class _Xavier(Random, frozen=True):
    gain: float = 1.0

    def __post_init__(self) -> None:
        self._check("gain", 0)

    def _variance(self, site: Site) -> float:
        return 2 * self.gain * self.gain / sum(fans(site))


class XavierUniform(_Xavier, frozen=True):
    """Uniform with variance `2 gain^2 / (fan_in + fan_out)`; also called Glorot."""

    def _source(self, site: Site) -> Source:
        return _uniform(site, self._variance(site))


class XavierNormal(_Xavier, frozen=True):
    """Normal with variance `2 gain^2 / (fan_in + fan_out)`; also called Glorot."""

    def _source(self, site: Site) -> Source:
        return _normal(site, self._variance(site))


class _Kaiming(Random, frozen=True):
    negative_slope: float = 0.0
    mode: Literal["fan_in", "fan_out"] = "fan_in"

    def __post_init__(self) -> None:
        self._check("negative_slope")
        if self.mode not in ("fan_in", "fan_out"):
            raise OptionError(f'{type(self).__name__}\'s mode must be "fan_in" or "fan_out", not {self.mode!r}')

    def _variance(self, site: Site) -> float:
        fan = fans(site)[self.mode == "fan_out"]
        return 2 / ((1 + self.negative_slope * self.negative_slope) * fan)


class KaimingUniform(_Kaiming, frozen=True):
    """Uniform with variance `2 / ((1 + negative_slope^2) fan)`; also called He."""

    def _source(self, site: Site) -> Source:
        return _uniform(site, self._variance(site))


class KaimingNormal(_Kaiming, frozen=True):
    """Normal with variance `2 / ((1 + negative_slope^2) fan)`; also called He."""

    def _source(self, site: Site) -> Source:
        return _normal(site, self._variance(site))


class LecunUniform(Random, frozen=True):
    """Uniform with variance `1 / fan_in`."""

    def _source(self, site: Site) -> Source:
        return _uniform(site, 1 / fans(site)[0])


class LecunNormal(Random, frozen=True):
    """Normal with variance `1 / fan_in`."""

    def _source(self, site: Site) -> Source:
        return _normal(site, 1 / fans(site)[0])


def _uniform(site: Site, variance: float) -> Source:
    bound = math.sqrt(3 * variance)  # a square root is correctly rounded everywhere; `** 0.5` is not
    return RandomSource(site, sampler.uniform(-bound, bound, site.dtype))


def _normal(site: Site, variance: float) -> Source:
    return RandomSource(site, sampler.normal(0.0, math.sqrt(variance), site.dtype))
