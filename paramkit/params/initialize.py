"""Filling a whole model with initial values."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from paramkit.errors import LazyError, OptionError, ParamkitError
from paramkit.init import Initializer, as_initializer
from paramkit.params.agreement import all_or_none
from paramkit.params.assign import known
from paramkit.params.commit import commit
from paramkit.params.initial import canonical_names, check_seed, drawn_as, initial_values, pending_initializer
from paramkit.params.lazy import guard, uncomputed
from paramkit.params.write import Write, refusals
from paramkit.trees.slot import Slot, tie_groups
from paramkit.trees.walk import Walk
from paramkit.values import patterns
from paramkit.values.role import BOOKKEEPING

Model = TypeVar("Model")


def initialize(
    model: Model,
    seed: int = 0,
    rules: Mapping[str, Any] | None = None,
    force: bool = False,
    device: Any = None,
) -> Model:
    """Fill the lazy parameters of `model`, or with `force` all of them. The values are the same in every framework.

    `rules` maps patterns to initialisers, and the first match wins. A pattern matches a parameter's own name or
    its canonical one, so `"**.weight"` also finds a Flax kernel. Nothing is written unless everything can be.
    """
    return cast(Model, all_or_none(model, lambda: _checked(model, seed, rules, force, device)))


def _checked(
    model: Any, seed: int, rules: Mapping[str, Any] | None, force: bool, device: Any
) -> tuple[Walk, Callable[[], Any]]:
    seed, walk = check_seed(seed), Walk(model)
    groups = tie_groups(walk.tensors)
    chosen = _chosen(rules, list(groups.values())) if rules is not None else {}
    writes: list[Write] = []
    errors: list[ParamkitError] = [LazyError(problem) for problem in uncomputed(walk)]
    for identity, ties in groups.items():
        slot = drawn_as(ties)
        shape, dtype, filled = slot.describe()
        if filled and not (force and _is_redrawn(slot, chosen)):
            continue
        try:
            values = initial_values(slot, known(slot, shape), dtype, seed, pending_initializer(slot), chosen)
        except ParamkitError as error:
            errors.append(error)
            continue
        writes.append(Write(ties, values, dtype, not filled, identity))
        if refused := refusals(writes[-1], "safe", rebuilds=True):
            errors.append(refused)
    if errors:
        raise type(errors[0])("nothing was initialised:\n  " + "\n  ".join(map(str, errors)))
    if not writes:
        raise LazyError("no parameter is lazy, so there is nothing to initialise; pass force=True to overwrite them")

    def write() -> Any:
        commit(writes, device)
        if any(write.renewing for write in writes):
            guard(walk)
        return walk.root.value

    return walk, write


def _chosen(rules: Mapping[str, Any], groups: list[list[Slot]]) -> dict[str, Initializer]:
    """The rule of each canonical name. A rule that matches any tied name holds for the tensor."""
    if not isinstance(rules, Mapping):
        raise OptionError(f"rules maps patterns to initialisers, found {rules!r}")
    meanings: dict[str, list[str]] = {}
    for ties in groups:
        names = list(map(canonical_names, ties))
        used = min(names)
        for slot, canonical in zip(ties, names, strict=True):
            meanings.setdefault(slot.name, []).extend(_without_later_terms(slot, used))
            for name in canonical:
                meanings.setdefault(name, []).extend([name] if name in used else used)
    ranks, idle = patterns.assign({pattern: rank for rank, pattern in enumerate(rules)}, meanings)
    if idle:
        raise OptionError(f"no parameter matches the rule for {', '.join(map(repr, idle))}")
    initializers = [as_initializer(value) for value in rules.values()]
    last_first = sorted(ranks.items(), key=lambda item: -item[1])
    return {canonical: initializers[rank] for name, rank in last_first for canonical in meanings[name]}


def _without_later_terms(slot: Slot, names: list[str]) -> list[str]:
    """A rule for a stored sum is meant for it once, and not for each of its terms."""
    if len(names) == 1 or not slot.role:
        return names
    later = {slot.canonical_path() + leaf for terms in slot.role.parts for leaf in terms[1:]}
    return [name for name in names if name not in later]


def _is_redrawn(slot: Slot, chosen: Mapping[str, Initializer]) -> bool:
    """`force` leaves random state, and a model's buffers of unknown meaning such as masks, unless a rule names them."""
    if slot.role is BOOKKEEPING or (not slot.role and slot.convention and slot.attrs() is None):
        return canonical_names(slot)[0] in chosen or (slot.role is BOOKKEEPING and slot.name.endswith("_tracked"))
    return True
