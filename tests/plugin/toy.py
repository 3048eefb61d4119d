"""A tiny framework, and its backend as a third party would write it: only the abstract members."""

import numpy as np

from paramkit.backends import Backend, Draft
from paramkit.sources.array import ArraySource


class Tensor:
    """Values are immutable bytes, or None while the tensor is lazy."""

    def __init__(self, shape, dtype, data=None):
        self.shape, self.dtype, self.data = shape, dtype, data

    def to_numpy(self):
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


def from_numpy(array):
    return Tensor(array.shape, array.dtype, array.tobytes())


class ToyBackend(Backend):
    name = "toy"

    def owns(self, cls):
        return issubclass(cls, Tensor)

    def describe(self, tensor):
        return tensor.shape, tensor.dtype, tensor.data is not None

    def source(self, tensor):
        return ArraySource(tensor.to_numpy())

    def declare(self, shape, dtype, name):
        return Tensor(shape, dtype)

    def allocate(self, shape, dtype, device):
        staged = np.empty(shape, dtype)
        return Draft([(None, staged)], lambda: from_numpy(staged))

    def install(self, tensor, values):
        tensor.shape, tensor.dtype, tensor.data = values.shape, values.dtype, values.data
        return tensor
