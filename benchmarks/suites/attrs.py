"""Round trips of attributes for 10,000 parameters, and an optimiser's step beside the same rules written natively."""

import pickle

import numpy as np

import paramkit as pk
from benchmarks.inputs import USUAL
from paramkit.attrs import ClipByGlobalNorm, ClipByValue, L2Decay

SIZES = USUAL
RATE, SCALE, DECAY, NORM, BOUND = 0.01, 2.0, 0.1, 1.0, 0.01
RULES = {
    "0.*": pk.Attrs(trainable=False),
    "*.weight": pk.Attrs(regularizer=L2Decay(DECAY), clip=ClipByGlobalNorm(NORM)),
    "*.bias": pk.Attrs(lr_scale=SCALE, clip=ClipByValue(BOUND)),
}
_MOST_LAYERS = 100  # JAX and MindSpore compile a step, which takes minutes for thousands


def run(bench):
    if bench.size in ("5,000", "smoke"):
        _round_trips(bench, 5000 if bench.size == "5,000" else 5)
    if bench.backend in _STEPS:
        layers = bench.layers[:_MOST_LAYERS]
        ours, theirs = (_model(bench, layers) for _ in range(2))
        step, native = _STEPS[bench.backend](pk.training.set_attrs(ours, RULES), theirs)
        bench.compare(f"SGD step, {2 * len(layers)} parameters", step, {"native": native})


def _model(bench, layers):
    def build():
        return bench.kit.sequential(*[bench.kit.linear(*sizes) for sizes in layers])

    return pk.initialize(pk.lazy(build, bench.backend))


def _round_trips(bench, layers):
    count = 2 * layers
    if bench.backend == "numpy":
        fields = [(True, 1 + index / count, L2Decay(1e-7), ClipByValue(5)) for index in range(count)]
        bench.compare(
            f"{count} Attrs to JSON and back",
            lambda: [pk.Attrs.from_json(pk.Attrs(*each).to_json()) for each in fields],
            {"pickle": lambda: [pickle.loads(pickle.dumps(each)) for each in fields]},
        )
        return
    model = _model(bench, [(1, 1)] * layers)
    parameters = list(pk.parameters(model).values())

    def write_and_read():
        for parameter in parameters:
            parameter.attrs = RULES["*.weight"]
        return [parameter.attrs for parameter in parameters]

    bench.compare(f"set and read {count} attributes", write_and_read, {})
    bench.compare(
        f"export and apply {count} attributes",
        lambda: pk.training.apply_attrs(model, pk.training.export_attrs(model)),
        {},
    )


def _torch(ours, theirs):
    import torch

    def filled(model):
        for parameter in model[1:].parameters():
            parameter.grad = torch.full_like(parameter, 0.02)
        return model[1:]

    filled(ours)
    weights, biases = zip(*[(layer.weight, layer.bias) for layer in filled(theirs)], strict=True)
    groups = [{"params": weights, "weight_decay": DECAY}, {"params": biases, "lr": RATE * SCALE}]
    optimizer = torch.optim.SGD(groups, lr=RATE)

    def native():
        torch.nn.utils.clip_grad_norm_(weights, NORM)
        torch.nn.utils.clip_grad_value_(biases, BOUND)
        optimizer.step()

    return pk.training.optimizer(ours, torch.optim.SGD, lr=RATE).step, native


def _jax(ours, theirs):
    import jax
    import optax
    from flax import nnx

    def stepper(model, transformation):
        params = nnx.as_pure(nnx.state(model, nnx.Param))
        grads, state = jax.tree.map(lambda w: w * 0 + 0.02, params), transformation.init(params)

        @jax.jit
        def step(params, grads, state):
            updates, state = transformation.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        return lambda: jax.block_until_ready(step(params, grads, state))

    native = optax.partition(
        {
            "frozen": optax.set_to_zero(),
            "kernel": optax.chain(optax.clip_by_global_norm(NORM), optax.add_decayed_weights(DECAY), optax.sgd(RATE)),
            "bias": optax.chain(optax.clip(BOUND), optax.sgd(RATE * SCALE)),
        },
        lambda tree: jax.tree.map_with_path(lambda path, _: path[2].key if path[1].key else "frozen", tree),
    )
    return stepper(ours, pk.training.optimizer(ours, optax.sgd, learning_rate=RATE)), stepper(theirs, native)


def _mindspore(ours, theirs):
    import mindspore as ms

    def stepper(step, parameters):
        gradients = tuple(ms.Tensor(np.full(parameter.shape, 0.02, "float32")) for parameter in parameters)
        return lambda: (step(gradients), parameters[-1].asnumpy())  # which waits for the step

    weights, biases = ([getattr(layer, leaf) for layer in list(theirs)[1:]] for leaf in ("weight", "bias"))
    groups = [{"params": weights, "weight_decay": DECAY}, {"params": biases, "lr": RATE * SCALE}]
    optimizer, count = ms.nn.SGD(groups, RATE), len(weights)

    @ms.jit
    def native(gradients):
        clipped = ms.ops.clip_by_global_norm(gradients[:count], NORM)
        return optimizer(clipped + ms.ops.clip_by_value(gradients[count:], -BOUND, BOUND))

    ruled = pk.training.optimizer(ours, ms.nn.SGD, learning_rate=RATE)
    return stepper(ruled, ruled.parameters), stepper(native, optimizer.parameters)


def _paddle(ours, theirs):
    import paddle

    for model in (ours, theirs):
        sum((parameter * 0.02).sum() for parameter in model[1:].parameters()).backward()
    weights, biases = ([getattr(layer, leaf) for layer in list(theirs)[1:]] for leaf in ("weight", "bias"))
    groups = [
        {"params": weights, "weight_decay": DECAY, "grad_clip": paddle.nn.ClipGradByGlobalNorm(NORM)},
        {"params": biases, "learning_rate": SCALE, "grad_clip": paddle.nn.ClipGradByValue(BOUND)},
    ]
    ruled = pk.training.optimizer(ours, paddle.optimizer.SGD, learning_rate=RATE)
    return ruled.step, paddle.optimizer.SGD(RATE, groups).step


def _mxnet(ours, theirs):
    import mxnet as mx

    def stepper(trainer, clip):
        for parameter in trainer._params:
            parameter.grad()[:] = 0.02

        def step():
            for parameter in trainer._params:
                parameter.data()._fresh_grad = True  # as a backward pass would
            clip()
            trainer.step(1)
            mx.nd.waitall()

        return step

    weights, biases = ([getattr(layer, leaf) for layer in list(theirs)[1:]] for leaf in ("weight", "bias"))
    for bias in biases:
        bias.lr_mult, bias.wd_mult = SCALE, 0

    def clip():
        mx.gluon.utils.clip_global_norm([weight.grad() for weight in weights], NORM, check_isfinite=False)
        for bias in biases:
            mx.nd.clip(bias.grad(), -BOUND, BOUND, out=bias.grad())

    native = mx.gluon.Trainer(weights + biases, "sgd", {"learning_rate": RATE, "wd": DECAY})
    return stepper(pk.training.optimizer(ours, "sgd", learning_rate=RATE), lambda: None), stepper(native, clip)


_STEPS = {"torch": _torch, "jax": _jax, "mindspore": _mindspore, "paddle": _paddle, "mxnet": _mxnet}
