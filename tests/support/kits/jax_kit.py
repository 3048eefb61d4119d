import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

name, convention = "jax", "nnx"
parameter_type = jax.Array
unstorable = {"int64", "uint64", "float64", "complex128"}  # unless jax_enable_x64 is set
sequential = nnx.Sequential
jax.config.update("jax_default_matmul_precision", "highest")


def tensor(array):
    return jnp.array(array).block_until_ready()


def parameter(array):
    return nnx.Param(tensor(array))


def values(native):
    return np.array(native[...])


def lazy_ones(shape):
    return nnx.eval_shape(lambda: nnx.Param(jnp.ones(shape)))


def linear(inputs, outputs):
    return nnx.Linear(inputs, outputs, rngs=nnx.Rngs(0))


def conv(inputs, outputs, kernel):
    return nnx.Conv(inputs, outputs, kernel, padding="VALID", rngs=nnx.Rngs(0))


def embedding(count, width):
    return nnx.Embed(count, width, rngs=nnx.Rngs(0))


def layer_norm(width):
    return nnx.LayerNorm(width, epsilon=1e-5, rngs=nnx.Rngs(0))


def batch_norm(width):
    return nnx.BatchNorm(width, use_running_average=True, rngs=nnx.Rngs(0))


class module(nnx.Module):
    def __init__(self, **children):
        for key, child in children.items():
            setattr(self, key, child)


def ready(model):
    return model


def call(layer, array):
    if array.ndim == 4:
        return np.moveaxis(np.asarray(layer(np.moveaxis(array, 1, -1))), -1, 1)
    return np.asarray(layer(jnp.asarray(array)))


def trainer(model):
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, array):
        optimizer.update(model, nnx.grad(lambda model: model(array).sum())(model))

    return lambda array: step(model, optimizer, array)
