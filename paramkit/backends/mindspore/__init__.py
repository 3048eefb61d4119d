"""MindSpore."""

from paramkit.backends.mindspore.backend import MindSporeBackend

__all__ = ["MindSporeBackend"]
