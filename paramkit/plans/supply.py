"""Finding, by name and role, the source entries that make up one target entry."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from paramkit.conventions.stated import AS_IS, restated, stated_role
from paramkit.conventions.tables import COMPOSITES, CONVENTIONS, CONVOLUTIONS, NORMS, leaves_of
from paramkit.conventions.translate import as_linear, canonical_leaves, layer_prefix, reordering, stored_tensor
from paramkit.errors import ShapeError
from paramkit.plans.entries import Entries, Holder
from paramkit.sources.base import Source
from paramkit.sources.composite import cast
from paramkit.trees.slot import Slot
from paramkit.values.dtypes import DType
from paramkit.values.names import shown
from paramkit.values.regions import PartialShape
from paramkit.values.role import Role


class Supply(NamedTuple):
    """`source` is in the target's own arrangement, and was made from the entries `names`."""

    source: Source
    names: tuple[str, ...]
    doubtful: bool = False  # a square matrix of no known role, between conventions that orient matrices differently
    roles: tuple[Role, ...] = ()  # where it was translated: the role of each of `names`, and then the target's
    taken: tuple[Holder, ...] = ()  # where entries were cut up or put together: the leaves that it has of them


class _Route(NamedTuple):
    """How one layer's tensor was found and turned, for the many layers that are just like it."""

    leaf: str
    description: tuple[Role | None, str | None, int]
    reorder: Callable[[Source, PartialShape | None], Source]
    roles: tuple[Role, ...]


class Refused(ShapeError):
    """The entries `names` belong to a target, but cannot be made to fit it."""

    names: tuple[str, ...] = ()


