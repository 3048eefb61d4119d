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
    rules = [_handed_over(kind, group, rule) for group, rule in zip(optimizer.param_groups, groups, strict=True)]
    optimizer.__class__ = _following(kind)
    optimizer._paramkit_rules, optimizer._paramkit_check = rules, recipe.check
    if any(rule.changes_gradient or rule.decoupled for rule, _ in rules):
        optimizer._step_supports_amp_scaling = False  # so that GradScaler unscales, and skips bad steps, itself
    return optimizer


def _handed_over(kind: Any, group: dict[str, Any], rule: Rule) -> tuple[Rule, dict[str, Any]]:
    """What is left of the rule, and the options that do the rest. torch's own decay is fused with its step."""
    coefficient = rule.decoupled if group.get("decoupled_weight_decay") else rule.l2
    if coefficient and kind in (*_COUPLED, optim.AdamW):
        manner = {key: group[key] for key in group.keys() & {"decoupled_weight_decay"}}
        return rule._replace(decoupled=0.0, l2=0.0), manner | {"weight_decay": coefficient}
    return rule, {}


def _step_options(group: dict[str, Any], rule: Rule, fixed: dict[str, Any]) -> dict[str, Any]:
    """They hold only during a step, so that neither a scheduler nor loaded state can overwrite an attribute."""
    factors = (("lr", rule.scale), ("weight_decay", rule.own_decay))
    return {key: group[key] * factor for key, factor in factors if factor != 1 and key in group} | fixed


@cache
def _following(kind: Any) -> Any:
    """Step hooks would not do: they run twice if a step calls its base's, and not at all after an error."""

    @wraps(kind.step)
    def step(self: Any, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        self._paramkit_check()
        ruled = list(zip(self.param_groups, self._paramkit_rules, strict=False))  # groups added later have no rule
        pairs = [(group, rule) for group, (rule, _) in ruled]
        originals = []
        try:
            for group, (rule, fixed) in ruled:
                options = _step_options(group, rule, fixed)
                originals.append((group, {key: group[key] for key in options}))
                group.update(options)
            if closure is None:
                gradients.apply(pairs)
                return kind.step(self, **kwargs)
            return kind.step(self, partial(_evaluate, closure, pairs), **kwargs)
        finally:
            for group, original in originals:
                group.update(original)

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
