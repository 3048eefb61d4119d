"""MXNet Gluon."""

from paramkit.backends.mxnet.backend import MXNetBackend

__all__ = ["MXNetBackend"]
