"""Paddle."""

from paramkit.backends.paddle.backend import PaddleBackend

__all__ = ["PaddleBackend"]
