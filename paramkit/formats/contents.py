"""What a reader finds in a file, and the limits that every reader keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from paramkit.sources.file import File
from paramkit.values.names import printable
from paramkit.values.regions import MAX_AXES

MAX_HEADER_BYTES = 100_000_000  # as in the safetensors library
MAX_ENTRIES = 1_000_000
MAX_NESTING = 100
MAX_NAME_BYTES = 250_000_000  # of all dotted names together, which repeat their prefixes
MAX_UNSTORED_BYTES = 1 << 36  # of one sparse or broadcast tensor, whose size the file's own does not bound


@dataclass
class Contents:
    """`tree` is nested dicts, lists and tuples of Sources and plain values, or one bare Source.

    Tied entries are Sources of equal `identity()`.
    """

    format: str
    tree: Any
    files: list[File]
    convention: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    # Checks a checksum that is too slow for every load, and raises FormatError on a mismatch.
    deep_check: Callable[[], None] | None = None
    # Set where shards are nested, and their index joins the keys with it.
    index_separator: str | None = None


class Placeholder:
    """Stands for an object that paramkit does not build. `kind` is the name that the file gives it."""

    __slots__ = ("kind",)  # no dataclass, since trees walk into those

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placeholder) and other.kind == self.kind

    def __hash__(self) -> int:
        return hash(self.kind)

    def __repr__(self) -> str:
        return f"<placeholder for {printable(self.kind)}>"


class Budget:
    """Keeps a tree within the limits while it is being built."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._entries = self._name_bytes = 0

    def spend(self, entries: int, depth: int = 0, name_bytes: int = 0) -> None:
        """Call this for each container, before its entries are built. The outermost has depth 1."""
        self._entries += entries
        self._name_bytes += name_bytes
        if depth > MAX_NESTING:
            raise self._file.damaged(f"it contains itself, or its nesting is past the limit of {MAX_NESTING}")
        if self._entries > MAX_ENTRIES:
            raise self._file.damaged(f"it holds more entries than the limit of {MAX_ENTRIES}")
        if self._name_bytes > MAX_NAME_BYTES:
            raise self._file.damaged(f"its names are longer in all than the limit of {MAX_NAME_BYTES} bytes")


def shape_problem(shape: Sequence[int]) -> str | None:
    """Why no array can have this shape, which a file declared."""
    if len(shape) > MAX_AXES:
        return f"has {len(shape)} axes, and the limit is {MAX_AXES}"
    if min(shape, default=0) < 0 or math.prod([size or 1 for size in shape]) >= 2**59:
        return f"has the impossible shape {tuple(shape)}"
    return None
