import mindspore as ms
import ml_dtypes
import numpy as np
from mindspore import nn
from mindspore.common.initializer import initializer

name = convention = "mindspore"
parameter_type = ms.Parameter
unstorable = {"float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"}
linear, embedding, batch_norm = nn.Dense, nn.Embedding, nn.BatchNorm2d
_WITHOUT_NUMPY = {
    getattr(ms, dtype): getattr(ml_dtypes, dtype) for dtype in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}


def tensor(array):
    return ms.Tensor(np.array(array, order="C"))


def parameter(array):
    return ms.Parameter(tensor(array))


def values(native):
    if native.dtype in _WITHOUT_NUMPY:
        return np.frombuffer(native.get_bytes(), _WITHOUT_NUMPY[native.dtype]).reshape(native.shape)
    return native.asnumpy().copy()


def lazy_ones(shape):
    with nn.utils.no_init_parameters():
        return ms.Parameter(initializer("ones", shape))


def conv(inputs, outputs, kernel):
    return nn.Conv2d(inputs, outputs, kernel, pad_mode="valid", has_bias=True)


def layer_norm(width):
    return nn.LayerNorm((width,), epsilon=1e-5)


def sequential(*layers):
    return nn.SequentialCell(list(layers))


class module(nn.Cell):
    def __init__(self, **children):
        super().__init__()
        for key, child in children.items():
            setattr(self, key, child)


def ready(model):
    return model


def call(layer, array):
    return values(layer.set_train(False)(tensor(array)))


def trainer(model):
    optimizer = nn.SGD(model.trainable_params(), learning_rate=0.1)
    gradients = ms.grad(lambda x: model(x).sum(), None, optimizer.parameters)
    return lambda array: optimizer(gradients(tensor(array)))