class Supplier:
    """`assumed` is the convention of unlabelled entries; None reads each in its target's convention."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        targets: Collection[Slot],
        stated: Mapping[str, str],
        assumed: str | None,
    ) -> None:
        self._sources, self._targets, self._stated, self._assumed = sources, targets, stated, assumed
        self._routes: dict[tuple[Role | None, str], _Route] = {}

    @cached_property
    def _entries(self) -> Entries:
        conventions = {target.convention for target in self._targets if target.convention}
        return Entries(self._sources, self._stated, self._assumed, conventions)

    @property
    def has_translated(self) -> bool:
        """Whether anything was asked for that its own name did not supply."""
        return "_entries" in vars(self)

    def is_bookkeeping(self, name: str) -> bool:
        return self._entries.is_bookkeeping(name)

    def supply(self, target: Slot, shape: PartialShape | None, dtype: DType | None = None) -> Supply | None:
        """Raises ShapeError where entries were found but cannot be rearranged. Sums are exact to `dtype`."""
        name, convention, role = target.name, target.convention, target.role
        source = self._sources.get(name)
        if convention is None:
            return None if source is None else Supply(source, (name,))
        if source is not None and name not in self._stated:
            theirs = source.convention or self._assumed or convention
            if source.role == role if source.role else theirs == convention:
                return Supply(source, (name,))  # the usual case: the same name, meaning the same
        if role and (route := self._routes.get((role, convention))):
            found = self._entries.find(layer_prefix(name, role) + route.leaf)
            if found is not None and _description(self._sources[found]) == route.description:
                with suppress(ShapeError):  # which the long way puts into words
                    return Supply(route.reorder(self._sources[found], shape), (found,), False, route.roles)
        supply = self._translated(target, convention, shape, dtype)
        if role and supply and supply.roles and not (supply.taken or self._stated or role.kind in CONVOLUTIONS):
            self._remember(target, role, convention, supply)
        return supply

    def _remember(self, target: Slot, role: Role, convention: str, supply: Supply) -> None:
        (name,), (held, built) = supply.names, supply.roles
        leaf = name[len(layer_prefix(name, held)) :]
        if self._entries.find(layer_prefix(target.name, role) + leaf) == name and (reorder := reordering(held, built)):
            self._routes[role, convention] = _Route(leaf, _description(self._sources[name]), reorder, supply.roles)

    def _translated(
        self, target: Slot, convention: str, shape: PartialShape | None, dtype: DType | None
    ) -> Supply | None:
        name, role, stated = target.name, target.role, None
        if self._stated:
            exact = self._entries.find(name)
            stated = self._stated.get(name) or self._stated.get(exact or name)
            if stated and exact and (stated == AS_IS or not role):
                return self._by_name(target, exact, convention, shape, stated)
            if stated and stated != AS_IS and not role:
                role = stated_role(stated, name, len(shape or ()), convention, is_source=False)
        while role and role.parts:
            if found := self._holders(target, role, convention):
                return self._from_holders(found, target, role, convention, shape, dtype, stated)
            # The other side may have built the same layer out of plain linear ones.
            role = as_linear(role) if role.depth > 1 and role.kind in COMPOSITES else None
        exact = self._entries.find(name)
        return None if exact is None else self._by_name(target, exact, convention, shape, stated)

    def _holders(self, target: Slot, role: Role, convention: str) -> list[Holder] | None:
        prefix, find = layer_prefix(target.name, role), self._entries.holder
        found = []
        for terms in role.parts:
            for leaf in terms:
                if not (holder := find(prefix, role.kind, leaf, convention)):
                    return None
                found.append(holder)
        return found

    def _from_holders(
        self,
        found: list[Holder],
        target: Slot,
        role: Role,
        convention: str,
        shape: PartialShape | None,
        dtype: DType | None,
        stated: str | None,
    ) -> Supply:
        held = {holder.name: holder for holder in found}
        names = tuple(held)
        if self._stated and len(names) == 1 and (stated or self._stated.get(names[0])) == AS_IS:
            return Supply(self._sources[names[0]], names)
        try:
            roles = {name: self._role_of(held[name], target, role, convention, shape, stated) for name in names}
            if len(names) == 1 and (reorder := reordering(roles[names[0]], role)):
                return Supply(reorder(self._sources[names[0]], shape), names, False, (*roles.values(), role))
            leaves = {name: canonical_leaves(self._sources[name], roles[name]) for name in names}
            wanted = {}
            for leaf, (name, _, theirs, _) in zip(leaves_of(role), found, strict=True):
                if theirs not in leaves[name]:
                    raise _mismatch(role, name, roles[name])
                wanted[leaf] = _widened(leaves[name][theirs], role, dtype)
            tensor = stored_tensor(wanted.__getitem__, role, shape)
        except ShapeError as error:
            raise _refused(error, names) from None
        return Supply(tensor, names, False, (*roles.values(), role), tuple(found))

    def _role_of(
        self, holder: Holder, target: Slot, role: Role, own: str, shape: PartialShape | None, stated: str | None
    ) -> Role:
        """What is said of an entry overrides what is recorded, and that what its convention would suggest."""
        name, held, _, theirs = holder
        if theirs is None:
            stated = stated if stated and name not in self._stated else None  # otherwise it is applied already
            source = self._sources[name]
            if stated and stated != AS_IS:
                held = restated(stated, name, source.ndim, source.convention or self._assumed or own, held)
            return self._checked(name, held, role, own, stated)
        if role.stacked:
            held = held._replace(stacked=role.stacked)
        if self._stated and (stated := stated or self._stated.get(name)) and stated != AS_IS:
            return restated(stated, name, self._sources[name].ndim, theirs, held)
        if held.order != role.order and held.parts == role.parts:
            same_layers = CONVENTIONS[theirs].simple is CONVENTIONS[own].simple
            if same_layers and name.rsplit(".", 1)[-1] == target.name.rsplit(".", 1)[-1] and role is target.role:
                return role  # the same framework's layer, which has settings that its names do not show
        if held.kind in CONVOLUTIONS and self._sources[name].ndim == len(shape or ()) + 1 == role.stacked + 4:
            return held._replace(order=CONVENTIONS[theirs].line_order) if held.order == "canonical" else held
        return held

    def _checked(self, name: str, held: Role, role: Role, own: str, stated: str | None) -> Role:
        """`held`, once it is clear that its layer can stand in for the target's."""
        if held.kind in NORMS and role.kind in NORMS:
            return held
        if not self._sources[name].role:
            return held._replace(stacked=role.stacked)
        if held.stacked != role.stacked:
            raise ShapeError(
                f"expected {role.stacked} leading axes that stack layers, but {shown(name)} has {held.stacked}; "
                "see pk.porting.stack and unstack"
            )
        is_alike = held.kind == role.kind or {held.kind, role.kind} == {"linear", "attention"}
        if not (is_alike or stated or name in self._stated or self._sources[name].convention == own):
            raise ShapeError(
                f"expected a {role.kind}, but {shown(name)} belongs to a {shown(held.kind)}; state its role in roles="
            )
        return held

    def _by_name(self, target: Slot, name: str, own: str, shape: PartialShape | None, stated: str | None) -> Supply:
        """An entry of the target's own name, which no role led to."""
        source, role = self._sources[name], target.role
        theirs = source.convention or self._assumed or own
        if stated == AS_IS or (role and not role.parts):
            return Supply(source, (name,))
        held = self._entries.role(name, own)
        if stated:
            role = role or stated_role(stated, target.name, len(shape or ()), own, is_source=False)
            held = restated(stated, name, source.ndim, theirs, held if held and held.parts else None)
        if not role:
            is_square = source.ndim == 2 and source.shape[0] == source.shape[1] > 1
            differs = CONVENTIONS[theirs].inputs_first != CONVENTIONS[own].inputs_first
            return Supply(source, (name,), is_square and differs and not (held and held.kind == "embedding"))
        try:
            if not held or not held.parts:
                if source.ndim < 2 or theirs == own:
                    return Supply(source, (name,))
                raise ShapeError(
                    f"{theirs} has no such name in a {role.kind}, so the order of its axes is unknown; "
                    f'leave the last segment to be translated, or pass roles={{{target.name!r}: "as_is"}} or its kind'
                )
            if held.kind == "linear" and role.kind in COMPOSITES:
                role = as_linear(role) or role
            if target.role:
                held = self._checked(name, held, role, own, stated)
            if not (reorder := reordering(held, role._replace(stacked=held.stacked))):
                raise _mismatch(role, name, held)
            return Supply(reorder(source, shape), (name,), False, (held, role))
        except ShapeError as error:
            raise _refused(error, (name,)) from None


def _description(source: Source) -> tuple[Role | None, str | None, int]:
    return source.role, source.convention, len(source.shape)


def _widened(term: Source, role: Role, dtype: DType | None) -> Source:
    is_summed = any(len(terms) > 1 for terms in role.parts)
    return cast(term, dtype) if is_summed and dtype is not None and dtype.itemsize > term.dtype.itemsize else term


def _mismatch(role: Role, name: str, held: Role) -> ShapeError:
    return ShapeError(
        shown(f"expected {leaves_of(role)} of a {role.kind}, but {name} is {leaves_of(held)} of a {held.kind}")
    )


def _refused(error: ShapeError, names: tuple[str, ...]) -> Refused:
    refused = Refused(str(error))
    refused.names = names
    return refused
