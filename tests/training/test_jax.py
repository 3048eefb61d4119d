from functools import partial

import pytest

import paramkit as pk
from paramkit.attrs import ClipByNorm, DecoupledDecay, L2Decay
from tests.support import kits
from tests.training import formula, loops
from tests.training.formula import RULES

pytestmark = pytest.mark.needs("jax")


@pytest.fixture
def jk():
    return kits.get("jax")


def train(transformation, params, gradient, steps=5):
    import jax
    import optax

    @jax.jit
    def step(params, state):
        updates, state = transformation.update(gradient(params), state, params)
        return optax.apply_updates(params, updates), state

    state = transformation.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def loss(params):
    import jax.numpy as jnp

    layers = [lambda x, i=i: x @ params[f"{i}.weight"].T + params[f"{i}.bias"] for i in range(len(formula.SIZES))]
    return loops.forward(layers, jnp.tanh, formula.INPUTS)


def test_metadata_holds_trainable_and_lr_scale(jk):
    import jax.numpy as jnp
    from flax import nnx

    native = nnx.Param(jnp.ones(2), trainable=False, lr_scale=2.5, note="kept")
    assert pk.wrap(native).attrs == pk.Attrs(trainable=False, lr_scale=2.5)
    pk.wrap(native).attrs = attrs = pk.Attrs(lr_scale=5, clip=ClipByNorm(1), extra={"list": []})
    assert (native.lr_scale, native.note) == (5, "kept")
    assert pk.wrap(nnx.clone(native)).attrs == attrs
    native.set_metadata(trainable=False, lr_scale=3)
    assert pk.wrap(native).attrs == attrs.replace(trainable=False, lr_scale=3.0)


def test_attributes_pass_through_the_graph_definition(jk):
    from flax import nnx

    model = formula.model(jk)
    hash(nnx.graphdef(model))
    for copy in (nnx.clone(model), nnx.merge(*nnx.split(model)), nnx.jit(lambda model: nnx.clone(model))(model)):
        assert pk.training.export_attrs(copy) == RULES
    assert nnx.graphdef(pk.training.set_attrs(model, {"**": pk.Attrs()})) == nnx.graphdef(formula.model(jk, {}))


def test_attributes_survive_sharding(jk):
    model = pk.shard(formula.model(jk), {"layers.0.kernel": pk.Layout(pk.Mesh((2,), ("x",)), (None, "x"))})
    assert pk.training.export_attrs(model) == RULES


def test_a_native_change_stops_the_optimizer(jk):
    model = formula.model(jk)
    _, step = loops.start(jk, model)
    step()
    model.layers[5].kernel.set_metadata(trainable=False)
    with pytest.raises(pk.errors.OptionError, match=r"layers\.5\.kernel changed after"):
        step()


def test_training_resumes(jk, tmp_path):
    model, resumed = formula.model(jk), formula.model(jk)
    (optimizer, step), (second, second_step) = (loops.start(jk, m, "momentum", loops.HALVING) for m in (model, resumed))
    step()
    pk.save([model, optimizer], tmp_path / "state.safetensors")
    pk.load(tmp_path / "state.safetensors", into=[resumed, second], attrs=True)
    second_step()
    formula.assert_close(formula.values(jk, resumed), formula.trained(loops.HALVING[:2], method=formula.momentum))


def test_a_plain_pytree_takes_attributes_by_pattern(jk):
    import jax
    import optax

    params = jax.tree.map(jk.tensor, formula.weights())
    transformation = pk.training.optimizer(params, optax.sgd, learning_rate=0.1, attrs=RULES)
    formula.assert_close(train(transformation, params, jax.grad(loss)), formula.trained([0.1] * 5))
    with pytest.raises(pk.errors.TreeError, match=r"not for params\.0\.bias"):
        transformation.init({"params": params})
    with pytest.raises(pk.errors.OptionError, match="needs the weights"):
        transformation.update(params, transformation.init(params))


def test_the_default_decay_of_adamw_is_replaced_too(jk):
    import jax
    import optax

    params = {name: pk.Parameter(w, backend="jax", attrs=RULES[name]) for name, w in formula.weights().items()}
    transformation = pk.training.optimizer(params, optax.adamw, learning_rate=0.02, b2=0.99, eps=1e-12)
    found = train(transformation, {name: p.native for name, p in params.items()}, jax.grad(loss))
    formula.assert_close(found, formula.trained([0.02] * 5, method=formula.adam, own_decay=DecoupledDecay(1e-4)))


