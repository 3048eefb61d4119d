"""A torch optimiser that follows attributes. It has one parameter group for each distinct rule."""

from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from typing import Any

from torch import optim

from paramkit.backends.torch import gradients
from paramkit.backends.training import Recipe, Rule, check_class

# Their `weight_decay` is an L2 term, unless `decoupled_weight_decay` is set.
_COUPLED = (optim.SGD, optim.Adam, optim.NAdam, optim.RAdam, optim.RMSprop, optim.Adagrad, optim.Adadelta, optim.Adamax)


def build(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
    check_class(kind, optim.Optimizer, "torch.optim.SGD")
    if issubclass(kind, optim.LBFGS):
        recipe.refuse(lambda member: member.rule != Rule(), "LBFGS can follow no attribute but trainable")
    groups: dict[Rule, list[Any]] = {}
    for member in recipe.members:
        groups.setdefault(member.rule, []).append(member.tensor)
    optimizer = kind([{"params": tensors} for tensors in groups.values()], **options)
    rules = [_handed_over(optimizer, group, rule) for group, rule in zip(optimizer.param_groups, groups, strict=True)]
    optimizer.__class__ = _following(kind)
    optimizer._paramkit_rules, optimizer._paramkit_check = rules, recipe.check
    if any(rule.changes_gradient or rule.decoupled for rule in rules):
        optimizer._step_supports_amp_scaling = False  # so that GradScaler unscales, and skips bad steps, itself
    return optimizer


def _handed_over(optimizer: Any, group: dict[str, Any], rule: Rule) -> Rule:
    """Sets the group's decay, and returns what is left of the rule. torch's own decay is fused with its step."""
    if rule.own_decay != 1 and "weight_decay" in group:
        group["weight_decay"] *= rule.own_decay
    if type(optimizer) in (*_COUPLED, optim.AdamW):
        field = "decoupled" if group.get("decoupled_weight_decay") else "l2"
        if coefficient := getattr(rule, field):
            group["weight_decay"] = coefficient
            return rule._replace(decoupled=0.0, l2=0.0)
    return rule


@cache
def _following(kind: Any) -> Any:
    """Step hooks would not do: they run twice if a step calls its base's, and not at all after an error."""

    @wraps(kind.step)
    def step(self: Any, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        self._paramkit_check()
        pairs = list(zip(self.param_groups, self._paramkit_rules, strict=False))  # groups added later have no rule
        scaled = [(group, group["lr"], rule.scale) for group, rule in pairs if rule.scale != 1]
        try:
            for group, rate, scale in scaled:  # only for the step, so that schedulers may set any rate
                group["lr"] = rate * scale
            if closure is None:
                gradients.apply(pairs)
                return kind.step(self, **kwargs)
            return kind.step(self, partial(_evaluate, closure, pairs), **kwargs)
        finally:
            for group, rate, _ in scaled:
                group["lr"] = rate

    def reduce(self: Any) -> tuple[Any, ...]:
        own = {key: vars(self)[key] for key in ("_paramkit_rules", "_step_supports_amp_scaling") if key in vars(self)}
        return _blank, (kind,), self.__getstate__() | own

    members = {"step": step, "__reduce__": reduce, "_paramkit_check": lambda self: None, "__module__": __name__}
    return type(kind.__name__, (kind,), members)


def _evaluate(closure: Callable[[], Any], pairs: Any) -> Any:
    loss = closure()
    gradients.apply(pairs)
    return loss


def _blank(kind: type) -> Any:
    return object.__new__(_following(kind))
