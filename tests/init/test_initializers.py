import copy
import math
import pickle

import numpy as np
import pytest

from paramkit import init
from paramkit.errors import DTypeError, OptionError, RangeError, ShapeError, UnsupportedError
from paramkit.init.pending import Pending, initializer
from tests.init.drawing import source, values

FIXED = ["zeros", "ones", "identity"]
RANDOM = ["uniform", "normal", "truncated_normal", "orthogonal"] + [
    f"{family}_{form}" for family in ("xavier", "kaiming", "lecun") for form in ("uniform", "normal")
]


@pytest.mark.parametrize("name", FIXED + RANDOM)
def test_named_initialisers(name):
    one = init.as_initializer(name)
    assert type(one) is getattr(init, name.title().replace("_", ""))
    assert len({one, type(one)(), pickle.loads(pickle.dumps(one)), copy.deepcopy(one)}) == 1
    assert one.random == (name in RANDOM)
    assert one.random != np.array_equal(values(one, (4, 3)), values(one, (4, 3), seed=1))
    for shape in (0, 3), (3, 0), (2, 3, 0):
        assert values(one, shape).shape == shape


def test_initialisers_are_frozen_and_compare_by_class():
    assert init.Normal(0, np.float32(1)) == init.Normal() != init.Uniform()
    with pytest.raises(AttributeError):
        init.Normal().std = 2


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.1, "float64"),
        (0.1, "bfloat16"),
        (-math.inf, "float16"),
        (2.0, "int8"),
        (2**64 - 1, "uint64"),
        (True, "bool"),
        (1 + 2j, "complex64"),
        (np.float16(3), "complex64"),
    ],
)
def test_constants(value, dtype):
    for shape in (), (2, 3):
        filled = values(init.as_initializer(value), shape, dtype)
        assert (filled.dtype.name, filled.shape) == (dtype, shape)
        assert (filled == np.array(value).astype(filled.dtype)).all()


@pytest.mark.parametrize("one", [init.Normal(0.1, 0), init.TruncatedNormal(0.1, 0), init.Uniform(0.1, 0.1)])
def test_no_spread_gives_a_constant(one):
    assert (values(one, (9,)) == np.float32(0.1)).all()


def test_identity_by_regions():
    matrix, kernel = source(init.Identity(2), (4, 6), "int32"), source(init.Identity(), (3, 2, 3, 5))
    dirac = np.zeros((3, 2, 3, 5))
    dirac[:, :, 1, 2] = np.eye(3, 2)
    for index in np.s_[...], np.s_[1:3, 2:], np.s_[2:, :1]:
        np.testing.assert_array_equal(np.asarray(matrix[index]), 2 * np.eye(4, 6)[index])
    for index in np.s_[...], np.s_[1:, :, 1:, 2:3], np.s_[:, :, 2:], np.s_[..., :2]:
        np.testing.assert_array_equal(np.asarray(kernel[index]), dirac[index])


