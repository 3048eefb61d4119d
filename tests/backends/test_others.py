"""What only MindSpore, Paddle or MXNet can get wrong."""

import numpy as np
import pytest

import paramkit as pk
from tests.support import kits

ONES = np.ones((1, 2), "float32")


@pytest.mark.needs("mindspore")
def test_mindspore_graphs_see_new_values_and_never_initialise_again():
    import mindspore as ms

    layer = pk.load({"weight": ONES, "bias": ONES[0, :1]}, into=pk.lazy(lambda: ms.nn.Dense(2, 1), "mindspore"))
    layer.init_parameters_data()
    compiled = ms.jit(layer.construct)
    assert compiled(ms.Tensor(ONES)).item() == 3
    pk.wrap(layer.weight).set_data(ONES * 2)
    assert compiled(ms.Tensor(ONES)).item() == 5


@pytest.mark.needs("mindspore")
def test_mindspore_layers_that_draw_their_own_values_are_lazy_too():
    import mindspore as ms

    assert not any(p.initialized for p in pk.parameters(pk.lazy(lambda: ms.nn.LSTM(2, 2), "mindspore")).values())
    assert not ms.nn.Dense(2, 2).weight.has_init


@pytest.mark.needs("mindspore")
def test_mindspore_never_fills_our_placeholder_with_values_of_its_own():
    with pytest.raises(TypeError, match="init_data"):
        pk.Parameter(pk.initializer("ones", (2,)), backend="mindspore").native.asnumpy()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("mindspore", "paddle")]
)
def test_a_transposed_tensor_is_read_and_written_in_place(name):
    kit, grid = kits.get(name), np.arange(6, dtype="float32").reshape(2, 3)
    base = kit.tensor(grid)
    np.testing.assert_array_equal(pk.wrap(base.T).numpy(), grid.T)
    np.testing.assert_array_equal(pk.wrap(base[1]).numpy(), grid[1])
    pk.wrap(base.T).set_data(-grid.T)
    np.testing.assert_array_equal(kit.values(base), -grid)


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("mindspore", "mxnet")])
def test_queued_operators_finish_before_a_write(name):
    kit, ones = kits.get(name), np.ones((500, 500), "float32")
    layer = pk.load({"weight": ones, "bias": ones[0] * 0}, into=kit.linear(500, 500))
    queued = layer(layer(kit.tensor(ones)))
    pk.wrap(layer.weight).set_data(ones * 0)
    assert (kit.values(queued) == 500 * 500).all()


@pytest.mark.needs("paddle")
def test_paddle_disarms_the_initialiser_and_notices_a_write_before_backward():
    import paddle

    layer = pk.load({"weight": ONES.T, "bias": ONES[0, :1]}, into=pk.lazy(lambda: paddle.nn.Linear(2, 1), "paddle"))
    with pytest.raises(AssertionError):
        layer.weight.initialize()
    loss = layer(paddle.to_tensor(ONES, stop_gradient=False)).sum()
    assert loss.item() == 3
    pk.wrap(layer.weight).set_data(ONES.T)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.needs("mxnet")
def test_gluon_weights_that_inference_reordered():
    kit, random = kits.get("mxnet"), np.random.default_rng(0)
    layer, images = kit.ready(kit.conv(16, 16, (3, 3))), np.ones((1, 16, 3, 3), "float32")
    for _ in range(3):
        weight = random.normal(size=(16, 16, 3, 3)).astype("float32")
        pk.wrap(layer.weight).set_data(weight)
        np.testing.assert_allclose(kit.call(layer, images).ravel(), weight.sum((1, 2, 3)), atol=1e-4)
        np.testing.assert_array_equal(pk.wrap(layer.weight).numpy(), weight)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("numpy_mode", [False, True])
def test_gluon_deferred_sizes_on_several_contexts(numpy_mode):
    import mxnet as mx

    with mx.util.np_shape(numpy_mode), mx.util.np_array(numpy_mode):
        layer, contexts = mx.gluon.nn.Dense(1), [mx.cpu(0), mx.cpu(1)]
        layer.initialize(ctx=contexts)
        assert pk.wrap(layer.weight).shape == (1, None)
        for scale in 1, 2:
            pk.load({"weight": ONES * scale, "bias": ONES[0, :1]}, into=layer)
            for context in contexts:
                assert layer((mx.np if numpy_mode else mx.nd).array(ONES, ctx=context)).asnumpy() == 2 * scale + 1


@pytest.mark.needs("mxnet")
def test_a_fused_mxnet_graph_sees_new_values():
    kit, image = kits.get("mxnet"), np.ones((1, 16, 8, 8), "float32")

    def built(value):
        model = kit.nn.HybridSequential()
        model.add(kit.conv(16, 16, 3), kit.batch_norm(16))
        return pk.initialize(model, rules={"0.weight": value})

    fused = built(1)
    fused.optimize_for(kit.tensor(image), backend="MKLDNN", static_alloc=True, static_shape=True)
    kit.call(fused, image)  # which folds the norm into a copy of the kernel
    pk.wrap(fused[0].weight).set_data(np.full((16, 16, 3, 3), 2, "float32"))
    np.testing.assert_allclose(kit.call(fused, image), kit.call(built(2), image), rtol=1e-5)


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("kind", ["Adam", "Momentum", "ASGD", "RMSProp"])
def test_a_fresh_paddle_optimizer_resumes(tmp_path, kind):
    import paddle

    def fresh(kind=kind):
        model = pk.initialize(paddle.nn.Linear(2, 3), force=True)
        rate = paddle.optimizer.lr.StepDecay(0.1, 1)
        return {"model": model, "optimizer": getattr(paddle.optimizer, kind)(rate, parameters=model.parameters())}

    def step(state):
        sum((p**2).sum() for p in state["model"].parameters()).backward()
        state["optimizer"].step()
        state["optimizer"].clear_grad()
        state["optimizer"]._learning_rate.step()
        return state

    with paddle.utils.unique_name.guard():  # as in a new process
        first = step(step(fresh()))
    pk.save(first, tmp_path / "w")
    with paddle.utils.unique_name.guard():
        resumed = step(pk.load(tmp_path / "w", into=fresh()))
        renumbered = fresh()
    with paddle.utils.unique_name.guard():
        of_another_kind = fresh("Adagrad")
    for target in renumbered, of_another_kind:
        with pytest.raises(ValueError, match=r"linear_0\.w_0_"):
            pk.load(tmp_path / "w", into=target)
    assert pk.diff(resumed, step(first)).equal


@pytest.mark.needs("mxnet")
def test_mxnet_keeps_the_error_of_another_array_for_that_array():
    import mxnet as mx

    failed = mx.nd.random.normal(0, -1, (3,))
    assert pk.load({"a": mx.nd.ones(2)}, into={"a": mx.nd.zeros(2)})["a"].sum().asscalar() == 2
    with pytest.raises(mx.MXNetError):
        failed.asnumpy()
