import numpy as np
import pytest

from paramkit.formats import detect, flax_writer
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import NAMES
from tests.formats.helpers import assert_same, leaves, noise, read, sample, saved, write

pytestmark = pytest.mark.needs("jax")

TREE = {
    "dtypes": {name: sample(name) for name in NAMES},
    "shapes": [sample(shape=()), sample(shape=(0, 4)), noise(3, 2), noise(2, 3), noise(300, 70)],
    "plain": {"step": 300, "low": -(2**40), "lr": 0.1, "on": True, "no": None, "s": "é" * 40, "c": 1j, "b": b"x"},
}


@pytest.fixture
def serialization():
    from flax import serialization

    return serialization


def test_reads_what_flax_saves(serialization, tmp_path):
    contents = detect.read(saved(tmp_path, serialization.to_bytes(TREE | {"scalar": np.int32(4), "none": {}})))
    assert_same(contents.tree, TREE | {"scalar": np.array(4, "i4")})
    source = contents.tree["shapes"]["4"]
    assert type(source) is FileSource and source.convention == contents.convention == "linen"
    assert contents.tree["none"] == {}
    assert_same(read(saved(tmp_path, serialization.to_bytes(sample()), "bare")), sample())


def test_chunked_arrays(serialization, tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 100)
    monkeypatch.setattr(flax_writer, "_CHUNK_BYTES", 100)
    tree = {"w": noise(11, 30)}
    found = read(saved(tmp_path, serialization.to_bytes(tree)))
    assert_same(found, tree)
    assert found["w"].convention == "linen"
    with open(write("flax", tree, tmp_path), "rb") as stream:
        content = stream.read()
    assert b"chunks" in content
    assert_same(serialization.msgpack_restore(content), tree)


def test_flax_loads_what_is_written(serialization, tmp_path):
    with open(write("flax", TREE, tmp_path), "rb") as stream:
        assert_same(serialization.from_bytes(TREE, stream.read()), TREE)


def test_written_model_gives_the_same_outputs(serialization, tmp_path):
    import flax.linen as nn
    import jax
    import optax

    model, x = nn.Sequential([nn.Dense(3), nn.LayerNorm(), nn.Dense(2)]), noise(2, 4)
    variables, blank = (model.init(jax.random.key(seed), x) for seed in (0, 1))
    optimizer = jax.tree.map(np.asarray, serialization.to_state_dict(optax.adam(0.1).init(variables)))
    flat = leaves(jax.tree.map(np.asarray, variables))
    with open(write("flax", {"model": flat, "optimizer": optimizer}, tmp_path), "rb") as stream:
        loaded = serialization.from_bytes({"model": blank, "optimizer": optax.adam(0.1).init(blank)}, stream.read())
    assert_same(np.asarray(model.apply(loaded["model"], x)), np.asarray(model.apply(variables, x)))


def test_pickled_jax_arrays(tmp_path):
    import pickle

    import jax.numpy as jnp
    import optax

    tree = {"w": jnp.asarray(sample("bfloat16"))}
    found = read(saved(tmp_path, pickle.dumps([tree, optax.sgd(0.1, 0.9).init(tree)[0]])))
    assert_same(found, {"0.w": sample("bfloat16"), "1.0.w": np.zeros_like(sample("bfloat16"))})
