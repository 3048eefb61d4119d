"""Lazy parameters, unknown sizes, lazy models and initial values."""

import hashlib

import numpy as np
import pytest

import paramkit as pk
from tests.support.nets import assert_computes, net, outputs, snapshot, weights


def lazy(kit, init="ones", shape=(1, 2, 3), name="w"):
    return pk.Parameter(pk.initializer(init, shape, "float32"), name, backend=kit.name)


def test_the_life_of_a_lazy_parameter(kit, tmp_path):
    p = lazy(kit)
    assert (p.initialized, p.shape, p.dtype) == (False, (1, 2, 3), "float32")
    for use in p.numpy, lambda: p.set_data(np.ones((1, 2, 3), "float32")), lambda: pk.save([p], tmp_path / "w"):
        with pytest.raises(TypeError, match="init_data"):
            use()
    assert not list(tmp_path.iterdir())
    assert p.init_data() is p
    assert (kit.values(p.native) == 1).all()
    assert (p.set_data(np.full((1, 2, 3), 2, "float32")).init_data().numpy() == 2).all()
    with pytest.raises(TypeError, match="already"):
        p.init_data(np.zeros((1, 2, 3), "float32"))
    for value in np.ones((1, 2, 3)), pk.initializer("ones", (1, 2, 3), "float64"):
        with pytest.raises(TypeError):
            p.set_data(value)
    for value in np.ones((1, 2), "float32"), pk.initializer("ones", (1, 2), "float32"):
        with pytest.raises(ValueError, match="shape"):
            p.set_data(value)
    assert not p.set_data(pk.initializer("zeros", (1, 2, 3), "float32")).numpy().any()
    assert p.set_data(pk.initializer("ones", (1, 2), "float32"), slice_shape=True).numpy().tolist() == [[1, 1]]


def test_it_holds_no_memory(kit):
    assert lazy(kit, shape=(1 << 20, 1 << 20)).shape == (1 << 20, 1 << 20)


def test_an_initialiser_replaces_the_pending_one(kit):
    p = lazy(kit).set_data(pk.initializer(3, (1, 2), "float32"), slice_shape=True)
    assert (p.initialized, p.shape) == (False, (1, 2))
    assert p.init_data().numpy().tolist() == [[3, 3]]


@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_scalars_and_empty_tensors_can_be_lazy(kit, shape):
    p = lazy(kit, shape=shape)
    assert (p.initialized, p.shape) == (False, shape)
    np.testing.assert_array_equal(p.init_data().numpy(), np.ones(shape))


def test_random_values_need_a_name_or_a_seed(kit):
    with pytest.raises(ValueError, match="seed"):
        lazy(kit, "normal", name=None).init_data()
    drawn = [
        lazy(kit, "normal", name=name).init_data(seed=seed).numpy() for name, seed in [(None, 1), ("a", 1), ("a", 2)]
    ]
    assert len({values.tobytes() for values in drawn}) == 3
    reference = pk.Parameter(pk.initializer("normal", (1, 2, 3)), "a").init_data(seed=2)
    np.testing.assert_array_equal(drawn[2], reference.numpy())


def test_a_parameter_that_the_framework_made_lazy(framework):
    native = framework.lazy_ones((2, 3))
    p = pk.wrap(native)
    assert (p.initialized, p.shape) == (False, (2, 3))
    with pytest.raises(TypeError, match="init_data"):
        p.set_data(np.ones((2, 3), "float32"))
    p.set_data(pk.initializer(4, (2, 3)))
    assert pk.wrap(native).init_data().native is native
    assert (framework.values(native) == 4).all()


@pytest.mark.gap("torch", "a meta tensor keeps no initialiser")
@pytest.mark.gap("jax", "eval_shape keeps no initialiser")
def test_init_data_runs_the_frameworks_own_initialiser(framework):
    assert (pk.wrap(framework.lazy_ones((2, 3))).init_data().numpy() == 1).all()


