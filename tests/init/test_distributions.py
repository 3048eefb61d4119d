"""The seeds are fixed, and each tolerance is about four standard errors."""

import math
import statistics
from functools import cache

import numpy as np
import pytest

from paramkit import init
from paramkit.init import sampler
from paramkit.init.quantiles import normal_quantiles
from paramkit.sources.engine import Sink, copy
from tests.init.drawing import source, values

COUNT = 1 << 21
FLOAT32 = np.dtype(np.float32)


def above(z):
    return math.erfc(z / math.sqrt(2)) / 2


def truncated_cdf(lower, upper):
    return lambda z: (above(lower) - above(z)) / (above(lower) - above(upper))


@cache
def normal_sample():
    return values(init.Normal(), (COUNT,), "float64")


@pytest.mark.parametrize(
    ("one", "cdf"),
    [
        (init.Uniform(-1, 3), lambda x: (x + 1) / 4),
        (init.Normal(3, 0.5), lambda x: 1 - above((x - 3) / 0.5)),
        (init.TruncatedNormal(1, 0.02), lambda x: truncated_cdf(-2, 2)((x - 1) / 0.02)),
        *(
            (init.TruncatedNormal(0, 1, *bounds), truncated_cdf(*bounds))
            for bounds in [(-100, 100), (0, math.inf), (-0.001, 0.002), (10, 12)]
        ),
    ],
    ids=lambda one: repr(one) if isinstance(one, init.Initializer) else "",
)
def test_kolmogorov_smirnov(one, cdf):
    every = 64
    ordered = np.sort(values(one, (COUNT,)))[::every].tolist()
    distance = max(abs(cdf(x) - index * every / COUNT) for index, x in enumerate(ordered))
    assert (distance + every / COUNT) * math.sqrt(COUNT) < 1.95


@pytest.mark.parametrize(("power", "moment", "variance"), [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)])
def test_moments_of_the_normal(power, moment, variance):
    assert abs(np.mean(normal_sample() ** power) - moment) < 4 * math.sqrt(variance / COUNT)


@pytest.mark.parametrize("one", [init.Normal(), init.TruncatedNormal(0, 1, -100, 100)], ids=repr)
def test_the_tails_are_real(one):
    count, found = 40_000_000, []
    copy([(source(one, (count,)), Sink(lambda _, chunk: found.append(chunk[np.abs(chunk) > 3])))])
    tails = np.concatenate(found)
    edges = [3, 3.25, 3.5, 3.6, 3.7, 3.8, 4, 4.25, 4.5, 5, 99]
    expected = -count * np.diff([above(z) for z in edges])
    for side in tails, -tails:
        counted = np.histogram(side, edges)[0]
        assert (np.abs(counted - expected) < 4 * np.sqrt(expected)).all()
        assert side.max() > 5


def test_values_are_not_confined_to_a_table():
    assert len(np.unique(normal_sample()[:200_000])) > 198_000


def uncorrelated(a, b):
    return all(abs(np.corrcoef(a**power, b**power)[0, 1]) < 4 / math.sqrt(len(a)) for power in (1, 2))


@pytest.mark.parametrize("lag", [1, 2, 3, 768, 1 << 12, 1 << 16, 1 << 17, 1 << 19])
def test_no_correlation_along_a_tensor(lag):
    assert uncorrelated(normal_sample()[lag:], normal_sample()[:-lag])


@pytest.mark.parametrize("site", [{"seed": 1}, {"seed": 2**32}, {"path": "layer.weighu"}, {"path": ""}])
def test_no_correlation_between_seeds_or_paths(site):
    assert uncorrelated(normal_sample(), values(init.Normal(), (COUNT,), "float64", **site))


def test_the_first_values_of_many_tensors_are_independent():
    firsts = np.array([values(init.Normal(), (2,), path=f"h.{index}.bias") for index in range(5000)])
    assert abs(firsts.std() - 1) < 0.03
    assert uncorrelated(firsts[1:, 0], firsts[:-1, 0])
    assert uncorrelated(firsts[:, 0], firsts[:, 1])


