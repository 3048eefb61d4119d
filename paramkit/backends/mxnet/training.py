"""A Gluon Trainer that follows attributes. Gluon itself applies `lr_mult` and `wd_mult`; its updaters do the rest."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mxnet as mx
from mxnet import optimizer as optim

from paramkit.backends.mxnet import host
from paramkit.backends.training import Arithmetic, Recipe, Rule, check_class, ruled_gradients
from paramkit.errors import OptionError

_TRAINER_OPTIONS = ("kvstore", "compression_params", "update_on_kvstore")
_COUPLED = (optim.SGD, optim.NAG, optim.Adam, optim.RMSProp, optim.Adamax, optim.Nadam)  # their `wd` is an L2 term


def build(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
    kind = optim.Optimizer.opt_registry.get(kind.lower(), kind) if isinstance(kind, str) else kind
    check_class(kind, optim.Optimizer, "mxnet.optimizer.SGD or its name 'sgd'")
    if issubclass(kind, optim.AdaDelta):
        recipe.refuse(lambda member: member.rule.scale != 1, "AdaDelta has no rate to scale; remove lr_scale")
    if issubclass(kind, optim.FTML | optim.Ftrl):
        recipe.refuse(
            lambda member: member.rule.scale == 0,
            f"{kind.__name__} divides by the rate, so lr_scale cannot be 0; set trainable=False instead",
        )
    options = dict(options)
    settings = {name: options.pop(name) for name in _TRAINER_OPTIONS if name in options}
    rules = [member.rule for member in recipe.members]
    if any(rule.changes_gradient or rule.decoupled or not rule.own_clip for rule in rules):
        recipe.refuse(
            lambda member: member.rule.changes_gradient and member.tensor._grad_stype != "default",
            "a sparse gradient cannot be clipped or regularised; pass sparse_grad=False to its layer",
        )
        if settings.get("update_on_kvstore"):
            raise OptionError("a key-value store cannot apply clips and regularisers; leave out update_on_kvstore")
        settings["update_on_kvstore"] = False
        if limit := options.pop("clip_gradient", None):  # MXNet would also clip what has its own clip or L1 term
            rules = [rule._replace(bounds=(-limit, limit)) if rule.own_clip else rule for rule in rules]
    if options.get("multi_precision"):
        recipe.refuse(
            lambda member: member.rule.decoupled and host.numpy_dtype(member.tensor.dtype).itemsize < 4,
            "decoupled decay cannot reach MXNet's single-precision copy; leave out multi_precision, or use L2Decay",
        )
    optimizer = kind(**options)
    trainer = mx.gluon.Trainer([member.tensor for member in recipe.members], optimizer, **settings)
    trainer._updaters = [_Updater(optimizer, rules, recipe.check) for _ in trainer._updaters]
    return trainer


class _Multipliers(NamedTuple):
    """What an optimiser reads from a parameter."""

    lr_mult: float
    wd_mult: float


class _Updater(optim.Updater):  # type: ignore[misc]
    """A Trainer calls one for each device, with gradients summed over devices but not yet divided by the batch size."""

    def __init__(self, optimizer: Any, rules: list[Rule], check: Callable[[], None]) -> None:
        super().__init__(optimizer)
        self._check = check
        fused = type(optimizer) in _COUPLED
        self._fused_l2 = [rule.l2 for rule in rules] if fused and any(rule.l2 for rule in rules) else None
        self._rules = [rule._replace(l2=0.0) for rule in rules] if fused else rules

    def __call__(self, indices: Any, gradients: Any, weights: Any) -> None:
        self._check()
        optimizer = self.optimizer
        weights = [weight.as_nd_ndarray() for weight in weights]
        rescaled = {rule: rule.for_gradients_times(1 / optimizer.rescale_grad) for rule in set(self._rules)}
        rules = [rescaled[self._rules[index]] for index in indices]
        gradients = ruled_gradients(_ARITHMETIC, rules, weights, [gradient.as_nd_ndarray() for gradient in gradients])
        for index, rule, weight in zip(indices, rules, weights, strict=True):
            if rule.decoupled:
                self._shrink(index, weight, rule.decoupled)
        decay, parameters = optimizer.wd, optimizer.param_dict
        if self._fused_l2:
            optimizer.wd = 1.0
            optimizer.param_dict = {
                i: _Multipliers(p.lr_mult, decay * p.wd_mult + self._fused_l2[i]) for i, p in parameters.items()
            }
        try:
            super().__call__(indices, gradients, weights)
        finally:
            optimizer.wd, optimizer.param_dict = decay, parameters

    def _shrink(self, index: int, weight: Any, coefficient: float) -> None:
        optimizer = self.optimizer
        rate = optimizer.lr
        if optimizer.lr_scheduler:  # the optimiser counts this update before it asks for the rate
            optimizer._set_current_context(weight.context.device_id)
            count = optimizer._index_update_count.get(index, optimizer.begin_num_update) + 1
            rate = optimizer.lr_scheduler(max(count, optimizer.num_update))
        weight *= 1 - rate * optimizer.param_dict[index].lr_mult * coefficient


def _limit_norm(gradients: list[Any], limit: float) -> list[Any]:
    alike: dict[Any, list[Any]] = {}
    for gradient in gradients:
        alike.setdefault(gradient.dtype, []).append(gradient)
    squares = [mx.nd.multi_sum_sq(*arrays, num_arrays=len(arrays)) for arrays in alike.values()]
    total = mx.nd.concat(*squares, dim=0).sum() if len(gradients) > 1 else squares[0]
    factor = (limit * total.rsqrt()).clip(0, 1)
    factors = {dtype: factor.astype(dtype, copy=False) for dtype in alike}
    return [mx.nd.broadcast_mul(gradient, factors[gradient.dtype], out=gradient) for gradient in gradients]


_ARITHMETIC = Arithmetic(mx.nd.clip, _limit_norm, lambda base, term, by: base + term * by, mx.nd.sign)