@pytest.mark.parametrize("shape", [(6, 6), (9, 4), (4, 9), (4, 2, 3)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_orthogonal(shape, dtype, tolerance):
    matrix = values(init.Orthogonal(2), shape, dtype).reshape(shape[0], -1)
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, 4 * np.eye(min(matrix.shape)), atol=tolerance)


def test_orthogonal_prefers_no_sign():
    corners = [values(init.Orthogonal(), (3, 3), seed=seed)[0, 0] for seed in range(200)]
    assert 70 < np.sum(np.array(corners) > 0) < 130


def test_a_function_with_rng_is_random_and_reproducible():
    laplace = init.as_initializer(lambda shape, rng: rng.laplace(size=shape))
    whole = values(laplace, (5, 4))
    assert laplace.random
    assert np.array_equal(np.asarray(source(laplace, (5, 4))[1:3].T), whole[1:3].T)
    for site in {"seed": 1}, {"path": "other"}:
        assert not np.array_equal(values(laplace, (5, 4), **site), whole)


def test_a_function_gets_only_what_it_names():
    assert not init.Function(np.ones).random
    assert values(init.Function(np.zeros), (2,), "bool").tolist() == [False, False]
    assert values(init.Function(lambda shape, *, dtype: [dtype.itemsize]), (1,), "int16").tolist() == [2]


def test_a_function_may_reuse_its_buffer():
    buffer = np.zeros(3, np.float32)
    first = source(init.Function(lambda shape: buffer), (3,))
    buffer += 1
    assert not np.asarray(first).any()


@pytest.mark.parametrize(
    ("one", "shape", "dtype", "error"),
    [
        (init.Normal(), (2,), "int32", DTypeError),
        (init.Uniform(), (2,), "bool", DTypeError),
        (init.Normal(), (2,), "complex64", DTypeError),
        (init.Orthogonal(), (2, 2), "int32", DTypeError),
        (init.Constant(0.5), (2,), "int32", DTypeError),
        (init.Constant(math.nan), (2,), "int32", DTypeError),
        (init.Constant(1j), (2,), "float32", DTypeError),
        (init.Identity(0.5), (2, 2), "int32", DTypeError),
        (init.Function(lambda shape: [0.5]), (1,), "int32", DTypeError),
        (init.Function(lambda shape: [1j]), (1,), "float32", DTypeError),
        (init.Function(lambda shape: None), (), "float32", DTypeError),
        (init.Constant(300), (2,), "int8", RangeError),
        (init.Constant(2), (2,), "bool", RangeError),
        (init.Constant(1e6), (2,), "float16", RangeError),
        (init.Constant(math.inf), (2,), "float8_e4m3fn", RangeError),
        (init.Zeros(), (2,), "float8_e8m0fnu", RangeError),
        (init.Normal(), (2,), "float8_e8m0fnu", RangeError),
        (init.Normal(std=2e4), (2,), "float16", RangeError),
        (init.Normal(std=100), (2,), "float8_e4m3fn", RangeError),
        (init.Normal(std=1e38), (2,), "float32", RangeError),
        (init.Normal(std=1e-40), (2,), "float64", RangeError),
        (init.Uniform(0, 1e5), (2,), "float16", RangeError),
        (init.Uniform(-1e308, 1e308), (2,), "float64", RangeError),
        (init.Uniform(1 + 1e-9, 1 + 2e-9), (2,), "float64", RangeError),
        (init.TruncatedNormal(std=4e4), (2,), "float16", RangeError),
        (init.Orthogonal(1e6), (2, 2), "float16", RangeError),
        (init.Function(lambda shape: [1e6]), (1,), "float16", RangeError),
        (init.Function(lambda shape: [2]), (1,), "bool", RangeError),
        (init.XavierUniform(), (2,), "float32", ShapeError),
        (init.Orthogonal(), (2,), "float32", ShapeError),
        (init.Identity(), (), "float32", ShapeError),
        (init.Function(lambda shape: 1.0), (2,), "float32", ShapeError),
    ],
)
@pytest.mark.filterwarnings("error")
def test_problems_are_raised_by_path_before_any_read(one, shape, dtype, error):
    with pytest.raises(error, match=rf"cannot fill layer\.weight with {type(one).__name__}"):
        source(one, shape, dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: init.Normal(std=-1), OptionError, "Normal's std"),
        (lambda: init.Normal(mean=math.nan), OptionError, "mean"),
        (lambda: init.Normal(std="1"), UnsupportedError, "std"),
        (lambda: init.Uniform(1, 0), OptionError, "high"),
        (lambda: init.TruncatedNormal(lower=2), OptionError, "lower < upper"),
        (lambda: init.TruncatedNormal(lower=1e9, upper=2e9), OptionError, "within 1000"),
        (lambda: init.KaimingNormal(mode="in"), OptionError, "fan_in"),
        (lambda: init.Constant([1, 2]), UnsupportedError, "one number"),
        (lambda: init.Constant(10**400), RangeError, "beyond"),
        (lambda: init.Function(lambda key, shape: 0), UnsupportedError, "takes the shape"),
        (lambda: init.Function(3), UnsupportedError, "takes the shape"),
        (lambda: init.as_initializer("glorot"), OptionError, "xavier_uniform"),
        (lambda: init.as_initializer(init.Zeros), UnsupportedError, r"Zeros\(\)"),
        (lambda: init.as_initializer(np.ones(2)), UnsupportedError, "found ndarray"),
        (lambda: initializer("ones", (2, -1)), ShapeError, "None marks"),
        (lambda: initializer("ones", None), ShapeError, "one entry per axis"),
        (lambda: initializer("ones", (2,), "float33"), DTypeError, "float33"),
    ],
)
def test_senseless_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pending_data_is_a_frozen_value():
    pending = initializer("ones", [10**12, None])
    assert {pending} == {Pending(init.Ones(), (10**12, None), np.dtype("float32"))}
    assert pickle.loads(pickle.dumps(pending)) == pending
    with pytest.raises(AttributeError):
        pending.shape = (1,)