@pytest.mark.parametrize("owner_first", [True, False])
def test_shapes_merge_whichever_side_declares_first(kit, owner_first):
    owner = pk.ParameterDict("a_", backend=kit.name)
    sharer = pk.ParameterDict("b_", shared=owner, backend=kit.name)
    first, second = (owner, sharer) if owner_first else (sharer, owner)
    p = first.declare("w", (5, None))
    assert second.declare("w", (None, 3), "float16", "ones", pk.Attrs(lr_scale=2.0)) is p
    assert (owner["w"].shape, sharer["w"].dtype, p.attrs.lr_scale, p.name) == ((5, 3), "float16", 2, first.prefix + "w")
    assert kit.values(p.init_data().native).tolist() == np.ones((5, 3)).tolist()
    assert p.dtype == "float16"


@pytest.mark.parametrize(
    ("again", "words"),
    [
        ({"shape": (5,)}, r"\(5, None\).*\(5,\)"),
        ({"shape": (4, 2)}, r"\(5, None\).*\(4, 2\)"),
        ({"shape": (5, 2), "dtype": "float16"}, "float32.*float16"),
        ({"init": "zeros"}, "Ones.*Zeros"),
        ({"attrs": pk.Attrs(lr_scale=3.0)}, r"2\.0.*3\.0"),
    ],
)
def test_a_contradiction_names_both_values_and_changes_nothing(kit, again, words):
    params = pk.ParameterDict(backend=kit.name)
    p = params.declare("w", (5, None), "float32", "ones", pk.Attrs(lr_scale=2.0))
    with pytest.raises(pk.ParamkitError, match=words):
        params.declare("w", **again)
    assert (p.shape, p.dtype) == ((5, None), "float32")


def test_none_is_the_only_unknown(kit):
    source = {"w": np.ones((2, 3), "float32")}
    assert pk.load(source, into={"w": lazy(kit, shape=(2, None))})["w"].shape == (2, 3)
    for shape in (2, 0), (2, None, None):
        assert not pk.plan(source, {"w": lazy(kit, shape=shape)}).ok
    with pytest.raises(ValueError, match="not fully known"):
        lazy(kit, shape=(2, None)).init_data()


def test_networks_that_share_partly_known_parameters(kit, tmp_path):
    def network(prefix, inputs, shared=None):
        params = pk.ParameterDict(prefix, shared, kit.name)
        for layer in "dense0", "dense1":
            params.declare(f"{layer}.weight", (5, inputs), init="xavier_uniform")
            params.declare(f"{layer}.bias", 5, init="zeros")
        return params

    first = network("net1_", 5)
    second = network("net2_", None, first)
    pk.initialize(first)
    pk.save(second, tmp_path / "w")
    assert snapshot(pk.load(tmp_path / "w", into=network("net3_", None))) == snapshot(first)


def test_lazy_ties_are_by_identity(kit):
    shared = lazy(kit, "normal")
    tree = pk.initialize({"b": shared, "a": shared, "c": lazy(kit, "normal")})
    assert tree["a"].native is tree["b"].native
    assert not np.array_equal(tree["a"].numpy(), tree["c"].numpy())
    np.testing.assert_array_equal(tree["b"].numpy(), lazy(kit, "normal", name="a").init_data().numpy())


def test_initialize_fills_only_what_load_left(kit):
    tree = pk.load({"a": np.full((1, 2, 3), 7.0)}, into={"a": lazy(kit), "b": lazy(kit)}, allow_missing="b")
    assert not tree["b"].initialized
    pk.initialize(tree)
    assert (tree["a"].numpy().min(), tree["b"].numpy().max()) == (7, 1)
    with pytest.raises(pk.ParamkitError, match="force=True"):
        pk.initialize(tree)
    assert pk.initialize(tree, force=True)["a"].numpy().max() == 1


