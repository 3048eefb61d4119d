"""Name segments that only some conventions have, such as the `layers` of NNX's Sequential.

Names cannot tell a Sequential from a plain list, so `lists` names the containers that are plain.
"""

import re
from collections.abc import Collection, Mapping

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.edits import paths_in, refuse_idle, renamed
from paramkit.checkpoints.readings import prefixes_of
from paramkit.conventions.tables import COLLECTION, CONVENTIONS, holders
from paramkit.values import patterns
from paramkit.values.names import dotted

_SEGMENT = "layers."
_FINDERS = list(dict.fromkeys([known.containers for known in CONVENTIONS.values() if known.containers]))
_NUMBERED = re.compile(r"(?<![^.])\d+\.")


def plain_lists(checkpoint: Checkpoint, lists: patterns.Patterns) -> set[str]:
    """The prefixes of the containers that `lists` matches, and of the tree's own lists."""
    found: set[str] = set()
    if lists:
        containers = {prefix[:-1] for name in checkpoint for prefix in prefixes_of(name)}
        matched, idle = patterns.select(lists, containers)
        refuse_idle("lists", idle, checkpoint)
        found.update(name and name + "." for name in matched)
    for path in paths_in(checkpoint).values():
        found.update(dotted((*path[:depth], "")) for depth, key in enumerate(path) if type(key) is int)
    return found


def known_lists(checkpoint: Checkpoint) -> set[str]:
    """In a live model, the prefixes that are certainly not a Sequential's."""
    plain: set[str] = set()
    sequential: set[str] = set()
    for place in checkpoint.walk.models if checkpoint.format == "live" else ():
        is_sequential = any("Sequential" in cls.__name__ for cls in type(place.model).__mro__)
        (sequential if is_sequential else plain).update(dotted((*place.path, end)) for end in ("", _SEGMENT))
    return plain - sequential


def respelt(names: Collection[str], source: str, target: str, plain: Collection[str]) -> dict[str, str]:
    """Each name as `target` has it."""
    theirs = CONVENTIONS[source]
    new = {name: COLLECTION.sub("", name) if theirs.has_collections else name for name in names}
    if CONVENTIONS[target].sequential_has_layers:
        return new if theirs.sequential_has_layers else {name: _with_segment(bare, plain) for name, bare in new.items()}
    if not theirs.containers:  # Linen has them too, since a msgpack file counts as Linen's even if NNX wrote it
        return new
    children: dict[str, set[str]] = {}
    for name in new.values():
        for prefix in prefixes_of(name):
            children.setdefault(prefix, set()).add(name[len(prefix) :].partition(".")[0] + ".")
    return {name: _without_segment(bare, plain, children) for name, bare in new.items()}


def plain_name(name: str) -> str:
    """Without every segment that some convention may have added. For comparing names, where a list's can go too."""
    for finder in _FINDERS:
        name = finder.sub("", name)
    return name


def in_collections(checkpoint: Checkpoint, convention: str) -> Checkpoint:
    """Linen's variables: running statistics under `batch_stats`, and the rest under `params`."""
    if any("params" in name.split(".") for name in checkpoint):
        return checkpoint
    statistics = {holders(convention, "batch_norm", leaf)[0][0] for leaf in ("running_mean", "running_var")}
    return renamed(
        checkpoint, lambda name: f"{'batch_stats' if name.rpartition('.')[2] in statistics else 'params'}.{name}"
    )


def _with_segment(name: str, plain: Collection[str]) -> str:
    def spelt(number: re.Match[str]) -> str:
        container = name[: number.start()]
        return number[0] if container in plain or f".{container}".endswith(f".{_SEGMENT}") else _SEGMENT + number[0]

    return _NUMBERED.sub(spelt, name)


def _without_segment(name: str, plain: Collection[str], children: Mapping[str, set[str]]) -> str:
    """A Sequential has no other child, so a `layers` with siblings is a list."""
    for number in reversed(list(_NUMBERED.finditer(name))):
        container = name[: number.start()]
        owner = container.removesuffix(_SEGMENT)
        if owner != container and container not in plain and children.get(owner) == {_SEGMENT}:
            name = owner + name[number.start() :]
    return name
