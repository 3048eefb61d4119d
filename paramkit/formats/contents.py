"""What a reader finds in a file, and the limits that every reader keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from paramkit.sources.file import File
from paramkit.values.regions import MAX_AXES

MAX_HEADER_BYTES = 100_000_000  # as in the safetensors library
MAX_ENTRIES = 1_000_000
MAX_NESTING = 100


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


def shape_problem(shape: Sequence[int]) -> str | None:
    """Why no array can have this shape, which a file declared."""
    if len(shape) > MAX_AXES:
        return f"has {len(shape)} axes, and the limit is {MAX_AXES}"
    if min(shape, default=0) < 0 or math.prod([size or 1 for size in shape]) >= 2**59:
        return f"has the impossible shape {tuple(shape)}"
    return None
