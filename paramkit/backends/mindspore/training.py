"""A MindSpore optimiser that follows attributes. The rules are compiled into one graph with its step."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import mindspore as ms
from mindspore import nn, ops
from mindspore.nn.learning_rate_schedule import LearningRateSchedule

from paramkit.backends.training import Recipe, check_class, norm_sets

_SUM = ops.ReduceSum()


def build(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
    check_class(kind, nn.Optimizer, "mindspore.nn.SGD")
    rate, decay = options.get("learning_rate"), options.get("weight_decay", 0.0)
    if rate is None:
        recipe.refuse(
            lambda m: m.rule.scale != 1 or m.rule.decoupled, "its attributes need the rate; pass learning_rate="
        )
    if isinstance(decay, nn.Cell):
        recipe.refuse(lambda m: m.rule.own_decay not in (0, 1), "a decay schedule cannot be multiplied by wd_mult")
    # These add `weight_decay * weight` to the gradient themselves, without a pass of its own.
    fuses_l2 = kind in (nn.SGD, nn.Momentum, nn.Adam) and options.get("loss_scale", 1) == 1
    groups: dict[tuple[float, float, float], dict[str, Any]] = {}
    for _, tensor, rule in recipe.members:
        if (key := (rule.scale, rule.own_decay, rule.l2 * fuses_l2)) not in groups:
            groups[key] = {"params": []}
            if rule.scale != 1:
                groups[key]["lr"] = _scaled(rate, rule.scale)
            if rule.own_decay != 1:
                groups[key]["weight_decay"] = float(key[2]) or (rule.own_decay and decay * rule.own_decay)
        groups[key]["params"].append(tensor)
    order = {"order_params": [member.tensor for member in recipe.members]}
    optimizer = _following(kind)([*groups.values(), order], **options)
    rules = [member.rule.for_gradients_times(optimizer.loss_scale) for member in recipe.members]
    # Graphs take their constants as plain tuples.
    optimizer.paramkit_norms = tuple((limit, tuple(indices)) for limit, indices in norm_sets(rules))
    sets = {index: position for position, (_, indices) in enumerate(optimizer.paramkit_norms) for index in indices}
    optimizer.paramkit_rules = tuple(
        (sets.get(index, -1), rule.bounds or (), rule.l1, 0.0 if fuses_l2 else rule.l2, rule.decoupled)
        for index, rule in enumerate(rules)
    )
    optimizer.paramkit_check = recipe.check
    return optimizer


def _scaled(rate: Any, scale: float) -> Any:
    if isinstance(rate, LearningRateSchedule):
        return _ScaledSchedule(rate, scale)
    return rate * scale if isinstance(rate, int | float | ms.Tensor) else [each * scale for each in rate]


class _ScaledSchedule(LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, schedule: Any, scale: float) -> None:
        super().__init__()
        self.schedule, self.scale = schedule, scale

    def construct(self, global_step: Any) -> Any:
        return self.schedule(global_step) * self.scale


@cache
def _following(kind: Any) -> Any:
    class Following(kind):  # type: ignore[misc]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            self.paramkit_check()
            return super().__call__(*args, **kwargs)

        @ms.jit  # type: ignore[untyped-decorator]
        def construct(self, gradients: Any) -> Any:
            factors = _norm_factors(self.paramkit_norms, gradients)
            rates = self.get_lr()
            ruled: Any = ()
            for index, rule in enumerate(self.paramkit_rules):
                rate = rates[index] if self.is_group_lr else rates
                ruled += (_ruled(rule, factors, rate, self._parameters[index], gradients[index]),)
            return super().construct(ruled)

    Following.__name__ = kind.__name__  # MindSpore tells its optimisers apart by name
    return Following


def _norm_factors(norms: Any, gradients: Any) -> Any:
    factors: Any = ()
    for limit, indices in norms:
        squares = [_sum_of_squares(gradients[index]) for index in indices]
        factors += (limit / ops.maximum(ops.sqrt(ops.addn(squares)), limit),)
    return factors


def _sum_of_squares(gradient: Any) -> Any:
    squares = ops.square(ops.cast(gradient, ms.float32))
    return _SUM(_SUM(squares, -1) if squares.ndim > 1 else squares)  # on the CPU, one sum over all is far slower


def _ruled(rule: Any, factors: Any, rate: Any, weight: Any, gradient: Any) -> Any:
    norm_set, bounds, l1, l2, decoupled = rule
    if norm_set >= 0:
        gradient = gradient * factors[norm_set].astype(gradient.dtype)
    if bounds:
        gradient = ops.minimum(ops.maximum(gradient, bounds[0]), bounds[1])
    if l1:
        gradient = gradient + ops.sign(weight) * l1
    if l2:
        gradient = gradient + weight * l2
    if decoupled:
        ops.assign(weight, weight * (1 - rate * decoupled).astype(weight.dtype))
    return gradient
