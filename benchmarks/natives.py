"""How each framework's users do the same work without paramkit."""

import numpy as np


def natives(bench, model):
    """The framework's own parameter objects, in the order of `bench.weights()`."""
    if bench.backend == "numpy":
        return dict(model)
    is_nnx, found = bench.backend == "jax", {}
    for outer, group in enumerate(model.layers if is_nnx else model):
        for inner, layer in enumerate(group.layers if is_nnx else group):
            found[f"{outer}.{inner}.weight"] = layer.kernel if is_nnx else layer.weight
            found[f"{outer}.{inner}.bias"] = layer.bias
    return found


def assigner(backend):
    """`assign(native, array)`, with no checks beyond the framework's own."""
    if backend == "torch":
        import torch

        return lambda native, array: native.detach().copy_(torch.from_numpy(array))
    if backend == "jax":
        import jax.numpy as jnp

        return lambda native, array: native.set_value(jnp.array(array).block_until_ready())
    if backend == "mindspore":
        import mindspore as ms

        return lambda native, array: native.copy_(ms.Tensor.from_numpy(array)).asnumpy()  # which waits for the copy
    if backend == "paddle":
        return lambda native, array: native.set_value(array)
    if backend == "mxnet":
        return lambda native, array: (native.set_data(array), native.data().wait_to_read())
    return np.copyto


def saver(bench, model, path):
    """The framework's own way to save `model`."""
    if bench.backend == "torch":
        import torch

        return lambda: torch.save(model.state_dict(), path)
    if bench.backend == "jax":
        from flax import nnx, serialization

        return lambda: path.write_bytes(serialization.to_bytes(nnx.to_pure_dict(nnx.state(model))))
    if bench.backend == "mindspore":
        import mindspore as ms

        model.update_parameters_name()
        return lambda: ms.save_checkpoint(model, f"{path}.ckpt")
    if bench.backend == "paddle":
        import paddle

        return lambda: paddle.save(model.state_dict(), str(path))
    if bench.backend == "mxnet":
        return lambda: model.save_parameters(str(path))
    return lambda: np.savez(path, **model)


def initialiser(backend, kind):
    """`draw(native)` by the framework's own "normal", "uniform" or "truncated_normal". None if it has no such one."""
    if backend == "torch":
        from torch.nn import init

        return {"normal": init.normal_, "uniform": init.uniform_, "truncated_normal": init.trunc_normal_}[kind]
    if backend == "jax":
        import jax

        draw, key = getattr(jax.nn.initializers, kind)(), jax.random.key(0)
        return lambda native: native.set_value(draw(key, native.shape).block_until_ready())
    if backend == "mindspore":
        from mindspore.common.initializer import initializer

        return lambda native: native.set_data(initializer(kind.replace("_", ""), native.shape))
    if backend == "paddle":
        import paddle

        return getattr(paddle.nn.initializer, kind.title().replace("_", ""))()
    if kind == "truncated_normal":
        return None
    if backend == "mxnet":
        import mxnet as mx

        return lambda native: getattr(mx.nd.random, kind)(shape=native.shape, out=native.data()).wait_to_read()
    random = np.random.default_rng(0)
    return lambda native: (random.standard_normal if kind == "normal" else random.random)(dtype="f4", out=native)
