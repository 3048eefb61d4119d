"""A stored structure with its leaves filled in."""

from collections.abc import Mapping
from typing import Any

from paramkit.trees.kinds import unwrapped
from paramkit.trees.walk import Walk
from paramkit.values.wrapped import Wrapped

_ABSENT = object()


def filled(structure: Any, values: Mapping[str, Any]) -> Any:
    """`structure` with each leaf replaced by the value of its name. A leaf with no value leaves a dict, or is None."""
    return _pruned(Walk(structure, anything=True).skeleton(lambda slot: values.get(slot.name, _ABSENT)))


def _pruned(node: Any) -> Any:
    cls = type(node)
    if cls is dict:
        kept = {key: _pruned(child) for key, child in node.items() if child is not _ABSENT}
        emptied = [key for key, child in kept.items() if type(child) is dict and not child and node[key]]
        return {key: child for key, child in kept.items() if key not in emptied} if emptied else kept
    if cls in (list, tuple):
        return cls(map(_pruned, node))
    if cls is Wrapped:
        return unwrapped(Wrapped(node.name, node.aux, {key: _pruned(child) for key, child in node.children.items()}))
    return None if node is _ABSENT else node
