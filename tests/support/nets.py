"""One small network with every basic layer, in any framework, and the same function in NumPy."""

import numpy as np

import paramkit as pk

_RANDOM = np.random.default_rng(0)
IMAGES = _RANDOM.normal(size=(2, 3, 5, 5)).astype("float32")
TOKENS = np.array([[0, 3, 1]], "int32")


def net(kit):
    """Every axis of a weight has the same size, so only the outputs can show a wrong transpose."""
    return kit.module(
        conv=kit.conv(3, 3, (3, 3)),
        bn=kit.batch_norm(3),
        embed=kit.embedding(4, 4),
        mlp=kit.sequential(kit.linear(4, 4), kit.layer_norm(4), kit.linear(4, 2)),
    )


def outputs(kit, model):
    images = kit.call(model.bn, kit.call(model.conv, IMAGES))
    return np.concatenate([images.ravel(), kit.call(model.mlp, kit.call(model.embed, TOKENS)).ravel()])


def weights(seed=0):
    """In torch's convention."""
    shapes = {"conv.weight": (3, 3, 3, 3), "embed.weight": (4, 4), "mlp.0.weight": (4, 4), "mlp.2.weight": (2, 4)}
    shapes |= dict.fromkeys(["conv.bias", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"], (3,))
    shapes |= dict.fromkeys(["mlp.0.bias", "mlp.1.weight", "mlp.1.bias"], (4,)) | {"mlp.2.bias": (2,)}
    random = np.random.default_rng(seed)
    found = {name: random.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    found["bn.running_var"] = found["bn.running_var"] ** 2 + 0.5
    return found | {"bn.num_batches_tracked": np.array(7)}


def expected(w):
    windows = np.lib.stride_tricks.sliding_window_view(IMAGES, (3, 3), (2, 3))
    x = np.einsum("nihwyx,oiyx->nhwo", windows, w["conv.weight"]) + w["conv.bias"]
    x = (x - w["bn.running_mean"]) / np.sqrt(w["bn.running_var"] + 1e-5) * w["bn.weight"] + w["bn.bias"]
    y = w["embed.weight"][TOKENS] @ w["mlp.0.weight"].T + w["mlp.0.bias"]
    y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5) * w["mlp.1.weight"] + w["mlp.1.bias"]
    return np.concatenate([np.moveaxis(x, -1, 1).ravel(), (y @ w["mlp.2.weight"].T + w["mlp.2.bias"]).ravel()])


def assert_computes(kit, model, w):
    np.testing.assert_allclose(outputs(kit, model), expected(w), atol=1e-4)


def snapshot(model):
    return {name: p.numpy().tobytes() for name, p in pk.parameters(model).items()}
