"""JAX, with Flax NNX and Equinox."""

from paramkit.backends.jax.backend import JaxBackend

__all__ = ["JaxBackend"]
