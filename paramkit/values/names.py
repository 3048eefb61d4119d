"""Dotted names for places in a tree, and how they are shown."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import TypeAlias

from paramkit.errors import TreeError

KeyPath: TypeAlias = tuple[Hashable, ...]


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def distinct_names(paths: Sequence[KeyPath]) -> list[str]:
    """One name per path. Paths that would collide are escaped: `a\\.b` is one key, and `[0]` is no string."""
    names = [dotted(path) for path in paths]
    counts = Counter(names)
    names = [name if counts[name] == 1 else _escaped(path) for name, path in zip(names, paths, strict=True)]
    if clashes := [name for name, count in Counter(names).items() if count > 1]:
        raise TreeError(f"several keys are spelt {printable(clashes[0])}, even when escaped; rename one")
    return names


def _escaped(path: KeyPath) -> str:
    return ".".join(
        key.replace("\\", "\\\\").replace(".", "\\.") if isinstance(key, str) else f"[{key!r}]" for key in path
    )


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shown(name: str | None) -> str:
    """An entry's name for a message."""
    return printable(name) if name else "the tensor"


def listed(names: Collection[str], most: int = 8) -> str:
    text = ", ".join(shown(name) for name in list(names)[:most])
    return text if len(names) <= most else f"{text} and {len(names) - most} more"
