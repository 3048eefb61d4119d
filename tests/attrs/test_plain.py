import collections
import enum
import json
import math

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paramkit.errors import FormatError, TreeError, UnsupportedError
from paramkit.values.plain import MAX_DEPTH, decode, encode

scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), st.text(), st.binary())
keys = st.recursive(scalars.filter(lambda key: key == key), lambda inner: st.lists(inner).map(tuple), max_leaves=4)
data = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)


def round_trips(value):
    yield decode(json.loads(json.dumps(encode(value), allow_nan=False)))
    yield decode(msgspec.json.decode(msgspec.json.encode(encode(value), order="sorted")))


def nested(depth):
    value = 0
    for level in range(depth):
        value = [[value], (value,), {"key": value}][level % 3]
    return value


@given(data)
def test_any_plain_data_returns_exactly(value):
    for back in round_trips(value):
        assert repr(back) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        [5, 5.0, True, 1, 1e-7, 1e22, -0.0, 5e-324, math.inf, -math.inf, math.nan, 2**63, -(2**63) - 1],
        [complex(-0.0, math.inf), complex(0.0, -0.0), "\udc80\ud83d\ude00", "inf", b"\x00\xff"],
        {"b": 0, "a": 1, 1: 2, "1": 3, None: 4, (1, ("a",)): 5, 1.5: 6, b"1": 7},
        [{"tuple": [1]}, {"float": "inf"}, {"dict": []}, {}, (), []],
        nested(MAX_DEPTH),
    ],
)
def test_awkward_values_return_exactly(value):
    for back in round_trips(value):
        assert repr(back) == repr(value)


def test_integers_longer_than_python_prints():
    assert list(round_trips(-(7**20000))) == [-(7**20000)] * 2


@pytest.mark.parametrize(
    "kind",
    [np.bool_, np.uint8, np.int64, np.float16, np.float64, np.complex64, np.str_, ml_dtypes.bfloat16],
)
def test_numpy_scalars_keep_their_class(kind):
    for value in kind(3), np.bytes_(b"a"):
        for back in round_trips({value: value}):
            ((key, item),) = back.items()
            assert type(key) is type(item) is type(value)
            assert key == item == value


@pytest.mark.parametrize(
    "value",
    [{1}, np.zeros(2), np.datetime64("2020"), enum.IntEnum("Colour", "red").red, collections.OrderedDict()],
)
def test_other_classes_are_refused_by_place(value):
    with pytest.raises(UnsupportedError, match=rf"extra\['a'\]\[1\]: .* found {type(value).__name__}"):
        encode({"a": [0, value]}, "extra")


def test_cycles_and_deep_nesting_are_refused():
    cycle = []
    cycle += [cycle, cycle]
    for value in cycle, nested(MAX_DEPTH + 1):
        with pytest.raises(TreeError, match="64 deep"):
            encode(value)
    with pytest.raises(FormatError, match="64 deep"):
        decode([encode(nested(MAX_DEPTH))])


@pytest.mark.parametrize(
    "jsonable",
    [
        {},
        {"set": [1]},
        {"tuple": "ab"},
        {"tuple": [], "dict": []},
        {"dict": ["ab"]},
        {"dict": [[[1], 2]]},
        {"dict": [["a", 1], ["a", 2]]},
        {"int": 5},
        {"float": "pi"},
        {"str": "ff"},
        {"numpy": ["object", "0000000000000000"]},
        {"numpy": ["float32", "00"]},
        {"numpy": ["int8", "0000"]},
    ],
)
def test_damaged_forms_are_format_errors(jsonable):
    with pytest.raises(FormatError, match="step is damaged"):
        decode(jsonable, "step")
