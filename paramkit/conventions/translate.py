"""Between a stored tensor and the canonical leaves that its role is made of."""

from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np

from paramkit.conventions.orders import order_named
from paramkit.conventions.tables import COMPOSITES, spellings, spelt_role
from paramkit.errors import ShapeError
from paramkit.sources.array import zeros
from paramkit.sources.base import Source
from paramkit.sources.composite import Sum, join
from paramkit.values.regions import PartialShape
from paramkit.values.role import BOOKKEEPING, Role


def canonical_leaves(stored: Source, role: Role) -> dict[str, Source]:
    """Of a stored sum, the first term gets the value and the others are zero."""
    lead, count = role.stacked, len(role.parts)
    if stored.ndim < lead:
        raise ShapeError(f"expected {lead} leading axes that stack layers, found shape {stored.shape}")
    joined = order_named(role.order, lead).restore(stored)
    if count > 1 and (joined.ndim <= lead or joined.shape[lead] % count):
        raise ShapeError(f"shape {stored.shape} does not divide into the {count} parts of a {role.kind}")
    leaves = {}
    for index, (first, *others) in enumerate(role.parts):
        rows = joined.shape[lead] // count if count > 1 else 0
        part = joined[*[slice(None)] * lead, index * rows : (index + 1) * rows] if count > 1 else joined
        leaves[first] = part
        leaves.update({other: zeros(part.shape, part.dtype) for other in others})
    return leaves


def stored_tensor(leaf: Callable[[str], Source], role: Role, shape: PartialShape | None) -> Source:
    """The tensor that has `role`, built from the canonical leaves that `leaf` gives.

    Leaves that the layer lacks are read, and raise ShapeError unless they are zero.
    """
    for name in role.zero:
        if np.asarray(leaf(name)).any():
            raise ShapeError(
                f"this {role.kind} has no {name}, and the one given is not zero, so no values would compute the same; "
                "use a cell that has it, such as Linen's or Equinox's GRUCell"
            )
    parts = [reduce(Sum, [leaf(name) for name in terms if name not in role.zero]) for terms in role.parts]
    if len(parts) > 1:
        if len({part.shape for part in parts}) > 1:
            raise ShapeError(f"the parts of a joined tensor must be alike, found {[part.shape for part in parts]}")
        parts = [join([part.labelled(None) for part in parts], role.stacked)]
    return order_named(role.order, role.stacked).store(parts[0], shape)


def same_arrangement(a: Role, b: Role) -> bool:
    return a.parts == b.parts and a.order == b.order and a.stacked == b.stacked and a.zero == b.zero


@lru_cache(maxsize=1024)
def reordering(held: Role, wanted: Role) -> Callable[[Source, PartialShape | None], Source] | None:
    """The way between two roles that differ at most in the order of their axes."""
    if held.parts != wanted.parts or held.zero != wanted.zero:
        return None
    if held.order == wanted.order:
        return lambda source, _: source
    restore, store = order_named(held.order, held.stacked).restore, order_named(wanted.order, wanted.stacked).store
    return store if held.order == "canonical" else lambda source, shape: store(restore(source), shape)


def role_as_named(name: str, role: Role, convention: str | None) -> Role:
    """A recorded role, unless the entry was renamed inside its layer: then it keeps only its axis order."""
    if convention is None or not role.parts:
        return role
    inside = name[len(layer_prefix(name, role)) :]
    if inside == role.spelling or spellings(convention, role.kind).get(inside, BOOKKEEPING).parts == role.parts:
        return role
    if (spelt := spelt_role(convention, role.kind, name)) and spelt.parts:
        return spelt._replace(order=role.order, stacked=role.stacked)
    return (as_linear(role) if role.kind in COMPOSITES else None) or role._replace(depth=1)


def as_linear(role: Role) -> Role | None:
    """A tensor of a recurrent or attention layer, seen as a plain linear layer's."""
    leaf = next((leaf for leaf in ("weight", "bias") if leaf in role.parts[0][0]), None)
    return Role("linear", ((leaf,),), role.order, stacked=role.stacked) if leaf else None


def layer_prefix(name: str, role: Role) -> str:
    """The part of `name` that names the layer, with its dot."""
    if role.depth == 1:
        return name[: name.rfind(".") + 1]
    segments = name.rsplit(".", role.depth)
    return segments[0] + "." if len(segments) > role.depth else ""
