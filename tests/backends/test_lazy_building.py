"""What constructors really do under pk.lazy, in Paddle, MindSpore, NNX and Gluon."""

import copy

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import LazyError, UnsupportedError

EYE = np.eye(2, dtype="float32")


def filled(model):
    return {name for name, parameter in pk.parameters(model).items() if parameter.initialized}


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
@pytest.mark.parametrize("fill", ["load", "initialize"])
def test_paddle_recurrent_layers_run_and_train(kind, fill):
    import paddle

    def build():
        return getattr(paddle.nn, kind)(2, 3, num_layers=2, direction="bidirect")

    model, eager, x = pk.lazy(build, backend="paddle"), pk.initialize(build(), force=True), paddle.ones([1, 4, 2])
    assert not filled(model)
    with pytest.raises(LazyError):
        model(x)
    pk.load(eager, into=model) if fill == "load" else pk.initialize(model)
    before = model(x)[0].numpy()
    np.testing.assert_array_equal(before, eager(x)[0].numpy())
    for net in model, eager:
        net(x)[0].sum().backward()
        paddle.optimizer.SGD(0.1, parameters=net.parameters()).step()
    after = model(x)[0].numpy()
    assert after.sum() < before.sum()
    np.testing.assert_allclose(after, eager(x)[0].numpy(), atol=1e-6)
    model.flatten_parameters()
    np.testing.assert_allclose(model(x)[0].numpy(), after, atol=1e-6)


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("kind", ["Linear", "LSTM"])
def test_paddle_to_changes_the_dtype_of_lazy_parameters(kind, dtype):
    import paddle

    model = pk.lazy(lambda: getattr(paddle.nn, kind)(2, 2).to(dtype=dtype), backend="paddle")
    assert not filled(model)
    weight = pk.initialize(model).parameters()[0]
    assert {parameter.dtype for parameter in model.parameters()} == {getattr(paddle, dtype)}
    weight.astype("float32").sum().backward()
    assert weight.grad.dtype == weight.dtype


@pytest.mark.needs("paddle")
def test_paddle_weight_norm_is_refused():
    from paddle import nn

    with pytest.raises(UnsupportedError, match="after the model is filled"):
        pk.lazy(lambda: nn.utils.weight_norm(nn.Linear(2, 2)), backend="paddle")
    assert len(filled(nn.utils.weight_norm(nn.Linear(2, 2)))) == 3


def check_only_new_trainable_weight_is_lazy(model):
    """`model` has three layers with EYE as their weight: a new one, a frozen one and an earlier one."""
    assert filled(model) == {"1.weight", "2.weight"}
    weights = [parameter.numpy() for parameter in pk.parameters(pk.initialize(model)).values()]
    assert [np.array_equal(weight, EYE) for weight in weights] == [False, True, True]


@pytest.mark.needs("paddle")
def test_paddle_set_value_leaves_a_new_trainable_parameter_lazy():
    import paddle

    def layer(frozen=False):
        made = paddle.nn.Linear(2, 2, bias_attr=False)
        made.weight.set_value(shared)
        made.weight.stop_gradient = frozen
        return made

    shared = paddle.to_tensor(EYE)
    earlier = layer()
    model = pk.lazy(lambda: paddle.nn.Sequential(layer(), layer(True), earlier), backend="paddle")
    check_only_new_trainable_weight_is_lazy(model)
    np.testing.assert_array_equal(shared.numpy(), EYE)
    model(shared).sum().backward()
    assert model[0].weight.grad.numpy().any()


@pytest.mark.needs("mindspore")
def test_mindspore_set_data_leaves_a_new_trainable_parameter_lazy():
    import mindspore as ms

    def layer(frozen=False):
        made = ms.nn.Dense(2, 2, has_bias=False)
        made.weight.set_data(shared)
        made.weight.requires_grad = not frozen
        return made

    shared = ms.Tensor(EYE)
    earlier = layer()
    model = pk.lazy(lambda: ms.nn.SequentialCell(layer(), layer(True), earlier), backend="mindspore")
    check_only_new_trainable_weight_is_lazy(model)
    np.testing.assert_array_equal(shared.asnumpy(), EYE)
    np.testing.assert_allclose(model(shared).asnumpy(), pk.wrap(model[0].weight).numpy().T)