def extreme_draws(drawn):
    """What the lowest and highest words give in every cell: the rarest values that can occur."""
    tops = np.array([0x0000, 0x0FFF, 0x7000, 0x7FFF, 0x8000, 0x8FFF, 0xFFFF], np.uint32)
    words = (tops[:, None] << 16 | np.arange(1 << 16, dtype=np.uint32)).view(np.int32)
    out = np.empty(words.shape, np.float32)
    for row, target in zip(words, out, strict=True):
        drawn.fill(row, target)
    return out.min().item(), out.max().item()


@pytest.mark.parametrize(
    ("low", "high"), [(0.0, 1.0), (-0.1, 0.1), (0.1, 0.3), (-1.0, 1.0), (1000.0, 1000.001), (-3e38, 3e38)]
)
def test_uniform_reaches_its_bounds_and_never_passes_them(low, high):
    least, most = extreme_draws(sampler.uniform(low, high, FLOAT32))
    assert low <= least < most < high
    assert (least, most) == pytest.approx((low, high), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("mean", "std"), [(0.0, 1.0), (0.0, 0.02), (0.1, 0.3), (-1000.1, 0.007)])
@pytest.mark.parametrize(("lower", "upper"), [(-2.0, 2.0), (0.0, 0.1)])
def test_truncated_normal_reaches_its_bounds_and_never_passes_them(mean, std, lower, upper):
    low, high = mean + lower * std, mean + upper * std
    least, most = extreme_draws(sampler.truncated_normal(mean, std, lower, upper, FLOAT32))
    assert low <= least < most <= high
    assert (least, most) == pytest.approx((low, high), rel=1e-6, abs=1e-6)


def test_the_normal_reaches_six_sigma():
    assert extreme_draws(sampler.normal(0.0, 1.0, FLOAT32)) == pytest.approx((-6, 6), abs=0.01)


def test_quantiles_agree_with_the_standard_library():
    probabilities = np.array([2.0**-29, 1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
    expected = [statistics.NormalDist().inv_cdf(p) for p in probabilities]
    np.testing.assert_allclose(normal_quantiles(-math.inf, math.inf, probabilities), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "shape", "fan_in", "fan_out"),
    [
        ("linear", (30, 20), 20, 30),
        ("embedding", (30, 20), 20, 30),
        ("conv", (8, 4, 3, 5), 60, 120),
        (None, (8, 4, 3), 12, 24),
        ("conv_transpose", (8, 4, 3, 5), 120, 60),
    ],
)
def test_scales_follow_the_fans(kind, shape, fan_in, fan_out):
    for uniform, normal, options, variance in [
        (init.XavierUniform, init.XavierNormal, {"gain": 3}, 18 / (fan_in + fan_out)),
        (init.KaimingUniform, init.KaimingNormal, {}, 2 / fan_in),
        (init.KaimingUniform, init.KaimingNormal, {"negative_slope": 2, "mode": "fan_out"}, 0.4 / fan_out),
        (init.LecunUniform, init.LecunNormal, {}, 1 / fan_in),
    ]:
        for scaled, unit in (uniform, init.Uniform(-math.sqrt(3), math.sqrt(3))), (normal, init.Normal()):
            expected = values(unit, shape) * math.sqrt(variance)
            np.testing.assert_allclose(values(scaled(**options), shape, kind=kind), expected, rtol=1e-6)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"])
def test_scales_are_torchs(name):
    import torch

    generator = torch.Generator().manual_seed(0)
    theirs = getattr(torch.nn.init, name + "_")(torch.empty(256, 64, 3, 3), generator=generator)
    ours = values(init.as_initializer(name), (256, 64, 3, 3), kind="conv")
    assert ours.std() == pytest.approx(theirs.std().item(), rel=0.01)
