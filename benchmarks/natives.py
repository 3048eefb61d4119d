"""How each framework's users do the same work without paramkit."""

import os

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

        return lambda native, array: native.set_value(jnp.array(array))
    if backend == "mindspore":
        import mindspore as ms

        return lambda native, array: native.copy_(ms.Tensor.from_numpy(np.ascontiguousarray(array)))
    if backend == "paddle":
        return lambda native, array: native.set_value(array)
    if backend == "mxnet":
        return lambda native, array: native.set_data(array)
    return np.copyto


def settle(backend, written):
    """Wait, once, for the work that a framework has only queued."""
    if backend == "jax":
        for native in written:
            native.get_raw_value().block_until_ready()
    elif backend == "mindspore":
        from mindspore.common.api import _pynative_executor

        _pynative_executor.sync()
    elif backend == "mxnet":
        import mxnet as mx

        mx.nd.waitall()


def assign_all(bench, model, arrays):
    """The usual loop over arrays in torch's convention."""
    assign, targets = assigner(bench.backend), natives(bench, model)
    flips = bench.backend in ("jax", "paddle")
    for name, array in arrays.items():
        assign(targets[name], (array.T if flips else array).astype("float32", copy=False))
    settle(bench.backend, targets.values())
    return model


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


def bare_write(bench, path):
    """The disk's limit: as many bytes as the model has, written from one buffer and synced."""
    size, block = (
        sum(4 * (inputs + 1) * outputs for inputs, outputs in bench.layers),
        np.random.default_rng(0).bytes(1 << 22),
    )

    def write():
        with open(path, "wb") as file:
            file.writelines(block[: size - at] for at in range(0, size, len(block)))
            file.flush()
            os.fsync(file.fileno())

    return write


def initialiser(backend, kind):
    """`draw(native)` by the framework's own "normal", "uniform" or "truncated_normal". None if it has no such one."""
    if backend == "torch":
        from torch.nn import init

        return {"normal": init.normal_, "uniform": init.uniform_, "truncated_normal": init.trunc_normal_}[kind]
    if backend == "jax":
        import jax

        draw, key = getattr(jax.nn.initializers, kind)(), jax.random.key(0)
        return lambda native: native.set_value(draw(key, native.shape))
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

        return lambda native: getattr(mx.nd.random, kind)(shape=native.shape, out=native.data())
    random = np.random.default_rng(0)
    return lambda native: (random.standard_normal if kind == "normal" else random.random)(dtype="f4", out=native)
