"""A Paddle optimiser that follows attributes.

Paddle itself applies the rate multiplier and L1 and L2 decay, as long as it gets no parameter groups, which would
overwrite them. The rest is done by the optimiser's `grad_clip`, which it calls at the right point of each step.
"""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import paddle
from paddle import optimizer as optim
from paddle.nn.clip import ClipGradBase

from paramkit.backends.paddle.attributes import rate_multiplier
from paramkit.backends.training import Arithmetic, Member, Recipe, Rule, check_class, ruled_gradients
from paramkit.errors import UnsupportedError


def build(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
    check_class(kind, optim.Optimizer, "paddle.optimizer.SGD")
    if issubclass(kind, optim.LBFGS):
        recipe.refuse(lambda member: member.rule != Rule(), "LBFGS can follow no attribute but trainable")
    if issubclass(kind, optim.Rprop):
        recipe.refuse(lambda member: member.rule.scale != 1, "Rprop has no rate to scale; choose another optimiser")
    options = dict(options)
    rules = {id(member.tensor): member.rule._replace(l1=0.0, l2=0.0) for member in recipe.members}
    if issubclass(kind, optim.AdamW | optim.Lamb):
        _exempt_from_own_decay(recipe, kind, options)
    elif any(m.rule.own_decay != 1 and m.tensor.regularizer is None for m in recipe.members):
        own = options.pop("weight_decay", None)  # Paddle would apply it to all that have no native regulariser
        rules |= {id(m.tensor): _with_decay(m, own) for m in recipe.members if own and m.tensor.regularizer is None}
    step = _Step(rules, options.pop("grad_clip", None), recipe.check)
    optimizer = kind(parameters=[member.tensor for member in recipe.members], grad_clip=step, **options)
    step.optimizer = weakref.proxy(optimizer)
    return optimizer


def _exempt_from_own_decay(recipe: Recipe, kind: Any, options: dict[str, Any]) -> None:
    recipe.refuse(lambda m: m.rule.own_decay not in (0, 1), f"{kind.__name__} cannot multiply its decay by wd_mult")
    exempt = {member.tensor.name for member in recipe.members if not member.rule.own_decay}
    if issubclass(kind, optim.AdamW):
        decays = options.get("apply_decay_param_fun") or (lambda name: True)
        options["apply_decay_param_fun"] = lambda name: name not in exempt and decays(name)
    else:
        excludes = options.get("exclude_from_weight_decay_fn") or (lambda tensor: False)
        options["exclude_from_weight_decay_fn"] = lambda tensor: tensor.name in exempt or excludes(tensor)


def _with_decay(member: Member, decay: Any) -> Rule:
    if not isinstance(decay, int | float | paddle.regularizer.L1Decay | paddle.regularizer.L2Decay):
        raise UnsupportedError(f"{member.name}: expected a number, L1Decay or L2Decay as weight_decay, found {decay}")
    coefficient = getattr(decay, "_coeff", decay) * member.rule.own_decay
    is_l1 = isinstance(decay, paddle.regularizer.L1Decay)
    return member.rule._replace(l1=coefficient) if is_l1 else member.rule._replace(l2=coefficient)


class _Step(ClipGradBase):  # type: ignore[misc]
    """Clips, and decays what Paddle does not."""

    optimizer: Any

    def __init__(self, rules: dict[int, Rule], own_clip: Any, check: Callable[[], None]) -> None:
        super().__init__()
        self._rules, self._own_clip, self._check = rules, own_clip, check

    def __str__(self) -> str:
        return f"the clips of the parameters' attributes, and otherwise {self._own_clip}"

    def _dygraph_clip(self, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        self._check()
        weights, gradients = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        rules = [self._rules[id(weight)] for weight in weights]
        if any(rule.changes_gradient and g.is_selected_rows() for rule, g in zip(rules, gradients, strict=True)):
            raise UnsupportedError("a sparse gradient cannot be clipped or regularised; pass sparse=False to its layer")
        with paddle.no_grad():
            if self._own_clip:
                others = [index for index, rule in enumerate(rules) if rule.own_clip]
                for index, (_, clipped) in zip(others, self._own_clip([pairs[i] for i in others]), strict=True):
                    gradients[index] = clipped
            gradients = ruled_gradients(_ARITHMETIC, rules, weights, gradients)
            if not self.optimizer._get_auxiliary_var("found_inf"):  # GradScaler's sign to skip the step
                self._shrink(weights, rules)
        return list(zip(weights, gradients, strict=True))

    def _shrink(self, weights: list[Any], rules: list[Rule]) -> None:
        rate, masters = self.optimizer.get_lr(), self.optimizer._master_weights
        for weight, rule in zip(weights, rules, strict=True):
            if rule.decoupled:
                masters.get(weight.name, weight).scale_(1 - rate * rate_multiplier(weight) * rule.decoupled)


def _limit_norm(gradients: list[Any], limit: float) -> list[Any]:
    if len(gradients) == 1 and gradients[0].dtype == paddle.float32:
        return [paddle._C_ops.clip_by_norm(gradients[0], limit)]
    clipped = paddle.nn.ClipGradByGlobalNorm(limit)([(gradient, gradient) for gradient in gradients])
    return [gradient for _, gradient in clipped]


_ARITHMETIC = Arithmetic(
    paddle.clip, _limit_norm, lambda base, term, by: base + term.astype(base.dtype).scale(by), paddle.sign
)
