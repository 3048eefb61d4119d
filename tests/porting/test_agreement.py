"""`compare` agrees with correct ports, and with nothing else."""

from types import SimpleNamespace

import numpy as np
import pytest

import paramkit as pk
from paramkit.porting import Trace, compare, trace

X = np.random.default_rng(0).normal(size=(2, 4, 4)).astype("float32")


def in_torch(forward, layer=None):
    import torch

    model = type("Model", (torch.nn.Module,), {"forward": lambda self, *a, **k: forward(self.inner, *a, **k)})()
    model.inner = layer or torch.nn.Linear(4, 4)
    return pk.initialize(model, force=True)


def in_nnx(forward, layer):
    from flax import nnx

    model = type("Model", (nnx.Module,), {"__call__": lambda self, x: forward(self.inner, x)})()
    model.inner = layer
    return model


@pytest.mark.needs("torch")
def test_every_returned_tensor_counts(tmp_path):
    def returning(pack):
        return in_torch(lambda layer, x: pack(layer(x)))

    path = tmp_path / "trace"
    trace(returning(lambda y: {"a": y, "b": y, "c": -y}), X).save(path)
    assert compare(path, returning(lambda y: {"a": y, "b": 2 * y, "c": -y})).first.layer == "(model).b"
    assert compare(path, returning(lambda y: {"c": -y, "a": y, "b": y})).ok
    assert compare(path, returning(lambda y: (y, y, y))).first.layer == "(model).2"
    assert compare(path, returning(lambda y: (y, y))).unpaired == ["(model).c"]


@pytest.mark.needs("torch")
@pytest.mark.parametrize("axes", [(1, 2), (0, 1)])
def test_one_framework_has_one_axis_order(axes):
    flipped = in_torch(lambda layer, x: layer(x).transpose(*axes))
    assert compare(in_torch(lambda layer, x: layer(x)), flipped, X).first.layer == "(model)"


def test_moved_axes_are_mentioned_only_where_needed():
    def between(a, b):
        return str(compare(Trace([], [("fc", a)], convention="torch"), Trace([], [("fc", b)], convention="nnx")))

    assert "equal only with the port's channels moved" in between(X, X.swapaxes(1, 2))
    assert "equal only" not in between(X * 0, X * 0)


def test_nan_agrees_with_nothing():
    broken = Trace([], [("", np.full(2, np.nan))])
    assert not compare(broken, broken).ok
    assert "NaN" in str(compare(broken, broken))


@pytest.mark.needs("torch")
def test_a_saved_trace_replays_all_of_its_inputs(tmp_path):
    model = in_torch(lambda layer, x, gain, more, mask=1, how=None: layer(x * mask + more["y"][0]) * gain * len(how))
    trace(model, X, 3.0, {"y": (X, None)}, mask=X > 0, how="ab").save(tmp_path / "trace")
    assert compare(tmp_path / "trace", model).ok


@pytest.mark.needs("torch")
def test_an_incomplete_replay_is_refused(tmp_path):
    model, options = in_torch(lambda layer, x, options=None: layer(x)), SimpleNamespace(gain=2)
    trace(model, X, options=options).save(tmp_path / "trace")
    with pytest.raises(ValueError, match=r"could not keep its input .*options"):
        compare(tmp_path / "trace", model)
    assert compare(tmp_path / "trace", trace(model, X, options=options)).ok


@pytest.mark.needs("torch", "jax")
def test_an_lstm_cell_is_compared_by_its_output():
    import torch
    from flax import nnx

    state, x = (np.zeros((2, 4), "float32"),) * 2, X[:, 0]
    a = in_torch(lambda cell, x: cell(x)[0], torch.nn.LSTMCell(4, 4))
    b = pk.load(a, in_nnx(lambda cell, x: cell(state, x)[1], nnx.OptimizedLSTMCell(4, 4, rngs=nnx.Rngs(0))))
    assert compare(a, b, x).ok
    alone = compare(trace(a.inner, x, state), trace(b.inner, state, x)).layers
    assert [found.error < 1e-5 for found in alone if found.layer != "(input)"] == [True, True]


@pytest.mark.needs("torch", "jax")
def test_attention_may_have_its_sequence_first():
    import torch
    from flax import nnx

    a = in_torch(lambda f, x: f(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1), torch.nn.MultiheadAttention(4, 2))
    b = in_nnx(lambda f, x: f(x), nnx.MultiHeadAttention(2, 4, decode=False, rngs=nnx.Rngs(0)))
    comparison = compare(a, pk.load(a, b), X)
    assert comparison.ok
    assert "first two axes swapped" in str(comparison)


@pytest.mark.needs("torch")
def test_a_model_that_refuses_the_input_points_to_two_traces():
    with pytest.raises(RuntimeError) as caught:
        compare(in_torch(lambda layer, x: x), in_torch(lambda layer, x: layer(x)), X[..., :3])
    assert "pk.porting.trace(port" in caught.value.__notes__[0]
