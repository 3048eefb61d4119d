"""Flattening with optree, and putting new leaves back."""

import threading
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn

import optree

from paramkit.backends.node import Node
from paramkit.errors import TreeError
from paramkit.formats.contents import MAX_NESTING
from paramkit.trees.kinds import KINDS, kind_of, wrapping
from paramkit.values.names import KeyPath, dotted, printable

_NAMESPACE = "paramkit"
# optree sorts keys unless told otherwise. The setting is only for our namespace, so it is never undone.
_insertion_order = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_insertion_order.__enter__()

_known_to_optree: set[type] = {dict, list, tuple, OrderedDict, defaultdict, deque}
_registering = threading.Lock()


def flatten(tree: Any, *, into_models: bool, at: KeyPath = ()) -> tuple[list[Any], optree.PyTreeSpec]:
    """The leaves, depth first in insertion order, and the structure. `at` is where `tree` is, for errors."""

    def is_leaf(value: Any) -> bool:
        cls = type(value)
        kind = KINDS.get(cls) or kind_of(cls)
        if type(kind) is not Node or (kind.convention and not into_models):
            return True
        if cls not in _known_to_optree:
            _register(cls)
        return False

    try:
        return optree.tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=_NAMESPACE)
    except RecursionError:
        refuse_depth(tree, at)


def leaves_if_alike(tree: Any, structure: optree.PyTreeSpec) -> list[Any] | None:
    """The leaves of a tree that has a structure from `flatten`, found with no Python per node."""
    try:
        leaves, found = optree.tree_flatten(tree, none_is_leaf=True, namespace=_NAMESPACE)
    except RecursionError:
        return None
    return leaves if found == structure else None


def _register(cls: type) -> None:
    def one_level(node: Any) -> tuple[Any, Any, Any]:
        children = node_of(node).children(node)
        keys = tuple(children)
        return tuple(children.values()), (keys, wrapping(node)), keys

    def unflatten(metadata: Any, children: Any) -> NoReturn:
        raise NotImplementedError("trees are rebuilt by `put`, which keeps their mutable containers")

    with _registering, warnings.catch_warnings(action="ignore"):  # optree warns about named tuples
        if cls not in _known_to_optree:
            optree.register_pytree_node(cls, one_level, unflatten, namespace=_NAMESPACE)
            _known_to_optree.add(cls)


def node_of(container: Any) -> Node:
    node = KINDS.get(type(container)) or kind_of(type(container))
    if not isinstance(node, Node):
        raise TreeError(f"the tree changed: a container was replaced by a {type(container).__name__}")
    return node


def fold(
    structure: optree.PyTreeSpec,
    leaves: list[Any],
    build: Callable[[type, dict[Any, Any], tuple[str, Any] | None], Any],
) -> Any:
    """Call `build(type, children by key, wrapping)` on each container, from the leaves up."""

    def visit(cls: Any, data: Any, children: tuple[Any, ...]) -> Any:
        wrapped = None
        if cls in (dict, OrderedDict):
            keys = data
        elif cls is defaultdict:
            keys = data[1]
        elif cls in (list, tuple, deque):
            keys = range(len(children))
        else:
            keys, wrapped = data
        return build(cls, dict(zip(keys, children, strict=True)), wrapped)

    return structure.walk(leaves, visit)


def get(tree: Any, path: KeyPath) -> Any:
    for key in path:
        tree = node_of(tree).children(tree)[key]
    return tree


def wrapping_of(structure: optree.PyTreeSpec) -> Any:
    """The name and auxiliary data of the root of `structure`, if it is of a registered class."""
    top: Any = structure.one_level()
    return fold(top, [None] * top.num_leaves, lambda cls, children, wrapped: wrapped)


class Route:
    """The way from a container to some leaves below it, each of which has an index in a list of values."""

    __slots__ = ("direct", "inner", "span")

    def __init__(self) -> None:
        self.direct: dict[Hashable, int] = {}
        self.inner: dict[Hashable, Route] = {}
        self.span: slice | None = None  # for a plain list or tuple, all of whose items are consecutive values


def route_to(structure: optree.PyTreeSpec, places: list[int]) -> Route | int | None:
    """The route to the leaves at these positions. It is an index if the root is such a leaf."""

    def build(cls: type, children: dict[Any, Any], _: Any) -> Route | None:
        route = Route()
        route.direct = {key: child for key, child in children.items() if type(child) is int}
        route.inner = {key: child for key, child in children.items() if type(child) is Route}
        if cls in (list, tuple) and children and len(route.direct) == len(children):
            route.span = slice(children[0], children[0] + len(children))
        return route if route.direct or route.inner else None

    indices = {place: index for index, place in enumerate(places)}
    found: Route | int | None = fold(structure, list(map(indices.get, range(structure.num_leaves))), build)
    return found


def follow(tree: Any, route: Route | int | None, values: list[Any], visited: list[Any]) -> Any:
    """`tree` with `values` in their places. Mutable containers are updated, and only immutable ones rebuilt.

    `visited` collects the containers on the way.
    """
    if not isinstance(route, Route):
        return tree if route is None else values[route]
    visited.append(tree)
    if route.span:
        if type(tree) is tuple:
            return tuple(values[route.span])
        tree[:] = values[route.span]
        return tree
    node = node_of(tree)
    changes = {key: values[index] for key, index in route.direct.items()} if route.direct else {}
    if route.inner:
        children = node.children(tree)
        for key, inner in route.inner.items():
            child = children[key]
            if (successor := follow(child, inner, values, visited)) is not child:
                changes[key] = successor
    return node.update(tree, changes) if changes else tree


def put(tree: Any, changes: Mapping[KeyPath, Any]) -> Any:
    """Like `follow`, for values by their paths."""
    if () in changes:
        return changes[()]
    top = Route()
    for index, path in enumerate(changes):
        route = top
        for key in path[:-1]:
            route = route.inner.get(key) or route.inner.setdefault(key, Route())
        route.direct[path[-1]] = index
    return follow(tree, top, list(changes.values()), [])


def is_assignable(tree: Any, path: KeyPath) -> bool:
    """Whether `put` at `path` keeps the root, because some container on the way is mutable."""
    return any(node_of(get(tree, path[:depth])).mutable for depth in range(len(path)))


def refuse_depth(tree: Any, at: KeyPath = ()) -> NoReturn:
    """Name the cycle, or the path that is too deep."""
    ancestors: dict[int, KeyPath] = {}

    def search(value: Any, path: KeyPath) -> None:
        node = kind_of(type(value))
        if not isinstance(node, Node):
            return
        if id(value) in ancestors:
            above = printable(dotted(ancestors[id(value)])) or "the root"
            raise TreeError(f"the tree has a cycle: {printable(dotted(path))} is {above} again")
        if len(path) >= MAX_NESTING:
            raise TreeError(f"{printable(dotted(path[:8]))}... is nested deeper than the limit of {MAX_NESTING}")
        ancestors[id(value)] = path
        for key, child in node.children(value).items():
            search(child, (*path, key))
        del ancestors[id(value)]

    search(tree, at)
    raise TreeError(f"the tree is nested deeper than the limit of {MAX_NESTING}")
