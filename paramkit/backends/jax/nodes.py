"""Walking NNX modules, Equinox modules and any other registered pytree."""

import sys
from collections.abc import Hashable, Mapping
from types import FunctionType
from typing import Any, cast

import jax

from paramkit.backends.jax import layers
from paramkit.backends.jax.variables import imported_nnx, is_variable
from paramkit.backends.jax.watching import watch
from paramkit.backends.node import Children, Node

# The types of most of a module's attributes.
_SETTINGS = {
    type(None),
    bool,
    int,
    float,
    str,
    type,
    type(jax.numpy.float32),
    FunctionType,
}


def node(cls: type) -> Node | None:
    nnx, equinox = imported_nnx(), sys.modules.get("equinox")
    if nnx and issubclass(cls, nnx.Pytree):
        unnamed = ("layers",) if issubclass(cls, nnx.Sequential) else ()
        return Node(_nnx_children, _nnx_update, True, "nnx", layers.nnx_finder(cls), unnamed, watch=watch)
    if (linen := sys.modules.get("paramkit.backends.jax.linen")) and cls in linen.NODES:
        return cast(Node, linen.NODES[cls])
    if issubclass(cls, Mapping) or not jax.tree_util.is_tree_node(cls):  # JAX would sort a mapping's keys
        return None
    if equinox and issubclass(cls, equinox.Module):
        unnamed = ("layers",) if issubclass(cls, equinox.nn.Sequential) else ()
        finder = layers.equinox_layers(equinox.nn).finder(cls)
        return Node(_pytree_children, _rebuilt, False, "equinox", finder, unnamed, watch=watch)
    return Node(_pytree_children, _rebuilt, mutable=False)


def _nnx_children(module: Any) -> Children:
    return {key: value for key, value in vars(module).items() if type(value) not in _SETTINGS and _is_state(key, value)}


def _is_state(key: str, value: Any) -> bool:
    if is_variable(value):
        return value.get_raw_value() is not None and not isinstance(value, imported_nnx().Intermediate)
    return not key.startswith("_pytree__")


def _nnx_update(module: Any, changes: Children) -> Any:
    vars(module).update(changes)  # setattr could turn an attribute from static to data
    return module


def _pytree_children(tree: Any) -> dict[Hashable, Any]:
    children, _ = jax.tree_util.flatten_one_level_with_keys(tree)
    return {_key(key): child for key, child in children}


def _key(key: Any) -> Hashable:
    return next((getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field)), str(key))


def _rebuilt(tree: Any, changes: Children) -> Any:
    structure = jax.tree.structure(tree, is_leaf=lambda child: child is not tree)
    return structure.unflatten((_pytree_children(tree) | dict(changes)).values())
