"""Between a stored tensor and the canonical leaves that its role is made of."""

from collections.abc import Callable
from functools import reduce

from paramkit.conventions.orders import order_named
from paramkit.errors import ShapeError
from paramkit.sources.array import zeros
from paramkit.sources.base import Source
from paramkit.sources.composite import Sum, join
from paramkit.values.regions import PartialShape
from paramkit.values.role import Role


def canonical_leaves(stored: Source, role: Role) -> dict[str, Source]:
    """Of a stored sum, the first term gets the value and the others are zero."""
    joined = order_named(role.order).restore(stored)
    count = len(role.parts)
    if count > 1 and (not joined.ndim or joined.shape[0] % count):
        raise ShapeError(f"shape {stored.shape} does not divide into the {count} parts of a {role.kind}")
    leaves = {}
    for index, (first, *others) in enumerate(role.parts):
        rows = joined.shape[0] // count if count > 1 else 0
        leaves[first] = part = joined[index * rows : (index + 1) * rows] if count > 1 else joined
        leaves.update({other: zeros(part.shape, part.dtype) for other in others})
    return leaves


def stored_tensor(leaf: Callable[[str], Source], role: Role, shape: PartialShape | None) -> Source:
    """The tensor that has `role`, built from the canonical leaves that `leaf` gives."""
    parts = [reduce(Sum, map(leaf, terms)) for terms in role.parts]
    if len(parts) > 1:
        parts = [join([part.labelled(None) for part in parts])]
    return order_named(role.order).store(parts[0], shape)


def same_arrangement(a: Role, b: Role) -> bool:
    return a.parts == b.parts and a.order == b.order


def layer_prefix(name: str, role: Role) -> str:
    """The part of `name` that names the layer, with its dot."""
    segments = name.rsplit(".", role.depth)
    return segments[0] + "." if len(segments) > role.depth else ""
