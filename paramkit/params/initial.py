"""Initial values: which initialiser a tensor gets, and its values in the tensor's own axis order."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xxhash

from paramkit import init
from paramkit.conventions import recurrent
from paramkit.conventions.tables import NORMS, leaves_of
from paramkit.conventions.translate import canonical_leaves, stored_tensor
from paramkit.errors import OptionError, ParamkitError
from paramkit.init import Initializer, Site
from paramkit.sources.array import ArraySource, zeros
from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces, join
from paramkit.trees.slot import Place, Slot
from paramkit.values.dtypes import DType
from paramkit.values.regions import Shape
from paramkit.values.role import Role
from paramkit.values.tags import HINT, is_hint

_SIMPLE = {"linear", "conv", *NORMS}  # most tensors, which need none of the general case


@cache
def role_default(kind: str, leaf: str) -> Initializer:
    if "bias" in leaf or leaf == "running_mean":
        return init.Zeros()
    if kind in NORMS:
        return init.Ones()
    return {"embedding": init.Normal(std=0.02), "prelu": init.Constant(0.25)}.get(kind) or init.LecunUniform()


def pending_initializer(slot: Slot) -> Initializer | None:
    pending, kept = slot.backend.pending(slot.tensor), slot.home.kept
    return (pending.init if pending else None) or (kept.init if kept else None)


def canonical_names(slot: Slot) -> list[str]:
    path = slot.canonical_path()
    return [path + leaf for leaf in leaves_of(slot.role)] if slot.role and slot.role.parts else [path or slot.name]


def drawn_as(ties: list[Slot]) -> Slot:
    """Tied names draw under their smallest. A table that is also an output layer is still an embedding."""
    if len(ties) == 1:
        return ties[0]
    first = min(ties, key=canonical_names)
    table = next((slot for slot in ties if slot.role and slot.role.kind == "embedding"), first)
    if table is first or not (first.role and table.role and first.role.parts == table.role.parts and first.place):
        return first
    own = table.home.place or first.place
    place = Place(own.root, own.path, (), own.model, own.node, own.layer)
    name = first.canonical_path() + "weight"
    return Slot(name, (name,), table.tensor, table.backend, table.role, table.convention, place)


def initial_values(
    slot: Slot,
    shape: Shape,
    dtype: DType,
    seed: int,
    chosen: Initializer | None,
    rules: Mapping[str, Initializer] = {},
) -> Source:
    """`rules` holds initialisers by canonical name. `chosen` comes next, and the role's default last."""
    path, role = slot.canonical_path(), slot.role
    try:
        if role and role.parts:
            return _by_role(slot, role, Site(shape, dtype, seed, path, role.kind), chosen, rules)
        path = slot.name if role else path
        if initializer := rules.get(path) or chosen:
            return initializer.source(Site(shape, dtype, seed, path))
    except ParamkitError as error:
        raise slot.about(error) from None
    if role:
        return fresh_bookkeeping(slot, shape, dtype, seed)
    raise slot.about(
        OptionError("no initialiser is known for it; pass one to init_data, or a rule to pk.initialize(rules=...)")
    )


def _by_role(
    slot: Slot, role: Role, site: Site, chosen: Initializer | None, rules: Mapping[str, Initializer]
) -> Source:
    plain = role.order == "canonical" and len(role.parts) == 1
    if plain and len(role.parts[0]) == 1 and not (role.stacked or role.zero) and role.kind in _SIMPLE:
        ((name,),) = role.parts
        initializer = rules.get(site.path + name) or chosen or role_default(role.kind, name)
        return initializer.source(Site(site.shape, site.dtype, site.seed, site.path + name, role.kind))
    outlines = {} if plain else canonical_leaves(zeros(site.shape, site.dtype), role)
    firsts = [terms[0] for terms in role.parts]

    def leaf(name: str) -> Source:
        path, shape = site.path + name, site.shape if plain else outlines[name].shape
        if name in role.zero:
            return zeros(shape, site.dtype)
        # What was chosen for a stored sum is meant for it once, and not for each of its terms.
        initializer = rules.get(path) or (chosen if name in firsts else None) or role_default(role.kind, name)
        if role.kind in recurrent.GATES:
            path = "".join(recurrent.in_stack(site.path, name))
        values = _layer_by_layer(initializer, Site(shape, site.dtype, site.seed, path, role.kind), role.stacked)
        return _with_zero_row(values, slot.settings().get("padding_index")) if role.kind == "embedding" else values

    return stored_tensor(leaf, role, site.shape)


def _layer_by_layer(initializer: Initializer, site: Site, stacked: int) -> Source:
    """Each layer of a stack has its own fans, and its index in its path."""
    if not stacked or 0 in site.shape:
        return initializer.source(site)
    sites = [site._replace(shape=site.shape[1:], path=f"{site.path}[{index}]") for index in range(site.shape[0])]
    return join([_layer_by_layer(initializer, layer, stacked - 1)[None] for layer in sites])


def _with_zero_row(table: Source, row: Any) -> Source:
    """An embedding's padding row is never trained, and Paddle gives zeros for it whatever it holds."""
    if row is None:
        return table
    rows, width = table.shape
    above, below, across = slice(0, row % rows), slice(row % rows + 1, rows), slice(0, width)
    padding = (slice(above.stop, below.start), across), zeros((1, width), table.dtype)
    return Pieces(table.shape, table.dtype, [((above, across), table[above]), padding, ((below, across), table[below])])


def fresh_bookkeeping(slot: Slot, shape: Shape, dtype: DType, seed: int = 0) -> Source:
    """A counter starts at zero. Each random key gets bits of its own, or all dropout layers would agree."""
    if is_hint(slot.backend.tag(slot.tensor) or HINT):
        return zeros(shape, dtype)
    words = [xxhash.xxh32_intdigest(f"{seed}:{index}:{slot.name}".encode()) for index in range(math.prod(shape))]
    return ArraySource(np.array(words, dtype).reshape(shape))


def check_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise OptionError(f"a seed is an integer, not {seed!r}")
    return int(seed)
