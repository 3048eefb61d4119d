"""Each framework's usual training loop on the network of `formula`, with its optimiser from `pk.training`."""

import paramkit as pk
from tests.training.formula import INPUTS

HALVING = [0.1, 0.05, 0.025, 0.0125, 0.00625]
_ADAM = {"beta1": 0.9, "beta2": 0.99}
_EPSILON = 1e-12


def forward(layers, tanh, values):
    for layer in layers:
        values = tanh(layer(values))
    return values.sum()


def start(kit, model, method="sgd", rate=0.1, decay=0.0, **options):
    """The optimiser, and a function that takes one step. A rate of HALVING uses the framework's scheduler."""
    return globals()[f"_{kit.name}"](model, kit.tensor(INPUTS), method, rate, decay, options)


def _torch(model, inputs, method, rate, decay, options):
    import torch

    adam = {"betas": (0.9, 0.99), "eps": _EPSILON}
    kind, more = {
        "sgd": (torch.optim.SGD, {}),
        "momentum": (torch.optim.SGD, {"momentum": 0.9}),
        "adam": (torch.optim.Adam, adam),
        "adamw": (torch.optim.AdamW, adam),
    }[method]
    lr = rate[0] if rate is HALVING else rate
    optimizer = pk.training.optimizer(model, kind, lr=lr, weight_decay=decay, **more, **options)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5 if rate is HALVING else 1)

    def step():
        optimizer.zero_grad()
        forward(model, torch.tanh, inputs).backward()
        optimizer.step()
        scheduler.step()

    return optimizer, step


def _jax(model, inputs, method, rate, decay, options):
    import jax.numpy as jnp
    import optax
    from flax import nnx

    def coupled(learning_rate, weight_decay):
        inner = {
            "sgd": optax.sgd(learning_rate),
            "momentum": optax.sgd(learning_rate, 0.9),
            "adam": optax.adam(learning_rate, 0.9, 0.99, _EPSILON),
        }
        return optax.chain(optax.add_decayed_weights(weight_decay), inner[method])

    kind, more = (optax.adamw, {"b2": 0.99, "eps": _EPSILON}) if method == "adamw" else (coupled, {})
    if decay and method == "sgd":  # only optax's own may decay some parameters, and this one is SGD with an L2 term
        kind, more = optax.lars, {"trust_ratio_mask": False, "momentum": 0.0}
    rate = optax.exponential_decay(0.1, 1, 0.5) if rate is HALVING else rate
    transformation = pk.training.optimizer(model, kind, learning_rate=rate, weight_decay=decay, **more, **options)
    optimizer = nnx.Optimizer(model, transformation, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: forward(model.layers, jnp.tanh, inputs))(model))

    return optimizer, lambda: step(model, optimizer)


def _mindspore(model, inputs, method, rate, decay, options):
    import mindspore as ms

    kind, more = {
        "sgd": (ms.nn.SGD, {}),
        "momentum": (ms.nn.Momentum, {"momentum": 0.9}),
        "adam": (ms.nn.Adam, {**_ADAM, "eps": _EPSILON}),
    }[method]
    rate = ms.nn.ExponentialDecayLR(0.1, 0.5, 1) if rate is HALVING else rate
    optimizer = pk.training.optimizer(model, kind, learning_rate=rate, weight_decay=decay, **more, **options)
    scale = options.get("loss_scale", 1)
    gradients = ms.grad(lambda x: forward(model, ms.mint.tanh, x) * scale, None, model.trainable_params())
    return optimizer, lambda: optimizer(gradients(inputs))


def _paddle(model, inputs, method, rate, decay, options):
    import paddle

    kind, more = {
        "sgd": (paddle.optimizer.SGD, {}),
        "momentum": (paddle.optimizer.Momentum, {"momentum": 0.9}),
        "adam": (paddle.optimizer.Adam, {**_ADAM, "epsilon": _EPSILON}),
        "adamw": (paddle.optimizer.AdamW, {**_ADAM, "epsilon": _EPSILON}),
    }[method]
    scheduler = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
    rate = scheduler if rate is HALVING else rate
    optimizer = pk.training.optimizer(model, kind, learning_rate=rate, weight_decay=decay, **more, **options)

    def step():
        optimizer.clear_grad()
        forward(model, paddle.tanh, inputs).backward()
        optimizer.step()
        scheduler.step()

    return optimizer, step


def _mxnet(model, inputs, method, rate, decay, options):
    import mxnet as mx

    kind, more = {
        "sgd": ("sgd", {}),
        "momentum": (mx.optimizer.SGD, {"momentum": 0.9}),
        "adam": ("adam", {**_ADAM, "epsilon": _EPSILON}),
    }[method]
    if rate is HALVING:
        rate, more = rate[0], {**more, "lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)}
    trainer = pk.training.optimizer(model, kind, learning_rate=rate, wd=decay, **more, **options)

    def step():
        with mx.autograd.record():
            loss = forward(model, mx.nd.tanh, inputs) * 4
        loss.backward()
        trainer.step(4)

    return trainer, step
