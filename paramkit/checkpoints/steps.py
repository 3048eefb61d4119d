"""The tensors that another convention stores for a layer, and how each is made."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from paramkit.checkpoints.readings import Reading, check_distinct, layers_of, leaves_in, own_names
from paramkit.conventions.recurrent import GATES
from paramkit.conventions.tables import CONVENTIONS, CONVOLUTIONS, Spellings, forms, leaves_of
from paramkit.conventions.translate import canonical_leaves, same_arrangement, stored_tensor
from paramkit.errors import ShapeError
from paramkit.sources.array import zeros
from paramkit.sources.base import Source
from paramkit.values.layout import Layout
from paramkit.values.names import listed, shown
from paramkit.values.regions import Shape
from paramkit.values.role import Role

FLATTENED = {(name, kind) for name, convention in CONVENTIONS.items() for kind in convention.flattened}


class Step(NamedTuple):
    """One tensor of the result. With no `recipe`, it has the values of its one input."""

    name: str
    inputs: tuple[str, ...]
    recipe: Hashable
    role: Role
    layer: Reading

    def source(self, sources: Mapping[str, Source], settings: Mapping[str, Mapping[str, Any]]) -> Source:
        try:
            leaves = leaves_in(self.layer, sources)
            heads = next((settings[name]["heads"] for name in self.layer if "heads" in settings.get(name, ())), None)
            return stored_tensor(leaves.__getitem__, self.role, _spread_shape(self.role, leaves, heads))
        except ShapeError as error:
            raise ShapeError(f"cannot convert {listed(self.inputs)}: {error}") from None

    def layout(self, old: Layout, source: Source) -> Layout | None:
        """`old` for the axes' new places, found by rearranging a stand-in whose axes all differ in size."""
        sizes = tuple([size if size == 1 else 2 + axis for axis, size in enumerate(source.shape)])
        splits = {size: axes for size, axes in zip(sizes, old.spec, strict=False) if axes}
        if not splits:
            return Layout(old.mesh, (), old.partial)
        held = self.layer[self.inputs[0]]
        if held.parts != self.role.parts or 1 in splits or "flattened" in held.order + self.role.order:
            return None
        whole = (("whole",),)
        try:
            leaves = canonical_leaves(zeros(sizes, source.dtype), held._replace(parts=whole))
            shape = stored_tensor(leaves.__getitem__, self.role._replace(parts=whole, zero=()), None).shape
        except ShapeError:
            return None
        return Layout(old.mesh, map(splits.get, shape), old.partial) if splits.keys() <= set(shape) else None


def steps(reading: Reading, sources: Mapping[str, Source], convention: str, target: str) -> list[Step] | str:
    """The tensors that `target` stores for these layers, or why it cannot."""
    found: list[Step] = []
    for (prefix, kind), layer in layers_of(reading).items():
        own = {name: layer[name] for name in own_names(layer, prefix, kind, convention)}
        parts = [{name: role} for name, role in own.items()] + [{n: r for n, r in layer.items() if n not in own}]
        for part in filter(None, parts):
            try:
                check_distinct(part)
            except ShapeError as error:
                return str(error)
            covers = filter(None, (_cover(form, prefix, part, sources, target) for form in forms(target, kind)))
            if not (cover := next(covers, None)):
                return f"the {target} convention has no way to store such a {shown(kind)}"
            if CONVENTIONS[target].names_recurrent_twice and kind in GATES:
                cover += next(covers, [])
            if (name := cover[0].inputs[0]) in own:  # the other model will have the user's name for it too
                role = cover[0].role._replace(depth=layer[name].depth, spelling=name[len(prefix) :])
                cover = [cover[0]._replace(name=name, role=role)]
            if len(part) == 1 and kind in CONVOLUTIONS and cover[0].role.order == "spread":
                cover = [cover[0]._replace(layer=part | _kernel_for(name, layer))]
            found += cover
    return found


def _kernel_for(bias: str, layer: Reading) -> Reading:
    """Some conventions give a bias as many axes as its kernel: the one of the like name, or else the first."""
    names = itertools.chain(["weight".join(bias.rsplit("bias", 1))], layer)
    return next(({name: layer[name]} for name in names if name in layer and leaves_of(layer[name]) == ["weight"]), {})


def _cover(form: Spellings, prefix: str, layer: Reading, sources: Mapping[str, Source], target: str) -> list[Step]:
    """No steps, unless `form` has a place for every leaf."""
    left = {leaf: name for name, role in layer.items() for leaf in leaves_of(role)}
    found = []
    for stored, role in form.items():
        if not left:
            break
        if not (leaves := leaves_of(role)) or not all(leaf in left for leaf in leaves):
            continue
        if len(role.parts) > 1 and not _are_alike(leaves, {left[leaf]: layer[left[leaf]] for leaf in leaves}, sources):
            continue
        inputs = tuple(dict.fromkeys([left.pop(leaf) for leaf in leaves]))
        held = [layer[name] for name in inputs]
        role = role._replace(stacked=held[0].stacked)
        if role.kind in CONVOLUTIONS and leaves == ["weight"] and CONVENTIONS[target].line_order != "canonical":
            is_line = sources[inputs[0]].ndim - role.stacked == 3
            role = role._replace(order=CONVENTIONS[target].line_order) if is_line else role
        if (target, role.kind) in FLATTENED:
            sizes = canonical_leaves(sources[inputs[0]], held[0])[leaves[0]].shape[role.stacked :]
            role = role._replace(order="flattened:" + ",".join(map(str, sizes))) if len(sizes) > 1 else role
        is_same = len(held) == 1 and same_arrangement(held[0], role)
        recipe = None if is_same else tuple([(_numbered(r, held), r.order) for r in (*held, role)])
        found.append(Step(prefix + stored, inputs, recipe, role, layer))
    return [] if left else found


def _are_alike(leaves: list[str], holders: Reading, sources: Mapping[str, Source]) -> bool:
    """Only those of one shape are stored joined."""
    if len(holders) == 1:
        return True
    found = leaves_in(holders, sources)
    return len({found[leaf].shape for leaf in leaves}) == 1


def _numbered(role: Role, held: list[Role]) -> Hashable:
    """Its parts, by their places among the inputs' leaves, so that a recipe does not depend on a layer's kind."""
    places = [leaf for one in held for leaf in leaves_of(one)]
    return tuple([tuple(map(places.index, part)) for part in role.parts])


def _spread_shape(role: Role, leaves: Mapping[str, Source], heads: int | None) -> Shape | None:
    """The stored shape, where an axis becomes several: a bias's among a kernel's axes, or one among heads."""
    if not role.order.startswith("spread"):
        return None
    shape = leaves[role.parts[0][0]].shape
    stack, (outputs, *inputs) = shape[: role.stacked], shape[role.stacked :]
    if role.kind in CONVOLUTIONS and "weight" in leaves:
        return (*shape, *[1] * (leaves["weight"].ndim - role.stacked - 2))
    if not heads:
        raise ShapeError("the result is split by heads, and only a live model or a paramkit file gives their number")
    if role.order.endswith(":2"):
        return (*stack, heads, inputs[0] // heads, outputs)
    return (*stack, *inputs, heads, outputs // heads)
