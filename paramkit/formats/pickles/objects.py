"""Objects of unknown classes: a placeholder, unless that would hide tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from paramkit.formats.contents import Placeholder
from paramkit.formats.pickles.graph import Call, Global

if TYPE_CHECKING:
    from paramkit.formats.pickles.builder import Builder

_BRANCHES = (Call, list, tuple)


class TensorFinder:
    """Whether a tensor can be reached from a node. Each node is visited once, whatever is asked."""

    def __init__(self, tensor_names: Collection[str]) -> None:
        self._tensor_names = tensor_names
        self._seen: dict[int, Any] = {}  # keeps the nodes alive, so that their ids stay theirs
        self._holding: set[int] = set()

    def holds(self, root: Any) -> bool:
        parents: dict[int, list[int]] = defaultdict(list)
        found, waiting = [], [root] if type(root) in _BRANCHES else []
        while waiting:
            node = waiting.pop()
            if id(node) in self._holding or (type(node) is Call and node.name in self._tensor_names):
                found.append(id(node))
            elif id(node) not in self._seen:
                for child in _children(node):
                    if type(child) in _BRANCHES:
                        parents[id(child)].append(id(node))
                        waiting.append(child)
            self._seen[id(node)] = node
        while found:
            self._holding.add(holder := found.pop())
            found += parents.pop(holder, ())
        return id(root) in self._holding


def _children(node: Any) -> Iterable[Any]:
    return chain(node.args, [node.state], node.items, *node.pairs) if type(node) is Call else node


def placeholder(call: Call) -> Placeholder:
    if call.name == "copyreg._reconstructor" and call.args and type(call.args[0]) is Global:
        return Placeholder(call.args[0].name)
    return Placeholder(call.name)


def expose(call: Call, builder: Builder, depth: int, prefix: int) -> Any:
    """An object that holds tensors, as a tree of the parts that do."""
    state = builder.resolve(call.state)
    if type(state) is dict and "_parameters" in state and "_modules" in state:
        return _state_dict(state, builder, depth, prefix)
    entries = builder.mapping(call.pairs)
    parts = {
        "entries": (call.pairs, entries),
        "items": (call.items, call.items),
        "state": (call.state, state),
        "args": (call.args, call.args),
    }
    if entries and type(state) is dict and state.keys() <= entries.keys():
        del parts["state"]  # a dict whose entries are also its attributes
    holding = {name: part for name, (nodes, part) in parts.items() if builder.holds_tensors(nodes)}
    return builder.build(next(iter(holding.values())) if len(holding) == 1 else holding, depth + 1, prefix)


def _state_dict(module: dict[str, Any], builder: Builder, depth: int, prefix: int) -> dict[str, Any]:
    """What `state_dict()` gives for a pickled torch.nn.Module."""
    parameters, buffers, children = (
        builder.resolve(module.get(part)) or {} for part in ("_parameters", "_buffers", "_modules")
    )
    transient = builder.resolve(module.get("_non_persistent_buffers_set")) or ()
    builder.budget.spend(len(parameters) + len(buffers) + len(transient))
    skipped = {name for name in transient if type(name) is str}
    own = {name: node for name, node in (parameters | buffers).items() if name not in skipped}
    flat = {}
    for name, value in builder.build(own | children, depth, prefix).items():
        if type(value) is dict:
            flat.update({f"{name}.{key}": entry for key, entry in value.items()})
        elif value is not None and type(value) is not Placeholder:
            flat[name] = value
    return flat
