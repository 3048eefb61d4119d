"""Each framework's own way to save and load a model, with default settings. Loading insists on every name."""

SUFFIXES = {"torch": ".pt", "jax": ".msgpack", "mindspore": ".ckpt", "paddle": ".pdparams", "mxnet": ".params"}


def save_natively(kit, model, path):
    if kit.name == "torch":
        import torch

        torch.save(model.state_dict(), path)
    elif kit.name == "jax":
        from flax import nnx, serialization

        path.write_bytes(serialization.to_bytes(nnx.to_pure_dict(nnx.state(model))))
    elif kit.name == "mindspore":
        import mindspore

        mindspore.save_checkpoint(model, str(path))
    elif kit.name == "paddle":
        import paddle

        paddle.save(model.state_dict(), str(path))
    else:
        model.save_parameters(str(path))


def load_natively(kit, model, path):
    if kit.name == "torch":
        import torch

        model.load_state_dict(torch.load(path))
    elif kit.name == "jax":
        from flax import nnx, serialization

        state = nnx.state(model)
        nnx.replace_by_pure_dict(state, serialization.from_bytes(nnx.to_pure_dict(state), path.read_bytes()))
        nnx.update(model, state)
    elif kit.name == "mindspore":
        import mindspore

        assert mindspore.load_param_into_net(model, mindspore.load_checkpoint(str(path))) == ([], [])
    elif kit.name == "paddle":
        import paddle

        assert tuple(model.set_state_dict(paddle.load(str(path)))) == ([], [])
    else:
        model.load_parameters(str(path))
