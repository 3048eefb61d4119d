"""What the writers share: finding everything that a format cannot hold, before a byte is written."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

from paramkit.errors import FormatError
from paramkit.sources.base import Source
from paramkit.values.dtypes import name_of
from paramkit.values.names import KeyPath, dotted, shown

# Why the format cannot hold this leaf or key, as the end of a sentence, or None if it can.
Check: TypeAlias = Callable[[Any], str | None]


def nodes(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every container and leaf, parents first."""
    yield path, tree
    if not is_leaf(tree):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from nodes(child, (*path, key))


def is_leaf(node: Any) -> bool:
    return not isinstance(node, dict | list | tuple)


def problems_in(tree: Any, check_leaf: Check, check_key: Check) -> list[str]:
    problems = []
    for path, node in nodes(tree):
        if path and (problem := check_key(path[-1])):
            problems.append(f"{shown(dotted(path))} has a key that {problem}")
        if is_leaf(node) and (problem := check_leaf(node)):
            problems.append(f"{shown(dotted(path))} {problem}")
    return problems


def refuse(format_name: str, problems: Collection[str]) -> None:
    if problems:
        raise FormatError(
            f"the {format_name} format cannot hold this exactly: {'; '.join(problems)}. "
            "Cast, rename or leave out these entries, or save as .safetensors"
        )


def flattened(tree: Any, format_name: str, check_leaf: Check, check_key: Check | None = None) -> dict[str, Any]:
    """The leaves by dotted name, for a format that has no nesting."""
    problems = problems_in(tree, check_leaf, check_key or name_problem)
    if is_leaf(tree):
        problems.append("a bare value needs a name, so put it in a dict")
    flat: dict[str, Any] = {}
    for path, node in nodes(tree):
        if is_leaf(node):
            if (name := dotted(path)) in flat:
                problems.append(f"{shown(name)} is the name of two entries")
            flat[name] = node
    refuse(format_name, problems)
    return flat


def name_problem(key: Any) -> str | None:
    """For a key that becomes part of a name."""
    if isinstance(key, str) and "\0" in key:
        return "has a NUL character"
    return plain_problem(key, (str, int))


def plain_problem(value: Any, kinds: tuple[type, ...]) -> str | None:
    if not isinstance(value, kinds):
        return "is None" if value is None else f"is of type {type(value).__name__}"
    if isinstance(value, str) and not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value):
        return "is not valid Unicode"
    return None


def scalar_problem(value: Any, kinds: tuple[type, ...]) -> str | None:
    """For a plain value that is stored as a NumPy scalar would be."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "does not fit 64 bits"
    if isinstance(value, str) and value.endswith("\0"):
        return "ends in a NUL character"
    return plain_problem(value, kinds)


def dtype_problem(source: Source, names: Collection[str]) -> str | None:
    return None if name_of(source.dtype) in names else f"has dtype {source.dtype}"
