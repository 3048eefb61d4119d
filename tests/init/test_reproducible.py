"""Values depend on the seed, the path and the index, and on nothing else."""

import hashlib
import math
import subprocess
import sys

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from paramkit import init
from paramkit.init import stream
from paramkit.sources import threads
from tests.init.drawing import source, values

DRAWN = [init.Uniform(-1, 3), init.Normal(1, 0.02), init.TruncatedNormal(std=0.02)]

# A change to any of these changes every model that users have initialised.
GOLDEN = {
    init.Uniform(): (0.6222357153892517, "657944d3173d93fe"),
    init.Uniform(-0.1, 0.3): (0.1488942801952362, "ed62082bfb939eb1"),
    init.Normal(): (1.0223149061203003, "83a1abef385196b0"),
    init.Normal(0.5, 0.02): (0.5204463005065918, "16c4504d78925c95"),
    init.TruncatedNormal(std=0.02): (0.018653519451618195, "edac7bb471b5046e"),
    init.TruncatedNormal(1, 3, 0.5, math.inf): (5.952872276306152, "5aa5ecd8efee267e"),
    init.XavierUniform(): (0.00946952123194933, "b5b30f2687661ebc"),
    init.XavierNormal(): (0.0228625126183033, "4c6b4a1b847c953b"),
    init.KaimingUniform(0.1): (0.018852123990654945, "5f23e9a253e776c2"),
    init.KaimingNormal(mode="fan_out"): (0.02639605663716793, "3bc56331c7f52c81"),
    init.LecunUniform(): (0.013396951369941235, "60f8ec5fd9ee1036"),
    init.LecunNormal(): (0.03234460949897766, "eb07ee800590cc9a"),
}


# MXNet's environment is the one with NumPy 1.23.
@pytest.mark.parametrize("environment", ["new", pytest.param("old", marks=pytest.mark.needs("mxnet"))])
@pytest.mark.parametrize("one", GOLDEN, ids=repr)
def test_golden_values(one, environment):
    drawn = values(one, (1000, 333, 3), seed=42)
    assert (drawn[0, 0, 0].item(), hashlib.sha256(drawn).hexdigest()[:16]) == GOLDEN[one]


def test_the_words_are_those_that_the_manual_describes():
    state, words = xxhash.xxh3_128_intdigest(b"ff:a.b"), []
    for _ in range(4):
        high, low = state >> 64, state % 2**64 | 1
        high = (high ^ high >> 32) * 0xDA942042E4DD58B5 % 2**64
        output = (high ^ high >> 48) * low % 2**64
        words += [output % 2**32, output >> 32]
        state = (state * 0xDA942042E4DD58B5 + 0x5851F42D4C957F2D14057B7EF767814F) % 2**128
    expected = np.array(words, np.uint32).view(np.int32).astype(np.float32) / np.float32(2**31)
    np.testing.assert_array_equal(values(init.Uniform(-1, 1), (8,), seed=255, path="a.b"), expected)


@st.composite
def regions(draw):
    shapes = [
        (),
        (1,),
        (300_001,),
        (7, 5),
        (3, 40_001),
        (701, 401),
        (3, 5, 17_001),
        (9, 11, 3, 3),
        (2, 3, 99_999),
    ]
    shape = draw(st.sampled_from(shapes))
    starts = [draw(st.integers(0, size - 1)) for size in shape]
    cuts = [slice(a, draw(st.integers(a + 1, size))) for a, size in zip(starts, shape, strict=True)]
    return shape, tuple(draw(st.sampled_from([cut, slice(0, n)])) for cut, n in zip(cuts, shape, strict=True))


@pytest.mark.parametrize("one", DRAWN, ids=repr)
@given(regions(), st.sampled_from(["dense", "transposed", "gaps"]), st.sampled_from(["float32", "float16"]))
def test_any_region_into_any_strides(one, case, strides, dtype):
    shape, region = case
    expected = values(one, (math.prod(shape),)).reshape(shape)[(*region, ...)].astype(dtype)
    out = np.zeros(expected.shape, dtype, order="F" if strides == "transposed" else "C")
    if strides == "gaps":
        out = np.flip(np.zeros((*expected.shape, 2), dtype))[..., 0]
    source(one, shape, dtype).read(region, out)
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("one", DRAWN, ids=repr)
def test_thread_count_makes_no_difference(one, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    alone = values(one, (2049, 2047))
    monkeypatch.setattr(threads, "thread_count", lambda: 8)
    assert np.array_equal(values(one, (2049, 2047)), alone)
    assert np.array_equal(np.asarray(source(one, (2049, 2047)).T), alone.T)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("one", DRAWN, ids=repr)
def test_other_dtypes_are_the_rounded_float32_draw(one, dtype):
    drawn = values(one, (300, 200), dtype)
    assert drawn.tobytes() == values(one, (300, 200)).astype(drawn.dtype).tobytes()
    assert np.isfinite(drawn.astype(np.float32)).all()


@pytest.mark.parametrize(
    ("shape", "index", "most"),
    [
        ((10**6, 10**6), np.s_[-3:, -4:], 12),
        ((100, 10**5), np.s_[:, 5:13], 800),
        ((1000, 1000), np.s_[10:20, 5:13], 10_000),
    ],
)
def test_a_region_draws_little_more_than_it_needs(shape, index, most, monkeypatch):
    counts, draw = [], stream.draw
    monkeypatch.setattr(stream, "draw", lambda *given: counts.append(given[-1]) or draw(*given))
    part = np.asarray(source(init.Normal(), shape)[index])
    assert part.size <= sum(counts) <= most


def test_far_rows_do_not_repeat_near_ones():
    rows = [np.asarray(source(init.Normal(), (2**20, 2**20))[row, :8]) for row in (0, 2**12, 2**13, 2**19)]
    assert len(np.unique(rows)) == 32


def test_every_seed_and_path_has_its_own_stream():
    sites = [(0, ""), (1, "1.w"), (17, ".w"), (-1, "1.w"), (2**64 + 1, "1.w"), (1, "\udc80"), (1, "1.w ")]
    assert len({values(init.Normal(), (4,), seed=seed, path=path).tobytes() for seed, path in sites}) == 7


def test_importing_builds_no_table():
    code = "from paramkit.init import shapers; assert not shapers.normal.cache_info().currsize"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
