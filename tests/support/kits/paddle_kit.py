import ml_dtypes
import numpy as np
import paddle
from paddle import nn

name = convention = "paddle"
parameter_type = paddle.base.framework.EagerParamBase
unstorable = {"uint16", "uint32", "uint64", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"}
linear, embedding, layer_norm, batch_norm, sequential = (
    nn.Linear,
    nn.Embedding,
    nn.LayerNorm,
    nn.BatchNorm2D,
    nn.Sequential,
)
conv = nn.Conv2D
_AS_BITS = {getattr(paddle, dtype): getattr(ml_dtypes, dtype) for dtype in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}


def tensor(array):
    return paddle.to_tensor(np.array(array, order="C"))


def parameter(array):
    return parameter_type.from_tensor(tensor(array))


def values(native):
    return native.numpy().view(_AS_BITS[native.dtype]) if native.dtype in _AS_BITS else native.numpy()


def lazy_ones(shape):
    with paddle.LazyGuard():
        return paddle.create_parameter(shape, "float32", default_initializer=nn.initializer.Constant(1))


class module(nn.Layer):
    def __init__(self, **children):
        super().__init__()
        for key, child in children.items():
            setattr(self, key, child)


def ready(model):
    return model


def call(layer, array):
    layer.eval()
    return values(layer(tensor(array)))


def trainer(model):
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    def step(array):
        optimizer.clear_grad()
        model(tensor(array)).sum().backward()
        optimizer.step()

    return step