@pytest.mark.needs("jax")
def test_nnx_parameters_made_from_real_arrays_are_lazy():
    import jax.numpy as jnp
    from flax import nnx

    array = jnp.ones(2)
    earlier = nnx.Param(np.ones(2, "float32"))

    class Net(nnx.Module):
        def __init__(self):
            self.host, self.device, self.scalar = nnx.Param(np.ones(2)), nnx.Param(array), nnx.Param(1.0)
            self.tied, self.earlier, self.table = self.host, earlier, nnx.BatchStat(np.ones(2, "float32"))

    model = pk.lazy(Net, backend="jax")
    assert filled(model) == {"earlier", "table"}
    pk.initialize(model, rules={"**": "zeros"})
    assert model.tied is model.host
    assert model.host[...].tolist() == model.device[...].tolist() == [0, 0]
    assert earlier[...].tolist() == model.earlier[...].tolist() == array.tolist() == [1, 1]


@pytest.mark.needs("jax")
def test_nnx_constructor_reads_numbers_that_it_computes():
    import jax.numpy as jnp
    from flax import nnx

    def numbers():
        rates = jnp.linspace(0, 0.1, 3)
        ends = jnp.cumsum(jnp.array([1, 2]))
        singles = rates[1].item(), int(ends[1]), bool(rates[1] > 0), len(range(ends[0]))
        return (*(float(x) for x in rates), *rates.tolist(), *np.asarray(ends).tolist(), *singles)

    class Net(nnx.Module):
        def __init__(self):
            self.huge = nnx.Linear(2**20, 2**20, rngs=nnx.Rngs(0))
            self.numbers = numbers()

    model = pk.lazy(Net, backend="jax")
    assert model.numbers == numbers()
    assert not filled(model)


@pytest.mark.needs("jax")
def test_jax_values_that_cannot_be_read_get_advice():
    import jax.numpy as jnp

    with pytest.raises(UnsupportedError, match="with NumPy"):
        pk.lazy(lambda: jnp.nonzero(jnp.arange(3)), backend="jax")


@pytest.mark.needs("jax")
def test_nnx_rngs_from_outside_advance_as_in_an_eager_build():
    import jax
    from flax import nnx

    def build(rngs, size):
        return nnx.Sequential(nnx.Linear(size, size, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    rngs, eager_rngs = nnx.Rngs(0), nnx.Rngs(0)
    model, eager = pk.lazy(lambda: build(rngs, 2**20), backend="jax"), build(eager_rngs, 2)
    assert not pk.wrap(model.layers[0].kernel).initialized
    np.testing.assert_array_equal(model.layers[1](np.ones(32)), eager.layers[1](np.ones(32)))
    np.testing.assert_array_equal(jax.random.key_data(rngs()), jax.random.key_data(eager_rngs()))


@pytest.mark.needs("jax")
def test_nnx_rngs_from_outside_cannot_be_split_in_place():
    from flax import nnx

    rngs = nnx.Rngs(0)
    stack = nnx.split_rngs(splits=3)(nnx.vmap(lambda rngs: nnx.Linear(2, 2, rngs=rngs)))
    with pytest.raises(UnsupportedError, match="inside the function"):
        pk.lazy(lambda: stack(rngs), backend="jax")


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("in_units", [0, 4])
@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("initialize_first", [False, True])
def test_gluon_fills_from_the_pending_initializer(in_units, hybrid, initialize_first):
    import mxnet as mx

    original = mx.gluon.nn.Dense(3, in_units=in_units)
    if initialize_first:
        original.initialize()
    pk.wrap(original.weight).set_data(pk.initializer("ones", (3, None)))
    for net in copy.deepcopy(original), original:
        if not initialize_first:
            net.initialize()
        net.hybridize(hybrid)
        assert net(mx.nd.ones((1, 4))).asnumpy().tolist() == [[4, 4, 4]]


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("in_units", [0, 4])
def test_gluon_leaves_a_random_pending_initializer_to_paramkit(in_units):
    import mxnet as mx

    net, x = mx.gluon.nn.Dense(3, in_units=in_units), mx.nd.ones((1, 4))
    pk.wrap(net.weight).set_data(pk.initializer("normal", (3, None)))
    with pytest.raises(LazyError, match=r"pk\.initialize"):
        net.initialize()
        net(x)
    expected = pk.initialize(mx.gluon.nn.Dense(3, in_units=4), rules={"weight": "normal"})
    np.testing.assert_array_equal(pk.initialize(net)(x).asnumpy(), expected(x).asnumpy())


@pytest.mark.needs("mindspore")
def test_mindspore_does_not_fill_the_called_cell_behind_our_back():
    import mindspore as ms

    layer, inputs = pk.lazy(lambda: ms.nn.Dense(2, 1), "mindspore"), ms.Tensor(np.ones((1, 2), "float32"))
    pk.load({"bias": np.ones(1)}, into=layer, allow_missing="weight")
    with pytest.raises(LazyError, match=r"pk\.initialize"):
        layer(inputs)
    assert pk.initialize(layer, rules={"weight": "ones"})(inputs).asnumpy().tolist() == [[3]]
