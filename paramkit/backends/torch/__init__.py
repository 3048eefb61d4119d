"""PyTorch."""

from paramkit.backends.torch.backend import TorchBackend

__all__ = ["TorchBackend"]
