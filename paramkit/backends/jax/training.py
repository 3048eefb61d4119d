"""An optax transformation that follows attributes. It finds each leaf's rule by the leaf's path."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from paramkit.backends.jax.variables import is_variable
from paramkit.backends.training import Arithmetic, Recipe, Rule, ruled_gradients
from paramkit.errors import OptionError, TreeError, UnsupportedError
from paramkit.values.names import listed, shown

_DECAY_OPTIONS = ("weight_decay", "weight_decay_rate")
# optax's own optimisers that take one step size from the whole tree.
_JOINT = ("dadapt_adamw", "dog", "dowg", "momo", "momo_adam", "prodigy")


class RuledState(NamedTuple):
    count: Any
    inner: Any


def build(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
    if not callable(kind):
        raise UnsupportedError(
            f"expected a function such as optax.sgd, followed by its options; found a {type(kind).__qualname__}"
        )
    rate = options.get("learning_rate")
    if rate is None:
        recipe.refuse(lambda member: member.rule.decoupled, "decoupled decay needs the rate; pass learning_rate=")
    by_path, check = recipe.by_path, recipe.check  # the recipe itself would keep the first arrays alive
    labels, transformations = _by_own_decay(recipe, kind, options)

    def rule_at(path: Any) -> Rule | None:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        # The array of an NNX variable is its child `value`, and Linen trains one collection of its variables.
        for known in (name, name.removesuffix(".value"), f"params.{name}"):
            if known in by_path:
                return by_path[known]
        raise TreeError(f"the optimiser was built for {listed(by_path)}, not for {shown(name)}; pass it the same tree")

    def label(path: Any, _: Any) -> str:
        return labels[rule.own_decay] if (rule := rule_at(path)) else "frozen"

    inner = optax.partition(
        transformations | {"frozen": optax.set_to_zero()},
        lambda tree: jax.tree.map_with_path(label, tree, is_leaf=is_variable),
    )

    def update(grads: Any, state: RuledState, params: Any = None, **extra: Any) -> tuple[Any, RuledState]:
        check(thorough=True)  # under jit this runs once, and again whenever metadata changes
        pairs, structure = jax.tree.flatten_with_path(grads)
        rules = [rule_at(path) or Rule() for path, _ in pairs]
        if params is None and any(rule.l1 or rule.l2 or rule.decoupled for rule in rules):
            raise OptionError("a regulariser needs the weights; call update(grads, state, params)")
        weights = [None] * len(pairs) if params is None else _leaves_at(pairs, params)
        grads = structure.unflatten(ruled_gradients(_ARITHMETIC, rules, weights, [leaf for _, leaf in pairs]))
        updates, inner_state = inner.update(grads, state.inner, params, **extra)
        steps = jax.tree.leaves(updates)
        scheduled: Any = rate(state.count) if callable(rate) else rate
        for index, rule in enumerate(rules):
            if rule.decoupled:
                injected = getattr(inner_state.inner_states[labels[rule.own_decay]].inner_state, "hyperparams", {})
                shrink = -injected.get("learning_rate", scheduled) * rule.decoupled
                steps[index] = _ARITHMETIC.add_scaled(steps[index], weights[index], shrink)
            if rule.scale != 1:
                steps[index] *= rule.scale
        return structure.unflatten(steps), RuledState(optax.safe_increment(state.count), inner_state)

    return optax.GradientTransformationExtraArgs(
        lambda params: RuledState(jnp.zeros((), jnp.int32), inner.init(params)), update
    )


def _leaves_at(pairs: list[tuple[Any, Any]], tree: Any) -> list[Any]:
    """Equinox leaves out of its gradients some leaves that the model has."""
    leaves = dict(jax.tree.leaves_with_path(tree))
    return [leaves[path] for path, _ in pairs]


def _by_own_decay(recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> tuple[dict[float, str], dict[str, Any]]:
    """The label of each multiple of the optimiser's own decay, and the optimiser for each label."""
    stated = {name: given.default for name, given in inspect.signature(kind).parameters.items()} | dict(options)
    multiples = sorted({member.rule.own_decay for member in recipe.members})
    option = next((name for name in _DECAY_OPTIONS if stated.get(name) not in (None, 0, inspect.Parameter.empty)), None)
    if option is None:
        return dict.fromkeys(multiples, "trained"), {"trained": kind(**options)}
    if len(multiples) > 1 and not _is_leafwise(kind):
        recipe.refuse(
            lambda member: member.rule.own_decay != 1,
            f"a regulariser or wd_mult needs a separate copy of the optimiser with another {option}, and this one may "
            f"look at all gradients together, as a global clip does. Pass {option}=0 and give every decay as a "
            "regulariser, or use an optimiser such as optax.adamw with the attribute ClipByGlobalNorm",
        )
    labels = {multiple: f"trained_{index}" for index, multiple in enumerate(multiples)}
    return labels, {labels[by]: kind(**{**options, option: _times(stated[option], by)}) for by in multiples}


def _is_leafwise(kind: Any) -> bool:
    """Whether it is known to give the same updates when each part of the tree has a copy of it."""
    kind = inspect.unwrap(kind)  # as under optax.inject_hyperparams
    if isinstance(kind, partial):
        return _is_leafwise(kind.func)
    return inspect.isfunction(kind) and kind.__module__.startswith("optax.") and kind.__name__ not in _JOINT


def _times(decay: Any, multiple: float) -> Any:
    return (lambda count: decay(count) * multiple) if callable(decay) else decay * multiple


def _limit_norm(gradients: list[Any], limit: float) -> list[Any]:
    wide = [gradient.astype(jnp.float32) if gradient.dtype.itemsize < 4 else gradient for gradient in gradients]
    factor = limit / jnp.maximum(optax.tree.norm(wide), limit)
    return [(values * factor).astype(gradient.dtype) for values, gradient in zip(wide, gradients, strict=True)]


_ARITHMETIC = Arithmetic(jnp.clip, _limit_norm, lambda base, term, by: (base + by * term).astype(base.dtype), jnp.sign)