def test_a_lazy_model_loads(framework):
    model = pk.lazy(lambda: framework.ready(net(framework)), backend=framework.name)
    params = pk.parameters(model)
    natives = [p.native for p in params.values()]
    assert not any(p.initialized for name, p in params.items() if not name.startswith("bn."))
    assert_computes(framework, pk.load(weights(), into=model), weights())
    assert all(p.native is native for p, native in zip(pk.parameters(model).values(), natives, strict=True))


def test_a_lazy_model_trains(framework):
    model = pk.initialize(pk.lazy(lambda: framework.linear(3, 3), backend=framework.name), rules={"**": 5})
    batch = np.ones((1, 3), "float32")
    framework.trainer(model)(batch)
    np.testing.assert_allclose(framework.call(model, batch), 4 * 4.9, rtol=1e-6)


@pytest.mark.gap("jax", "NNX has no hook before a call; JAX raises its own TypeError")
@pytest.mark.gap("mxnet", "Gluon raises its own error, and a hook would stop its deferred initialisation")
def test_a_partly_lazy_model_refuses_to_run(framework):
    source = {name: w for name, w in weights().items() if name != "mlp.2.bias"}
    model = pk.load(source, into=pk.lazy(lambda: net(framework), framework.name), allow_missing="**.2.bias")
    with pytest.raises(TypeError, match=r"2\.bias.*pk\.initialize"):
        outputs(framework, model)
    assert_computes(framework, pk.initialize(model), weights() | {"mlp.2.bias": 0})


def test_initial_values_are_the_same_in_every_framework(framework):
    rules = {"**.bias": pk.init.Uniform(), "conv.weight": "kaiming_normal", "mlp.0.weight": "truncated_normal"}
    model = pk.initialize(pk.lazy(lambda: net(framework), framework.name), seed=3, rules=rules)
    canonical = {name: lazy_numpy(name, w.shape, rules) for name, w in weights().items() if w.ndim}
    assert_computes(framework, model, canonical)
    assert snapshot(model) == snapshot(pk.load(canonical, into=framework.ready(net(framework)))) | counters(model)
    assert (
        hashlib.sha256(b"".join(canonical[name].tobytes() for name in sorted(canonical))).hexdigest()[:16]
        == "589e5a452219a754"
    )


def lazy_numpy(name, shape, rules):
    defaults = {"embed.weight": pk.init.Normal(std=0.02), "mlp.2.weight": "lecun_uniform", "bn.running_mean": 0}
    init = rules["**.bias"] if name.endswith("bias") else (rules | defaults).get(name, 1)
    return pk.Parameter(pk.initializer(init, shape), name).init_data(seed=3).numpy()


def counters(model):
    return {name: bytes(8) for name in pk.parameters(model) if name.endswith("tracked")}


def test_initialize_asks_for_a_rule_where_it_knows_none(framework):
    model = framework.module(
        custom=framework.lazy_ones((2, 3)), fc=pk.lazy(lambda: framework.linear(2, 2), framework.name)
    )
    with pytest.raises(ValueError, match=r"custom.*rules="):
        pk.initialize(model)
    with pytest.raises(ValueError, match="costum"):
        pk.initialize(model, rules={"costum": "zeros"})
    assert not any(p.initialized for p in pk.parameters(model).values())
    assert not framework.values(pk.initialize(model, rules={"custom": "zeros"}).custom).any()


@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_a_dtype_that_is_declared_later_may_be_an_integer(kit, shape):
    params = pk.ParameterDict(backend=kit.name)
    params.declare("w", shape)
    p = params.declare("w", (2,), "int32", "ones").init_data()
    assert (p.dtype, kit.values(p.native).tolist()) == ("int32", [1, 1])


def test_a_model_that_init_data_filled_runs(framework):
    model = pk.lazy(lambda: framework.sequential(framework.linear(2, 2)), framework.name)
    for p in pk.parameters(model).values():
        p.init_data(lambda shape: np.ones(shape))
    for _ in range(2):
        assert framework.call(model, np.ones((1, 2), "float32")).tolist() == [[3, 3]]
