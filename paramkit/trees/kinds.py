"""What each type is in a tree: a container, a model, a tensor or a constant."""

import copy
import dataclasses
import os
from collections import UserList, deque
from collections.abc import Callable, Mapping, MutableMapping
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from paramkit.backends import registry
from paramkit.backends.node import Children, Node, Stateful, set_attributes, set_items
from paramkit.backends.protocol import Backend
from paramkit.errors import UnsupportedError
from paramkit.sources.base import Source
from paramkit.values.wrapped import Wrapped


class Leaf(Enum):
    CONSTANT = auto()
    SOURCE = auto()
    HOLDER = auto()
    UNSUPPORTED = auto()


class Holder:
    """A leaf that stands for a tensor kept elsewhere, which `_slot` reaches."""

    __slots__ = ()
    _slot: Any


Kind: TypeAlias = Leaf | Node | Stateful | Backend

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, Enum, os.PathLike)


def _indexed(node: Any) -> Children:
    return dict(enumerate(node))


def _fields(node: Any) -> Children:
    return {field.name: getattr(node, field.name) for field in dataclasses.fields(node) if hasattr(node, field.name)}


def _with_fields(node: Any, changes: Children) -> Any:
    twin = copy.copy(node)  # dataclasses.replace would run __post_init__ again
    for name, value in changes.items():
        object.__setattr__(twin, str(name), value)
    return twin


def _merged(children: Callable[[Any], Children], build: Callable[[Any, dict[Any, Any]], Any]) -> Node:
    """An immutable container, which `build` makes again from all its children."""
    return Node(children, lambda node, changes: build(node, {**children(node), **changes}), mutable=False)


_MAPPING = Node(lambda node: node, set_items)
_SEQUENCE = Node(_indexed, set_items)
_TUPLE = _merged(_indexed, lambda node, children: type(node)(children.values()))
_NAMED_TUPLE = _merged(lambda node: node._asdict(), lambda node, children: node._make(children.values()))
_FROZEN_MAPPING = _merged(dict, lambda node, children: type(node)(children))
_DATACLASS = Node(_fields, set_attributes)
_FROZEN_DATACLASS = Node(_fields, _with_fields, mutable=False)
_WRAPPED = _merged(lambda node: node.children, lambda node, children: Wrapped(node.name, node.aux, children))

KINDS: dict[type, Kind] = {dict: _MAPPING, list: _SEQUENCE, tuple: _TUPLE, Wrapped: _WRAPPED}
_registered: dict[str, tuple[type, Callable[[Any], tuple[Any, Any]], Callable[[Any, Any], Any]]] = {}


def kind_of(cls: type) -> Kind:
    if cls not in KINDS:
        kind = _classify(cls)
        if kind is Leaf.UNSUPPORTED:  # not remembered, since a framework may yet register it
            return kind
        KINDS[cls] = kind
    return KINDS[cls]


def _classify(cls: Any) -> Kind:
    if issubclass(cls, _CONSTANTS):
        return Leaf.CONSTANT
    if issubclass(cls, Source):
        return Leaf.SOURCE
    if issubclass(cls, Holder):
        return Leaf.HOLDER
    if issubclass(cls, tuple):
        return _NAMED_TUPLE if hasattr(cls, "_fields") else _TUPLE
    for backend in registry.active():
        if backend.owns(cls):
            return backend
        if backend.is_constant(cls):
            return Leaf.CONSTANT
        if node := backend.node(cls):
            return node
    if issubclass(cls, Mapping):
        return _MAPPING if issubclass(cls, MutableMapping) else _FROZEN_MAPPING
    if issubclass(cls, list | deque | UserList):
        return _SEQUENCE
    for restore in ("load_state_dict", "set_state_dict"):
        if hasattr(cls, "state_dict") and hasattr(cls, restore):
            return Stateful(cls.state_dict, getattr(cls, restore))
    if dataclasses.is_dataclass(cls):
        return _FROZEN_DATACLASS if cls.__dataclass_params__.frozen else _DATACLASS  # type: ignore[union-attr]
    return Leaf.UNSUPPORTED


def register_node(cls: type, flatten: Callable[[Any], tuple[Any, Any]], unflatten: Callable[[Any, Any], Any]) -> None:
    """Make `cls` a container. `flatten(x)` gives `(children, aux)`, and `unflatten(aux, children)` reverses that.

    Children are a sequence, or a mapping if they should have names. To be saved, `aux` must be plain data.
    """
    if not isinstance(cls, type) or cls in (dict, list, tuple) or not callable(flatten) or not callable(unflatten):
        raise UnsupportedError("register_node takes a class of your own and two functions")

    def children(node: Any) -> Children:
        found = flatten(node)[0]
        return found if isinstance(found, Mapping) else _indexed(found)

    KINDS[cls] = _merged(children, lambda node, merged: _unflattened(unflatten, flatten(node)[1], merged))
    _registered[_name(cls)] = cls, flatten, unflatten


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _unflattened(unflatten: Callable[[Any, Any], Any], aux: Any, children: dict[Any, Any]) -> Any:
    return unflatten(aux, list(children.values()) if list(children) == list(range(len(children))) else children)


def wrapping(node: Any) -> tuple[str, Any] | None:
    """The name and the auxiliary data of an instance of a registered class."""
    if isinstance(node, Wrapped):
        return node.name, node.aux
    cls, flatten, _ = _registered.get(_name(type(node)), (None, None, None))
    return (_name(type(node)), flatten(node)[1]) if cls is type(node) and flatten else None


def unwrapped(wrapped: Wrapped) -> Any:
    """An instance if the class is registered here, and otherwise a dict of the children."""
    if wrapped.name not in _registered:
        return wrapped.children
    return _unflattened(_registered[wrapped.name][2], wrapped.aux, wrapped.children)
