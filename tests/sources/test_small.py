"""Small tensors are read, drawn and checked together, and each gets what it would alone."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.values.dtypes import dtype_named


@pytest.fixture
def arrays():
    """Some are large, so that leaving them out makes wide gaps."""
    random = np.random.default_rng(0)
    shapes = [(200, 90) if index % 50 == 7 else random.integers(0, 40, index % 4) for index in range(600)]
    return {f"t{index}": np.asarray(random.normal(size=shape), "float32") for index, shape in enumerate(shapes)}


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_transposes_and_casts_with_gaps_and_repeats(tmp_path, arrays, dtype):
    pk.save(arrays, tmp_path / "w")
    checkpoint = pk.open(tmp_path / "w")
    picks = {f"{copy}{name}": name for copy in "ab" for name in list(arrays)[::-3] if arrays[name].size < 10_000}
    target = {new: np.zeros(arrays[name].T.shape, dtype) for new, name in picks.items()}
    pk.load({new: checkpoint[name].T for new, name in picks.items()}, into=target)
    for new, name in picks.items():
        np.testing.assert_array_equal(target[new], arrays[name].T.astype(dtype))


def test_an_overflow_names_only_its_own_tensor(tmp_path, arrays):
    arrays["t4"][...], arrays["t8"][...], arrays["t57"][-1, -1], arrays["t12"][...] = np.nan, 1e6, -1e7, np.inf
    pk.save(arrays, tmp_path / "w")
    target = {name: np.zeros(array.shape, "float16") for name, array in arrays.items()}
    with pytest.raises(pk.errors.LoadError) as caught:
        pk.load(tmp_path / "w", into=target)
    assert [problem.partition(":")[0] for problem in caught.value.problems] == ["t8", "t57"]
    assert not any(array.any() for array in target.values())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("kind", ["normal", "uniform", "truncated_normal"])
def test_initial_values_do_not_depend_on_the_company(arrays, kind, dtype):
    target = {name: np.zeros(array.shape, dtype_named(dtype)) for name, array in arrays.items()}
    pk.initialize(target, seed=3, rules={"*": kind}, force=True)
    for name, array in target.items():
        if array.size:
            alone = np.empty_like(array)
            site = pk.init.Site(array.shape, array.dtype, 3, name)
            pk.init.as_initializer(kind).source(site).read(tuple(slice(0, size) for size in array.shape), alone)
            assert array.tobytes() == alone.tobytes()
