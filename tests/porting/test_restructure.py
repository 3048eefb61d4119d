"""Fusing, splitting and stacking read nothing, and keep what an entry means."""

import numpy as np
import pytest

import paramkit as pk
from paramkit.porting import fuse, split, stack, unstack
from paramkit.sources.array import FetchedSource
from tests.porting.layers import maker
from tests.porting.layers.canonical import Canonical
from tests.porting.layers.reference import CASES

QKV = ["**.q.*", "**.k.*", "**.v.*"]
EYE = np.eye(4, dtype="float32")
SCANNED = ["linear-square", "conv1d-square", "conv_transpose2d-square", "layer_norm", "lstm-cell", "attention-square"]


def three(kit):
    model = kit.module(attn=kit.module(**{name: kit.linear(4, 4) for name in "qkv"}))
    return pk.initialize(kit.ready(model), rules={"**": "normal"}, force=True)


def test_fusing_and_splitting_follow_the_outputs_in_any_convention(framework, other):
    source = three(other)
    expected = np.concatenate([other.call(getattr(source.attn, name), EYE) for name in "qkv"], -1)
    fused = framework.module(attn=framework.module(qkv=framework.linear(4, 12)))
    pk.load(fuse(source, QKV, "**.qkv.*"), into=fused)
    np.testing.assert_allclose(framework.call(fused.attn.qkv, EYE), expected, atol=1e-6)
    again = pk.load(split(fused, "**.qkv.*", QKV), into=pk.initialize(three(other), seed=1, force=True))
    np.testing.assert_allclose(other.call(again.attn.k, EYE), expected[:, 4:8], atol=1e-6)


def test_parts_may_differ_in_size():
    parts = split({"qkv": np.arange(8), "step": 3}, "qkv", ["q", "k", "v"], sizes=[4, 2, 2])
    assert [np.asarray(parts[name]).tolist() for name in "qkv"] == [[0, 1, 2, 3], [4, 5], [6, 7]]
    assert parts["step"] == 3


def test_only_what_is_needed_is_read():
    values, read = np.arange(72, dtype="float32").reshape(12, 6), []

    def fetch(region):
        read.append(values[region].size)
        return values[region]

    fused = {f"h.{index}.qkv.w": FetchedSource(values.shape, values.dtype, fetch) for index in range(3)}
    stacked = stack(split(fused, "**.qkv.*", QKV, axis=0), "h.*")
    assert not read
    heads = stacked["h.k.w"].reshape(3, 2, 2, 6)
    np.testing.assert_array_equal(heads[1, 1], values[6:8])
    assert sum(read) == 12


def test_part_of_an_embedding_keeps_its_role(framework, tmp_path):
    case = CASES["embedding"]
    pk.save(pk.load(case.weights(), into=Canonical(case)), tmp_path / "w")
    table = pk.open(tmp_path / "w")["weight"]
    layer = pk.load({"weight": table[:3]}, into=framework.embedding(3, 3))
    np.testing.assert_array_equal(framework.call(layer, np.arange(3, dtype="int32")), case.weights()["weight"][:3])


@pytest.mark.parametrize(
    ("pattern", "name", "stacked"),
    [("h.*", "h.{}.w", "h.w"), ("*", "{}.a.0.w", "a.0.w"), ("**.b_*", "m.0.b_{}.w", "m.0.b.w"), ("w.*", "w.{}", "w")],
)
def test_unstack_reverses_stack(pattern, name, stacked):
    layers = {name.format(index): np.full(2, index) for index in reversed(range(12))}
    together = stack(layers, pattern)
    np.testing.assert_equal(pk.load(together), {stacked: np.arange(12).repeat(2).reshape(12, 2)})
    np.testing.assert_equal(pk.load(unstack(together, pattern)), layers)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: fuse(s, ["a.*.q", "a.*.x"], "a.*.qk"), "'a.*.x' matches no name"),
        (lambda s: fuse(s, ["a.*.q", "a.*.k"], "a.*.qk", axis=0), "cannot make a.1.qk"),
        (lambda s: fuse(s, ["a.*.q", "a.*.k"], "qk"), "to one name"),
        (lambda s: fuse(s, ["a.0.q", "a.0.k"], "a.1.q", axis=0), "two entries would be named a.1.q"),
        (lambda s: fuse(s, ["a.0.q", "a.0.k"], "qk"), "pass axis="),
        (lambda s: fuse(s, "a.0.q", "qk"), "two or more"),
        (lambda s: split(s, "a.0.q", ["x", "y", "z"], axis=1), "does not divide into 3"),
        (lambda s: stack(s, "a"), "ends in the layer's index"),
        (lambda s: stack(s, "b.*"), "matches no name"),
        (lambda s: stack(s, "*"), "matches no index"),
        (lambda s: stack(s, "a.*"), "a.k: layer 1 has no such entry"),
        (lambda s: stack(s | {"a.1.k": np.zeros(3)}, "a.*"), "cannot make a.k"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(pk.ParamkitError) as raised:
        call({"a.0.q": EYE, "a.0.k": EYE, "a.1.q": EYE})
    assert words in str(raised.value)


def scanned(case, count=2):
    import jax
    from flax import nnx

    def build():
        return nnx.vmap(lambda key: maker("nnx").layer(case, nnx.Rngs(key)))(jax.random.split(jax.random.key(0), count))

    return pk.lazy(build, "jax")


def layer_at(model, index):
    import jax

    return jax.tree.map(lambda tensor: tensor[index], model)


@pytest.mark.needs("jax")
@pytest.mark.parametrize("with_roles", [False, True])
@pytest.mark.parametrize("name", SCANNED)
def test_layers_that_are_stacked_for_scan(name, with_roles):
    case = CASES[name]
    weights = [case.weights(seed) for seed in range(2)]
    layers = [pk.load(found, into=Canonical(case)) for found in weights] if with_roles else weights
    model = pk.load(stack(layers, "*"), into=scanned(case), convention="torch")
    back = pk.load(unstack(model, "*"), into=[Canonical(case), Canonical(case)])
    for index, own in enumerate(weights):
        found = maker("nnx").run(case, layer_at(model, index), *case.arguments())
        np.testing.assert_allclose(found, case.expected(own), atol=2e-5)
        np.testing.assert_allclose(case.expected(back[index].arrays), case.expected(own), atol=2e-5)


@pytest.mark.needs("jax")
def test_a_stack_is_never_taken_for_a_layer_of_more_axes():
    with pytest.raises(ValueError, match="leading axes that stack layers"):
        pk.load(pk.initialize(scanned(CASES["conv1d-square"])), into=Canonical(CASES["conv2d-square"]))


@pytest.mark.needs("jax")
def test_each_layer_of_a_stack_starts_with_its_own_fans():
    kernel = np.asarray(pk.initialize(scanned(CASES["linear"], 50)).kernel[...])
    assert kernel.var() == pytest.approx(1 / 4, rel=0.1)
    assert len(np.unique(kernel)) > kernel.size * 0.99


@pytest.mark.needs("jax")
def test_restructured_sources_load_piece_by_piece():
    case = CASES["attention-square"]
    layout = pk.Layout(pk.Mesh((2, 2, 2), ("a", "b", "c")), ("a", "b", "c", None))
    model = pk.shard(scanned(case), {"*.kernel": layout})
    pk.load(stack([case.weights(0), case.weights(1)], "*"), into=model)
    assert {shard.data.shape for shard in model.key.kernel[...].addressable_shards} == {(1, 2, 1, 2)}
    np.testing.assert_array_equal(model.key.kernel[1], case.weights(1)["in_proj_weight"][4:8].T.reshape(4, 2, 2))
