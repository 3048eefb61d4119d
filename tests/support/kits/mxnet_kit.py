import ml_dtypes
import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.gluon import nn

from paramkit.values.dtypes import NAMES

name = convention = "mxnet"
parameter_type = gluon.Parameter
unstorable = {dtype for dtype in NAMES if dtype.startswith(("float8", "complex"))} | {
    "int16",
    "uint16",
    "uint32",
    "uint64",
}
embedding = nn.Embedding


def tensor(array):
    return mx.nd.array(array, dtype=array.dtype)


def parameter(array):
    native = gluon.Parameter("w", shape=array.shape, dtype=array.dtype)
    native._load_init(tensor(array), None)
    return native


def values(native):
    with mx.util.np_shape(True):
        array = (native.data() if isinstance(native, gluon.Parameter) else native).asnumpy()
    return array.view(np.uint16).view(ml_dtypes.bfloat16) if array.dtype.names else array


def lazy_ones(shape):
    return gluon.Parameter("w", shape=shape, init=mx.init.One())


def linear(inputs, outputs):
    return nn.Dense(outputs, in_units=inputs, flatten=False)


def conv(inputs, outputs, kernel):
    return nn.Conv2D(outputs, kernel, in_channels=inputs)


def layer_norm(width):
    return nn.LayerNorm(in_channels=width)


def batch_norm(width):
    return nn.BatchNorm(in_channels=width)


def sequential(*layers):
    model = nn.Sequential()
    model.add(*layers)
    return model


class module(nn.Block):
    def __init__(self, **children):
        super().__init__()
        for key, child in children.items():
            if isinstance(child, gluon.Parameter):
                self.params._params[child.name] = child
            setattr(self, key, child)


def ready(model):
    """Gluon's layers are lazy until they are initialised."""
    for native in model.collect_params().values():
        if native._data is None:
            native.initialize()
    return model


def call(layer, array):
    return values(layer(tensor(array)))


def trainer(model):
    optimizer = gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 0.1})

    def step(array):
        with mx.autograd.record():
            loss = model(tensor(array)).sum()
        loss.backward()
        optimizer.step(1)

    return step
