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


KEEP = object()  # in place of a leaf: leave it as it is


def flatten(
    tree: Any, *, into_models: bool, at: KeyPath = (), containers: list[Any] | None = None
) -> tuple[list[Any], optree.PyTreeSpec]:
    """The leaves, depth first in insertion order, and the structure.

    `at` is where `tree` is, for errors. `containers` collects the nodes that are no leaves.
    """

    def is_leaf(value: Any) -> bool:
        cls = type(value)
        kind = KINDS.get(cls) or kind_of(cls)
        if type(kind) is not Node or (kind.convention and not into_models):
            return True
        if cls not in _known_to_optree:
            _register(cls)
        if containers is not None:
            containers.append(value)
        return False

    try:
        return optree.tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=_NAMESPACE)
    except RecursionError:
        refuse_depth(tree, at)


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
    node = kind_of(type(container))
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


class _Changes(dict[Hashable, Any]):
    """New children by key. A child that is itself a _Changes stays, with changes inside it."""


def put(tree: Any, changes: Mapping[KeyPath, Any]) -> Any:
    """`tree` with new values at these paths. Mutable containers are updated, and only immutable ones rebuilt."""
    if () in changes:
        return changes[()]
    nested = _Changes()
    for path, value in changes.items():
        level = nested
        for key in path[:-1]:
            level = level.get(key) or level.setdefault(key, _Changes())
        level[path[-1]] = value
    return _applied(tree, nested)


def refill(tree: Any, structure: optree.PyTreeSpec, leaves: list[Any]) -> Any:
    """Like `put`, given one value or KEEP for every leaf."""
    changes = fold(structure, leaves, lambda cls, children, wrapped: _Changes(children))
    return _applied(tree, changes) if type(changes) is _Changes else tree if changes is KEEP else changes


def _applied(tree: Any, changes: _Changes) -> Any:
    node, direct, children = node_of(tree), {}, None
    for key, change in changes.items():
        if type(change) is _Changes:
            children = node.children(tree) if children is None else children
            child = children[key]
            if (successor := _applied(child, change)) is not child:
                direct[key] = successor
        elif change is not KEEP:
            direct[key] = change
    return node.update(tree, direct) if direct else tree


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
