"""Parameter, wrap and set_data: the same results and errors on every backend."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import paramkit as pk
from paramkit.values.dtypes import NAMES, dtype_named

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


def make(kit, data=VALUES, dtype=None):
    return pk.Parameter(data if dtype is None else np.zeros((2, 3), dtype), "w", backend=kit.name)


def test_it_holds_the_frameworks_own_type(kit):
    p = make(kit)
    assert isinstance(p.native, kit.parameter_type)
    assert (p.name, p.shape, p.dtype, p.backend, p.initialized, p.layout) == (
        "w",
        (2, 3),
        "float32",
        kit.name,
        True,
        None,
    )
    assert p.attrs == pk.Attrs()
    np.testing.assert_array_equal(kit.values(p.native), VALUES)
    ((region, piece),) = p.shards()
    np.testing.assert_array_equal(VALUES[region], piece)


def test_python_numbers_are_judged_by_kind(kit):
    real, whole = make(kit, 0.5), make(kit, 1)
    assert (real.dtype, real.shape, whole.dtype, make(kit, True).dtype) == ("float32", (), "int32", "bool")
    assert real.set_data(0.8).numpy() == np.float32(0.8)
    assert real.set_data(1).numpy() == 1
    assert real.set_data(2**70).numpy() == 2.0**70
    assert whole.set_data(2).numpy() == 2
    with pytest.raises(TypeError, match=r"w: expected int32"):
        whole.set_data(1.2)
    for p, value in (whole, 2**31), (whole, 2**70), (real, 1e300):
        with pytest.raises(pk.errors.RangeError):
            p.set_data(value)
    with pytest.raises(TypeError):
        real.set_data(np.float64(1))
    assert whole.numpy() == 2


@pytest.mark.parametrize("dtype", ["int32", "int16", "float16", "float32", "bool"])
def test_float32_takes_lower_kinds_and_narrower_floats(kit, dtype):
    value = VALUES.astype(dtype)
    for form in [value] if dtype in kit.unstorable else [value, kit.tensor(value)]:
        p = make(kit, dtype="float32").set_data(form)
        assert p.dtype == "float32"
        np.testing.assert_array_equal(kit.values(p.native), value)


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "bool"])
def test_it_takes_tensors_of_any_framework(kit, other, dtype):
    value = VALUES.astype(dtype)
    np.testing.assert_array_equal(make(kit, dtype="float32").set_data(other.tensor(value)).numpy(), value)


@pytest.mark.parametrize(
    ("target", "source"),
    [("float16", "float32"), ("float32", "float64"), ("bfloat16", "float16"), ("int8", "int32"), ("uint8", "int8")],
)
def test_a_lossy_cast_needs_same_kind(kit, target, source):
    p = make(kit, dtype=dtype_named(target))
    with pytest.raises(TypeError, match="same_kind") as caught:
        p.set_data(VALUES.astype(source))
    assert isinstance(caught.value, pk.ParamkitError)
    assert not p.numpy().any()
    np.testing.assert_array_equal(p.set_data(VALUES.astype(source), casting="same_kind").numpy().astype("f4"), VALUES)


@pytest.mark.parametrize(
    ("target", "source", "value"),
    [("float16", "float32", 1e6), ("float16", "int32", 70000), ("int8", "int32", 300), ("uint8", "int8", -1)],
)
def test_a_value_that_does_not_fit_is_an_error(kit, target, source, value):
    p, values = make(kit, dtype=target), VALUES.astype(source)
    values[-1, -1] = value
    with pytest.raises(ValueError, match="does not fit"):
        p.set_data(values, casting="same_kind")
    assert not p.numpy().any()


def test_infinity_and_nan_survive_a_cast(kit):
    values = np.array([[np.inf, -np.inf, np.nan], [65519, 1e-9, 1]], "float32")
    p = make(kit, dtype="float16").set_data(values, casting="same_kind")
    np.testing.assert_array_equal(p.numpy(), values.astype("float16"))


@pytest.mark.parametrize("value", [np.zeros((3, 2)), np.zeros(3, "float32"), np.zeros((1, 2, 3), "complex64"), 1.0])
def test_the_shape_is_checked_first_and_nothing_is_broadcast(kit, value):
    with pytest.raises(ValueError, match=r"w: expected shape \(2, 3\)") as caught:
        make(kit).set_data(value)
    assert not isinstance(caught.value, TypeError)


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_is_stored_exactly_or_refused(kit, name):
    values = np.array([[1, 2, 4], [8, 1, 2]], "float32").astype(dtype_named(name))
    if name in kit.unstorable:
        with pytest.raises(TypeError, match=name):
            make(kit, values)
        return
    p = make(kit, values).set_data(values[::-1])
    assert (p.dtype, p.numpy().tobytes()) == (values.dtype, values[::-1].tobytes())
    np.testing.assert_array_equal(kit.values(p.native).astype("c16"), values[::-1].astype("c16"))


@given(st.data())
def test_any_bits_shape_and_strides_round_trip(kit, data):
    dtype = dtype_named(data.draw(st.sampled_from([name for name in NAMES if name not in kit.unstorable])))
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    raw = random.integers(0, 2 if dtype.kind == "b" else 256, (*[2 * n for n in shape], dtype.itemsize), "uint8")
    value = raw.view(dtype)[(*[slice(None, None, data.draw(st.sampled_from([2, -2]))) for _ in shape], ...)][..., 0]
    value = value.transpose(data.draw(st.permutations(range(len(shape)))))
    wanted = value.tobytes()
    if dtype.kind in "iu" and data.draw(st.booleans()):
        value = value.astype(dtype.newbyteorder(">"))
    for p in make(kit, value), make(kit, np.zeros(value.shape, dtype)).set_data(value):
        assert (p.shape, p.dtype, p.initialized, p.numpy().tobytes()) == (value.shape, dtype, True, wanted)


@pytest.mark.parametrize("size", [6, 1 << 20])
def test_nothing_is_aliased(kit, size):
    value = np.ones(size, "float32")
    p, native = make(kit, value), kit.tensor(value)
    q = pk.wrap(kit.parameter(value * 0)).set_data(native)
    r = pk.wrap(kit.parameter(value * 0)).set_data(value)
    value[:] = 5
    p.numpy()[:] = 5
    assert all((x.numpy() == 1).all() for x in (p, q, r))
    q.set_data(value)
    assert (kit.values(native) == 1).all()


def test_wrap_is_a_view_and_assignment_keeps_the_object(kit):
    native = kit.parameter(VALUES)
    p = pk.wrap(native).set_data(VALUES + 1).set_data(VALUES.astype("int32") * 2)
    assert p.native is native
    np.testing.assert_array_equal(kit.values(native), VALUES * 2)


@pytest.mark.parametrize("side", [3, 1500])
def test_a_source_may_overlap_its_target(kit, side):
    value = np.arange(side * side, dtype="float32").reshape(side, side)
    p = make(kit, value)
    np.testing.assert_array_equal(p.set_data(pk.concat([p.native]).T).numpy(), value.T)


def test_slice_shape_lets_it_take_another_shape(kit):
    p = make(kit).set_data(VALUES[:1, :2], slice_shape=True)
    assert p.shape == (1, 2)
    np.testing.assert_array_equal(kit.values(p.native), VALUES[:1, :2])


@pytest.mark.parametrize("value", [None, "text", {"a": 1}, [1.0, "a"], np.array(["a"]), np.array([None])])
def test_what_is_no_tensor_is_refused(kit, value):
    with pytest.raises(TypeError) as caught:
        make(kit, value)
    assert isinstance(caught.value, pk.ParamkitError)


def test_a_copy_is_independent(kit):
    p = make(kit)
    twin = copy.deepcopy(p).set_data(VALUES + 1)
    np.testing.assert_array_equal(twin.numpy(), p.numpy() + 1)


@pytest.mark.parametrize("through", ["set_data", "load"])
def test_training_goes_on_after_new_values(framework, through):
    model, batch = framework.ready(framework.linear(3, 3)), np.ones((1, 3), "float32")
    step, params = framework.trainer(model), pk.parameters(model)
    step(batch)
    fives = {name: np.full(p.shape, 5, "float32") for name, p in params.items()}
    if through == "load":
        pk.load(fives, into=model, convention=framework.convention)
    else:
        for name, p in params.items():
            p.set_data(fives[name])
    step(batch)
    step(batch)
    np.testing.assert_allclose(framework.call(model, batch), 4 * 4.8, rtol=1e-6)
