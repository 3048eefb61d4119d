"""Lists of plain values, such as a history of losses, whose length differs between a fresh state and a saved one."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from paramkit.backends.node import Node
from paramkit.errors import ParamkitError
from paramkit.plans.offer import Offer
from paramkit.trees.flatten import get
from paramkit.trees.kinds import kind_of
from paramkit.trees.walk import Walk
from paramkit.values.names import KeyPath, dotted


def regrown(walk: Walk, offer: Offer, unmatched: Iterable[str]) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each such list that holds unmatched names: its name, the target's list, and the stored items."""
    # An optimiser's lists of positions are no history: another length there is a mismatch.
    roots = [("", walk.root.value), *((s.name, s.root.value) for s in walk.states if not s.rule.template)]
    seen: set[str] = set()
    for parent in dict.fromkeys(name.rpartition(".")[0] for name in unmatched):
        for prefix, root in roots:
            inside = f"{parent}.".startswith(prefix and f"{prefix}.")
            found = inside and _outermost_list(root, parent[len(prefix) :].strip(".").split("."), seen, prefix)
            if found and (stored := _stored(offer, name := dotted((prefix, *found[0])).lstrip("."))) is not None:
                yield name, found[1], stored


def _outermost_list(node: Any, segments: list[str], seen: set[str], prefix: str) -> tuple[KeyPath, Any] | None:
    path: KeyPath = ()
    for segment in [*segments, None]:
        if type(node) in (list, deque):
            if (name := dotted((prefix, *path))) in seen:
                return None
            if _is_plain(node):
                seen.add(name)
                return path, node
        kind = kind_of(type(node))
        children = kind.children(node) if isinstance(kind, Node) and not kind.convention else {}
        if not (keys := [key for key in children if str(key) == segment]):
            break
        path, node = (*path, keys[0]), children[keys[0]]
    return None


def _stored(offer: Offer, name: str) -> list[Any] | None:
    items = offer.subtree(name)[1]
    if items is None:  # an empty list has no leaf to find it by
        try:
            items = get(offer.checkpoint.tree, tuple(name.split(".")))
        except (KeyError, ParamkitError):
            return None
        return [] if items == [] else None
    return (
        Walk(items, anything=True).skeleton(lambda slot: slot.tensor)
        if type(items) is list and _is_plain(items)
        else None
    )


def _is_plain(items: Any) -> bool:
    walk = Walk(items, anything=True)
    return not (walk.tensors or walk.sources or walk.models or walk.states)
