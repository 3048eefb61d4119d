"""Finding every leaf of a tree of containers, models and optimisers, with its name and role."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from paramkit.backends.node import Layer, Node, Roles, Stateful
from paramkit.backends.protocol import Backend
from paramkit.errors import UnsupportedError
from paramkit.formats.contents import MAX_NESTING
from paramkit.trees.flatten import flatten, fold, refuse_depth
from paramkit.trees.kinds import KINDS, Leaf, kind_of
from paramkit.trees.slot import Place, Root, Slot
from paramkit.values.names import KeyPath, distinct_names, dotted, shown
from paramkit.values.role import Role
from paramkit.values.wrapped import Wrapped

_NO_ROLES: Roles = {}
_NO_TENSORS = {Leaf, Node, Stateful}  # any other kind is a backend
_NO_BACKEND = cast(Backend, None)  # of Sources and constants


class State(NamedTuple):
    """An optimiser or the like, and the copy of its state that was walked."""

    name: str
    owner: Any
    rule: Stateful
    root: Root


class _Flattened(NamedTuple):
    structure: Any
    parts: list[Any]


class _Model(NamedTuple):
    prefix: str
    depth: int
    leaves: range


class Walk:
    """The leaves of a tree, in order.

    `stored(name)` gives what a checkpoint holds for an optimiser, whose state may not exist yet.
    With `anything`, an object of unknown type is a constant and no error.
    """

    def __init__(self, tree: Any, stored: Callable[[str], Any] | None = None, *, anything: bool = False) -> None:
        self.root = Root(tree)
        self.leaves: list[Slot] = []
        self.tensors: list[Slot] = []
        self.sources: list[Slot] = []
        self.constants: list[Slot] = []
        self.models: list[Place] = []
        self.states: list[State] = []
        self._stored, self._anything = stored, anything
        self._outline = self._visit(tree, (), "", Place(self.root, ()), _NO_ROLES)
        self._escapes = len({slot.name for slot in self.leaves}) < len(self.leaves)
        if self._escapes:
            # A saved model is one dict of dotted names, and has to come back under the same escapes.
            plain = Walk(self.skeleton(lambda slot: None)).leaves if self.models else self.leaves
            for slot, name in zip(self.leaves, distinct_names([slot.path for slot in plain]), strict=True):
                slot.name = name

    def _visit(self, value: Any, path: KeyPath, name: str, place: Place, roles: Any) -> Any:
        """`roles` is a Role, or a table of them, that an enclosing layer gives to this value."""
        kind = KINDS.get(type(value)) or kind_of(type(value))
        if len(path) > MAX_NESTING:
            refuse_depth(place.root.value)
        if isinstance(kind, Node):
            return (self._model if kind.convention else self._container)(value, kind, path, name, place, roles)
        if isinstance(kind, Stateful):
            return self._stateful(value, kind, path, name)
        if not isinstance(kind, Leaf):
            convention = place.node.convention if place.node else None
            slot = Slot(name, path, value, kind, roles if isinstance(roles, Role) else None, convention, place)
            self.tensors.append(slot)
        elif kind is Leaf.HOLDER:
            held: Slot = value._slot
            held.refresh()
            slot = Slot(name, path, held.tensor, held.backend, held.role, held.convention, place, held.home)
            self.tensors.append(slot)
        elif place.node:
            return None  # a model's sizes and functions belong to its code, not to its state
        elif kind is Leaf.UNSUPPORTED and not self._anything:
            raise UnsupportedError(
                f"{shown(name) if name else 'the argument'} is a {type(value).__qualname__}, which is no tensor, "
                "model, container or plain value; leave it out, or describe its class with pk.register_node"
            )
        else:
            slot = Slot(name, path, value, _NO_BACKEND, place=place)
            (self.sources if kind is Leaf.SOURCE else self.constants).append(slot)
        self.leaves.append(slot)
        return slot

    def _container(self, tree: Any, _: Node, path: KeyPath, name: str, place: Place, roles: Any) -> _Flattened:
        leaves, structure = flatten(tree, into_models=False, at=path)
        prefix = name + "." if path else ""
        parts = []
        for keys, leaf in zip(structure.paths(), leaves, strict=True):
            inner = roles
            for key in keys if roles else ():
                inner = _NO_ROLES if isinstance(inner, Role) else inner.get(key, _NO_ROLES)
            parts.append(self._visit(leaf, path + keys, prefix + dotted(keys), place, inner))
        return _Flattened(structure, parts)

    def _model(self, model: Any, node: Node, path: KeyPath, name: str, outer: Place, given: Any) -> _Model:
        if given and not isinstance(given, Role):
            layer: Layer | None = Layer(given, lambda _: outer.layer.settings(outer.model) if outer.layer else {})
        else:
            layer = node.layer(model) if node.layer else None
        place = Place(outer.root, path, outer.unnamed, model, node, layer)
        roles = layer.roles if layer else _NO_ROLES
        self.models.append(place)
        leaves, tensors, convention = self.leaves, self.tensors, node.convention
        first, prefix = len(leaves), name + "." if path else ""
        for key, child in node.children(model).items():
            kind = KINDS.get(type(child))
            # Spelt out, since this is the loop that every parameter goes through.
            if kind and type(kind) not in _NO_TENSORS:
                role: Any = roles.get(key)
                slot = Slot(f"{prefix}{key}", (*path, key), child, kind, role, convention, place)  # type: ignore[arg-type]
                leaves.append(slot)
                tensors.append(slot)
            elif child is not None:
                inner = place
                if key in node.unnamed and key not in roles:  # inside a layer, its roles give the canonical names
                    inner = Place(place.root, path, (*place.unnamed, len(path)), model, node)
                self._visit(child, (*path, key), f"{prefix}{key}", inner, roles.get(key))
        return _Model(prefix, len(path), range(first, len(leaves)))

    def _stateful(self, owner: Any, rule: Stateful, path: KeyPath, name: str) -> Any:
        state = rule.template(owner, self._stored(name)) if rule.template and self._stored else rule.state(owner)
        root = Root(state, len(path))
        self.states.append(State(name, owner, rule, root))
        return self._visit(state, path, name, Place(root, path), _NO_ROLES)

    def skeleton(self, leaf: Callable[[Slot], Any]) -> Any:
        """The tree in plain containers, with `leaf(slot)` for each leaf. A model becomes a dict of dotted names."""
        return self._built(self._outline, leaf)

    def _built(self, part: Any, leaf: Callable[[Slot], Any]) -> Any:
        if isinstance(part, Slot):
            return leaf(part)
        if isinstance(part, _Flattened):
            return fold(part.structure, [self._built(inner, leaf) for inner in part.parts], _plain)
        slots = [self.leaves[index] for index in part.leaves]
        if self._escapes:
            return dict(zip(distinct_names([s.path[part.depth :] for s in slots]), map(leaf, slots), strict=True))
        return {slot.name[len(part.prefix) :]: leaf(slot) for slot in slots}


def _plain(cls: type, children: dict[Any, Any], wrapping: tuple[str, Any] | None) -> Any:
    if wrapping:
        return Wrapped(*wrapping, children)
    if issubclass(cls, tuple) and not hasattr(cls, "_fields"):
        return tuple(children.values())
    is_sequence = hasattr(cls, "append") and list(children) == list(range(len(children)))
    return list(children.values()) if is_sequence else children
