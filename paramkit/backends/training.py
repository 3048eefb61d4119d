"""The capability of training with attributes, and the plain rules that a backend is given for it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from paramkit.errors import UnsupportedError
from paramkit.values.names import KeyPath, listed


class Rule(NamedTuple):
    """What one step does to a parameter. A clip that can clip nothing leaves `bounds` and `norm` unset."""

    scale: float = 1.0
    own_clip: bool = True  # whether the optimiser's own clip applies
    own_decay: float = 1.0  # multiplies the optimiser's own weight decay
    bounds: tuple[float, float] | None = None
    norm: float | None = None
    pool: str | None = None  # the group whose joint norm is limited; None for the parameter's own norm
    l1: float = 0.0
    l2: float = 0.0
    decoupled: float = 0.0

    @property
    def changes_gradient(self) -> bool:
        return bool(self.bounds or self.norm or self.l1 or self.l2)

    def for_gradients_times(self, factor: float) -> "Rule":
        """The same rule for gradients that are still multiplied by `factor`, such as a loss scale."""
        return self._replace(
            bounds=self.bounds and (self.bounds[0] * factor, self.bounds[1] * factor),
            norm=self.norm and self.norm * factor,
            l1=self.l1 * factor,
            l2=self.l2 * factor,
        )


class Member(NamedTuple):
    """A parameter to train."""

    name: str
    tensor: Any
    rule: Rule


class Recipe(NamedTuple):
    members: list[Member]  # each parameter once, in the model's order
    by_path: dict[str, Rule | None]  # every dotted path of the model; None where it is not trained
    # Raises if attributes have changed since. Only with `thorough=True` does it always see a native change.
    check: Callable[..., None]

    def refuse(self, unfit: Callable[[Member], Any], reason: str) -> None:
        if names := [member.name for member in self.members if unfit(member)]:
            raise UnsupportedError(f"{listed(names)}: {reason}")


@runtime_checkable
class Trains(Protocol):
    """A backend whose framework has optimisers."""

    def optimizer(self, recipe: Recipe, kind: Any, options: Mapping[str, Any]) -> Any:
        """The framework's optimiser `kind`, built with `options`, that follows the recipe."""

    def detached(self, tensor: Any) -> Any:
        """The values as a plain tensor of at least single precision, outside any graph. It may be a view."""


@runtime_checkable
class TrainsBareArrays(Protocol):
    """A backend with mutable models whose parameters are bare arrays."""

    def holds_parameters(self, model: Any, path: KeyPath) -> bool:
        """Whether the bare arrays of the model or layer at `path` are parameters, and not buffers."""


class Arithmetic(NamedTuple):
    """What a framework's tensors need besides their operators."""

    clamp: Callable[[Any, float, float], Any]
    limit_norm: Callable[[list[Any], float], list[Any]]  # scales tensors until their joint norm is within the limit
    add_scaled: Callable[[Any, Any, float], Any]  # the first plus a multiple of the second, in the first's dtype
    sign: Callable[[Any], Any]


def norm_sets(rules: Sequence[Rule]) -> list[tuple[float, list[int]]]:
    """Each limit on a norm, with the positions of the gradients that it holds for together."""
    sets: dict[str | int, tuple[float, list[int]]] = {}
    for index, rule in enumerate(rules):
        if rule.norm:
            sets.setdefault(index if rule.pool is None else rule.pool, (rule.norm, []))[1].append(index)
    return list(sets.values())


def ruled_gradients(
    arithmetic: Arithmetic, rules: Sequence[Rule], weights: Sequence[Any], gradients: Sequence[Any]
) -> list[Any]:
    """The gradients, clipped and then regularised."""
    ruled = list(gradients)
    for limit, indices in norm_sets(rules):
        for index, scaled in zip(indices, arithmetic.limit_norm([ruled[i] for i in indices], limit), strict=True):
            ruled[index] = scaled
    for index, rule in enumerate(rules):
        if rule.bounds:
            ruled[index] = arithmetic.clamp(ruled[index], *rule.bounds)
        if rule.l1:
            ruled[index] = arithmetic.add_scaled(ruled[index], arithmetic.sign(weights[index]), rule.l1)
        if rule.l2:
            ruled[index] = arithmetic.add_scaled(ruled[index], weights[index], rule.l2)
    return ruled


def check_class(kind: Any, base: type, example: str) -> None:
    if not isinstance(kind, type) or not issubclass(kind, base):
        raise UnsupportedError(
            f"expected an optimiser class such as {example}, followed by its options; found {kind!r}"
        )
