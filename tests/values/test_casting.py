"""The dtype table, checked against the values themselves."""

import itertools

import numpy as np
import pytest

from paramkit.sources.composite import cast_array
from paramkit.values.casting import first_overflow, refusal
from paramkit.values.dtypes import NAMES, dtype_named, limits

NARROW = [dtype_named(name) for name in NAMES if name != "bool" and dtype_named(name).itemsize <= 2]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_safe_means_lossless_and_no_overflow_goes_unnoticed(source):
    values = every_value(source)
    exact = values.astype("float64")
    finite = exact[np.isfinite(exact)]
    assert (finite.min(), finite.max()) == limits(source)[1:3]
    for target in NARROW:
        if limits(target).kind < limits(source).kind:
            assert refusal(source, target, "same_kind")
            continue
        cast = np.empty(values.shape, target)
        cast_array(cast, values)
        after = cast.astype("float64")
        if limits(target).kind == limits(source).kind:
            assert (refusal(source, target, "safe") is None) == np.array_equal(after, exact, equal_nan=True), target
        lost = after != exact if target.kind in "iu" else ~np.isfinite(after) & ~np.isnan(exact) & (after != exact)
        assert first_overflow(values[~lost], target) is None, target
        for index in itertools.islice(np.flatnonzero(lost), 0, None, 997):
            assert first_overflow(values[[0, index]], target) is not None, (target, exact[index])


def test_wide_integers_and_complex_parts():
    assert first_overflow(np.array([2**63], "uint64"), np.dtype("int64")) == 2**63
    assert first_overflow(np.array([2**63 - 1], "uint64"), np.dtype("int64")) is None
    assert first_overflow(np.array([1 + 1e300j]), np.dtype("complex64")) == 1e300
    assert first_overflow(np.array([np.nan, 1e300]), np.dtype("complex64")) == 1e300
