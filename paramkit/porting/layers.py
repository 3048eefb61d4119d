"""Roles for layers that paramkit does not know by their class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from paramkit.backends import registry
from paramkit.backends.layers import REGISTERED, layer_of
from paramkit.backends.node import Layer, Node
from paramkit.conventions.orders import permutation
from paramkit.conventions.stated import leaf_role
from paramkit.conventions.tables import CANONICAL, COMPOSITES, CONVENTIONS, KINDS, holders, leaves_of, spellings
from paramkit.errors import OptionError, UnsupportedError
from paramkit.trees import kinds
from paramkit.values.names import listed
from paramkit.values.role import Role


def register_layer(
    cls: type,
    kind: str,
    leaves: Mapping[str, str | Sequence[str]] | None = None,
    *,
    axes: Mapping[str, Sequence[int]] | None = None,
    settings: Mapping[str, str] | None = None,
) -> None:
    """Say that `cls`, and its subclasses, are layers of a known kind or of one of your own.

    `leaves` gives each stored name its canonical leaf, or the leaves that it joins along canonical axis 0.
    `axes` gives a stored name the canonical axes in its stored order. Both default to the framework's own ways.
    `settings` gives the attribute that holds each setting, as in `{"epsilon": "variance_epsilon"}`.
    """
    if not isinstance(cls, type):
        raise UnsupportedError(f"expected a class of layers, found a {type(cls).__qualname__}")
    if not isinstance(kind, str) or not kind.isidentifier() or kind == "bookkeeping" or not (leaves or kind in KINDS):
        raise OptionError(f"unknown kind {kind!r}; use one of {', '.join(KINDS)}, or a new name together with leaves")
    named = {stored: _role(kind, stored, meaning) for stored, meaning in (leaves or {}).items()}
    counts = Counter(leaf for role in named.values() for leaf in leaves_of(role))
    if repeated := [leaf for leaf, count in counts.items() if count > 1]:
        raise OptionError(f"several stored names hold {repeated[0]!r}; give each canonical leaf one")
    orders = {stored: _order(stored, order) for stored, order in (axes or {}).items()}
    known = named or {stored for convention in CONVENTIONS for stored in spellings(convention, kind)}
    if unknown := [stored for stored in orders if stored not in known]:
        raise OptionError(f"axes names {unknown[0]!r}, which is no stored name of this layer; add it to leaves")
    fields = {name: [field] for name, field in (settings or {}).items()}

    @cache
    def layer(convention: str) -> Layer:
        roles = {stored: role._replace(order=_usual_order(convention, role)) for stored, role in named.items()}
        roles = roles or dict(spellings(convention, kind))
        return layer_of(
            {name: role._replace(order=orders.get(name, role.order)) for name, role in roles.items()}, fields
        )

    REGISTERED[cls] = layer
    for seen, node in list(kinds.KINDS.items()):  # models that were walked before are classified anew
        if issubclass(seen, cls) and isinstance(node, Node) and node.convention:
            del kinds.KINDS[seen]


def _role(kind: str, stored: str, meaning: str | Sequence[str]) -> Role:
    parts: list[tuple[str, ...]] = []
    for leaf in [meaning] if isinstance(meaning, str) else meaning:
        if kind not in KINDS or holders(CANONICAL, kind, leaf):
            parts.append((leaf,))
        elif joined := leaf_role(CANONICAL, kind, leaf):
            parts += joined.parts
        else:
            examples = dict.fromkeys(name for role in spellings(CANONICAL, kind).values() for name in leaves_of(role))
            raise OptionError(f"a {kind} has no leaf {leaf!r}; it has {listed(examples)}")
    if not parts:
        raise OptionError(f"{stored!r} holds no leaves; name one, or leave it out")
    return Role(kind, tuple(parts), depth=stored.count(".") + 1, spelling=stored)


def _order(stored: str, axes: Sequence[int]) -> str:
    if sorted(axes) != list(range(len(axes))):
        raise OptionError(f"the axes of {stored!r} must name each of 0, 1, ... once, found {tuple(axes)}")
    return permutation(axes)


def _usual_order(convention: str, role: Role) -> str:
    leaf = role.parts[0][0]
    if role.kind in COMPOSITES:
        return "transposed" if CONVENTIONS[convention].inputs_first and "weight" in leaf else "canonical"
    found = holders(convention, role.kind, leaf)
    return found[0][1].order if found else "canonical"


def linen(module: Any, *inputs: Any, variables: Mapping[str, Any] | None = None, **keywords: Any) -> Any:
    """A Flax Linen module's variables as a model, whose tensors have the roles of the layers that declare them.

    The module is traced on example inputs, and nothing is computed. Without `variables`, they are lazy.
    The result has `.variables`, a plain dict, and calling it applies the module.
    """
    registry.get("jax")
    from paramkit.backends.jax.linen import described

    return described(module, variables, inputs, keywords)
