"""Layers that store, or ignore, their values in a way of their own."""

import numpy as np
import pytest

import paramkit as pk


@pytest.mark.needs("mxnet")
def test_a_scale_that_gluon_ignores_is_a_caution():
    from mxnet.gluon import nn

    scaled, unscaled = (pk.initialize(nn.BatchNorm(in_channels=2, scale=scale)) for scale in (True, False))
    assert "caution" not in str(pk.plan(scaled, unscaled))
    pk.parameters(scaled)["gamma"].set_data([2.0, 3.0])
    assert "caution: the scale is not 1, but the target ignores it" in str(pk.plan(scaled, unscaled))
    pk.load(scaled, unscaled)
    assert "the source ignores it" in str(pk.plan(unscaled, scaled))
    assert "caution" not in str(pk.plan(unscaled, unscaled))


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("row", [0, -1])
def test_a_padding_row_that_paddle_ignores_is_a_caution(row):
    from paddle import nn

    table, layer = np.ones((5, 3), "float32"), nn.Embedding(5, 3, padding_idx=row)
    assert "caution: the padding row is not zero" in str(pk.plan({"weight": table}, layer))
    assert "caution" not in str(pk.plan({"weight": table}, nn.Embedding(5, 3)))
    table[row] = 0
    assert "caution" not in str(pk.plan({"weight": table}, layer))


@pytest.mark.needs("torch")
def test_an_implied_epsilon_is_compared():
    from torch import nn

    assert "caution: epsilon is 1.19" in str(pk.plan(nn.RMSNorm(4), nn.RMSNorm(4, 1e-2)))
    assert "caution" not in str(pk.plan(nn.RMSNorm(4), nn.RMSNorm(4, 2.0**-23)))


@pytest.mark.needs("paddle", "torch")
def test_paddle_flattens_a_layer_norm(tmp_path):
    import paddle
    import torch

    ours = pk.initialize(torch.nn.LayerNorm((3, 4)), rules={"**": "normal"}, force=True)
    theirs = pk.load(ours, paddle.nn.LayerNorm([3, 4]))
    assert pk.porting.compare(ours, theirs, np.arange(24, dtype="float32").reshape(2, 3, 4)).ok
    pk.save(theirs, tmp_path / "norm")
    assert torch.equal(pk.load(tmp_path / "norm", torch.nn.LayerNorm((3, 4))).bias, ours.bias)
    assert pk.plan(theirs.state_dict(), theirs).ok
    assert not pk.plan(torch.nn.LayerNorm((4, 3)), theirs).ok


@pytest.mark.needs("mindspore", "torch")
@pytest.mark.parametrize(("name", "sizes"), [("BatchNorm1d", [3]), ("BatchNorm3d", [3]), ("GroupNorm", [1, 3])])
def test_mindspore_keeps_a_scale_without_affine(name, sizes):
    import mindspore as ms
    import torch

    ours, theirs = (getattr(nn, name)(*sizes, affine=False) for nn in (torch.nn, ms.nn))
    assert pk.plan(theirs, ours).ok
    pk.load(ours, theirs)
    model = ms.nn.SequentialCell(theirs, ms.nn.Dense(3, 3))
    pk.training.set_attrs(model, {"**": {"trainable": True}})
    assert not theirs.trainable_params()
    assert getattr(theirs, "bn2d", theirs).gamma.asnumpy().tolist() == [1, 1, 1]
    assert not pk.plan(getattr(ms.nn, name)(*sizes, affine=False, gamma_init=2), ours).ok


@pytest.mark.needs("mindspore", "torch")
@pytest.mark.parametrize(
    ("name", "sizes", "shape"),
    [("BatchNorm2d", [3], (2, 3, 2, 2)), ("BatchNorm3d", [3], (2, 3, 1, 2, 2)), ("GroupNorm", [1, 3], (2, 3, 2, 2))],
)
def test_a_lazy_mindspore_norm_without_affine_loads(name, sizes, shape):
    import mindspore as ms
    import torch

    inputs = np.arange(24, dtype="float32").reshape(shape)
    ours = getattr(torch.nn, name)(*sizes, affine=False)
    ours(torch.tensor(inputs))  # moves the running statistics
    theirs = pk.load(ours, pk.lazy(lambda: getattr(ms.nn, name)(*sizes, affine=False), "mindspore"))
    expected = ours.eval()(torch.tensor(inputs)).numpy()
    np.testing.assert_allclose(theirs.set_train(False)(ms.Tensor(inputs)).asnumpy(), expected, atol=1e-5)


@pytest.mark.needs("mindspore")
def test_only_a_fixed_mindspore_scale_is_real_in_a_lazy_model():
    from mindspore import mint, nn

    def filled(build):
        return {name for name, p in pk.parameters(pk.lazy(build, "mindspore")).items() if p.initialized}

    assert filled(lambda: nn.InstanceNorm2d(3, affine=False)) == {"gamma", "beta"}
    assert filled(lambda: pk.lazy(lambda: nn.BatchNorm2d(3, affine=False), "mindspore")) == {"gamma", "beta"}
    assert filled(lambda: mint.nn.GroupNorm(1, 3, affine=False)) == {"weight", "bias"}
    assert filled(lambda: nn.BatchNorm2d(3, use_batch_statistics=False)) == set()


@pytest.mark.needs("mindspore")
def test_a_fixed_mindspore_scale_is_filled_by_name():
    from mindspore import nn

    values = dict.fromkeys(["weight", "bias", "running_mean", "running_var"], np.full(3, 2, "float32"))
    rename = {"weight": "gamma", "bias": "beta"}
    norm = pk.load(values, nn.BatchNorm2d(3, affine=False), rename=rename, convention="torch")
    assert norm.gamma.asnumpy().tolist() == [2, 2, 2]


@pytest.mark.needs("mindspore")
def test_a_frozen_mindspore_norm_can_be_thawed():
    from mindspore import nn

    norm = nn.BatchNorm2d(3, use_batch_statistics=False)
    for trainable in False, True:
        pk.training.set_attrs(norm, {"**": {"trainable": trainable}})
        assert norm.gamma.requires_grad == trainable
