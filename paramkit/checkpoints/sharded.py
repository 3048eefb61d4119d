"""Saving a directory in which every rank writes only its own pieces."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.sources.engine import Progress

if TYPE_CHECKING:
    from concurrent.futures import Future


def is_wanted(checkpoint: Checkpoint, path: str, format: str | None) -> bool:
    """Whether `path`, as the user typed it, stands for a sharded directory."""
    if format is not None:
        return format == "sharded"
    return os.path.isdir(os.path.expanduser(path)) or path.endswith(("/", os.sep))


def save(
    checkpoint: Checkpoint,
    path: str,
    *,
    wait: bool = True,
    progress: Progress | None = None,
    max_shard_bytes: int | None = None,
) -> Future[None] | None:
    raise NotImplementedError
