"""One leaf of a tree: what it is, what it means, and how to replace it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from paramkit.attrs import Attrs
from paramkit.backends.attributes import DroppedByCopies
from paramkit.backends.node import Layer, Node
from paramkit.backends.protocol import Backend, Spec
from paramkit.conventions.translate import layer_prefix
from paramkit.errors import ParamkitError
from paramkit.init import Initializer
from paramkit.sources.base import Source
from paramkit.trees.flatten import get, is_assignable, put
from paramkit.values.names import KeyPath, dotted, shown
from paramkit.values.role import BOOKKEEPING, Role

_STATISTICS = {(("running_mean",),), (("running_var",),), BOOKKEEPING.parts}
ATTRS_EDITS = SimpleNamespace(count=0)  # lets an optimiser see at a glance that no attributes have been set


class Root:
    """The top of a tree, which changes if it is immutable. Paths reach it after `depth` keys."""

    __slots__ = ("value", "depth")

    def __init__(self, value: Any, depth: int = 0) -> None:
        self.value, self.depth = value, depth


class Place:
    """The surroundings that the leaves of one model share."""

    __slots__ = ("root", "path", "unnamed", "model", "node", "layer")

    def __init__(
        self,
        root: Root,
        path: KeyPath,
        unnamed: tuple[int, ...] = (),
        model: Any = None,
        node: Node | None = None,
        layer: Layer | None = None,
    ) -> None:
        self.root, self.path, self.model, self.node, self.layer = root, path, model, node, layer
        self.unnamed = unnamed  # the positions in a path that its canonical form leaves out


class Slot:
    """A tensor and its place. `holder` is the Slot of the Parameter that the tree held in its stead."""

    __slots__ = ("name", "path", "tensor", "backend", "role", "convention", "place", "holder", "kept")

    def __init__(
        self,
        name: str,
        path: KeyPath,
        tensor: Any,
        backend: Backend,
        role: Role | None = None,
        convention: str | None = None,
        place: Place | None = None,
        holder: Slot | None = None,
    ) -> None:
        self.name, self.path, self.tensor, self.backend = name, path, tensor, backend
        self.role, self.convention, self.place, self.holder = role, convention, place, holder
        self.kept: Kept | None = None

    @property
    def home(self) -> Slot:
        """The Slot that knows where the tensor itself lives."""
        return self.holder or self

    def describe(self) -> Spec:
        try:
            spec = self.backend.describe(self.tensor)
        except ParamkitError as error:
            raise self.about(error) from None
        if not spec[2] and (pending := self.backend.pending(self.tensor)):
            return pending.shape, pending.dtype, False
        if spec[0] is None and (place := self.home.place) and place.node and place.node.outline:
            return place.node.outline(place.model, self.home.path[-1]), spec[1], False
        return spec

    def source(self) -> Source:
        try:
            source = self.backend.source(self.tensor)
        except ParamkitError as error:
            raise self.about(error) from None
        source.convention, source.role = self.convention, self.role
        return source

    def about(self, error: ParamkitError) -> ParamkitError:
        prefix = f"{shown(self.name)}: "
        return type(error)(prefix + str(error).removeprefix(prefix))

    def identity(self) -> Hashable:
        """Equal for tied names."""
        return self.backend.identity(self.tensor) or id(self.home)

    def canonical_path(self) -> str:
        """The name without one-sided containers. With a role, only the part that names the layer."""
        path, place = self.path, self.place
        if self.holder and self.holder.place and path[-1:] == (self.holder.name,):
            outer = dotted(path[:-1])
            return (outer and outer + ".") + self.holder.canonical_path()
        name = self.name
        if place and place.unnamed:
            name = dotted(tuple(key for position, key in enumerate(path) if position not in place.unnamed))
        return layer_prefix(name, self.role) if self.role else name

    def settings(self) -> Mapping[str, Any]:
        place = self.home.place
        return place.layer.settings(place.model) if place and place.layer else {}

    def is_statistic(self) -> bool:
        """Running statistics and counters are buffers, also where a framework makes frozen parameters of them."""
        return self.role is not None and self.role.parts in _STATISTICS

    def attrs(self) -> Attrs | None:
        """None for a bare array or a buffer."""
        if self.is_statistic():
            return None
        try:
            native = self.backend.attrs(self.tensor)
        except ParamkitError as error:
            raise self.about(error) from None
        return native if native is not None or not self.home.kept else self.home.kept.attrs

    def set_attrs(self, attrs: Attrs) -> None:
        """A bare array or a buffer is left as it is."""
        if self.attrs() is None:
            return
        ATTRS_EDITS.count += 1
        backend, home = self.backend, self.home
        if home.kept and backend.attrs(self.tensor) is None:
            home.kept.attrs = attrs
            return
        try:
            backend.set_attrs(self.tensor, attrs)
        except ParamkitError as error:
            raise self.about(error) from None
        if isinstance(backend, DroppedByCopies) and home.convention and home.place:
            backend.carry_through_copies(home.place.model)

    def is_replaceable(self) -> bool:
        """Whether a successor of the tensor would be seen by whoever holds the tree, or the Parameter."""
        home = self.home
        if home.place is None:
            return home.kept is not None
        return is_assignable(home.place.root.value, home.path[home.place.root.depth :])

    def refresh(self) -> None:
        """Follow a bare array that something else has replaced in its container."""
        if self.holder:
            self.holder.refresh()
            self.tensor = self.holder.tensor
        elif self.place and self.backend.is_replaced(self.tensor, True):
            try:
                found = get(self.place.root.value, self.path[self.place.root.depth :])
            except (KeyError, ParamkitError):
                return
            if self.backend.owns(type(found)):
                self.tensor = found


class Kept:
    """What a Parameter that owns its tensor remembers, whether or not the tensor has room for it."""

    __slots__ = ("attrs", "init", "unstated")

    def __init__(self, attrs: Attrs, init: Initializer | None = None) -> None:
        self.attrs, self.init = attrs, init
        self.unstated: frozenset[str] = frozenset()  # what a later declaration may still choose


def rebind(successors: Iterable[tuple[Slot, Any]]) -> None:
    """Put new objects where the old ones were, rebuilding each immutable container once."""
    changes: dict[Root, dict[KeyPath, Any]] = {}
    for slot, successor in successors:
        home = slot.home
        slot.tensor = home.tensor = successor
        if home.place:
            changes.setdefault(home.place.root, {})[home.path[home.place.root.depth :]] = successor
    for root, values in changes.items():
        root.value = put(root.value, values)


def tie_groups(slots: Iterable[Slot]) -> dict[Hashable, list[Slot]]:
    groups: dict[Hashable, list[Slot]] = {}
    for slot in slots:
        groups.setdefault(slot.identity(), []).append(slot)
    return groups