def test_a_split_nnx_model(jk):
    import jax
    import optax
    from flax import nnx

    model = formula.model(jk)
    graph, state = nnx.split(model)
    gradient = jax.grad(lambda state: loops.forward(nnx.merge(graph, state).layers, jax.numpy.tanh, formula.INPUTS))
    nnx.update(model, train(pk.training.optimizer(model, optax.sgd, learning_rate=0.1), state, gradient))
    formula.assert_close(formula.values(jk, model), formula.trained([0.1] * 5))


def test_an_equinox_model_with_an_injected_rate(jk):
    import equinox as eqx
    import jax
    import optax

    def build():
        return eqx.nn.Sequential([eqx.nn.Linear(*sizes, key=jax.random.key(0)) for sizes in formula.SIZES])

    @eqx.filter_jit
    def step(model, state):
        grads = eqx.filter_grad(lambda m: loops.forward(map(jax.vmap, m.layers), jax.numpy.tanh, formula.INPUTS))(model)
        return eqx.apply_updates(model, transformation.update(grads, state, model)[0])

    model = pk.load(formula.weights(), into=pk.lazy(build, "jax"), convention="torch")
    transformation = pk.training.optimizer(model, optax.inject_hyperparams(optax.sgd), learning_rate=9.0, attrs=RULES)
    state = optax.tree.set(transformation.init(model), learning_rate=jax.numpy.float32(0.1))
    model = step(model, state)
    found = {name.removeprefix("layers."): p.numpy() for name, p in pk.parameters(model).items()}
    formula.assert_close(found, formula.trained([0.1]))


def test_what_optax_cannot_express_raises(jk):
    import optax

    with pytest.raises(pk.errors.UnsupportedError, match=r"2\.kernel.*needs the rate"):
        pk.training.optimizer(formula.model(jk), lambda: optax.sgd(0.1))
    with pytest.raises(pk.errors.UnsupportedError, match=r"expected a function such as optax\.sgd"):
        pk.training.optimizer(formula.model(jk), optax.sgd(0.1))


def test_a_global_clip_inside_the_optimizer_is_never_split(jk):
    import jax.numpy as jnp
    import optax

    def clipped(learning_rate, weight_decay):
        decay = optax.add_decayed_weights(weight_decay)
        return optax.chain(optax.clip_by_global_norm(1.0), decay, optax.sgd(learning_rate))

    params, grads = {"a": jnp.zeros(1), "b": jnp.zeros(1)}, {"a": jnp.array([3.0]), "b": jnp.array([4.0])}
    build = partial(pk.training.optimizer, params, learning_rate=1.0, attrs={"a": {"regularizer": L2Decay(0.5)}})
    for kind in (clipped, optax.inject_hyperparams(clipped), optax.contrib.prodigy):
        with pytest.raises(pk.errors.UnsupportedError, match=r"^a: .*Pass weight_decay=0"):
            build(kind, weight_decay=0.1)
    for kind in (optax.inject_hyperparams(optax.adamw), partial(optax.adamw, b1=0.8)):
        build(kind, weight_decay=0.1)
    found = train(build(clipped, weight_decay=0), params, lambda _: grads, steps=1)
    assert [found["a"].item(), found["b"].item()] == pytest.approx([-0.6, -0.8])


def test_the_params_collection_of_a_linen_model_is_trained(jk):
    import jax
    import optax
    from flax import linen

    class Net(linen.Module):
        @linen.compact
        def __call__(self, inputs):
            self.variable("cache", "seen", jax.numpy.zeros, 1)
            hidden = linen.MultiHeadDotProductAttention(1)(inputs * self.param("gain", linen.initializers.ones, 1))
            return linen.BatchNorm(use_running_average=True)(linen.Dense(2)(hidden))

    inputs = jax.numpy.ones((1, 2))
    variables = Net().init(jax.random.key(0), inputs)
    model = pk.porting.linen(Net(), inputs, variables=variables)
    transformation = pk.training.optimizer(model, optax.sgd, learning_rate=1.0, attrs={"**.kernel": {"lr_scale": 2}})
    for tree, top in ((variables, []), (variables["params"], ["params"])):
        updates, _ = transformation.update(jax.tree.map(jax.numpy.ones_like, tree), transformation.init(tree), tree)
        for path, update in jax.tree.leaves_with_path(updates):
            collection, *_, name = top + [key.key for key in path]
            assert (update == (0 if collection != "params" else -2 if name == "kernel" else -1)).all(), path
