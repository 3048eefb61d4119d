"""Saving a model or a tree."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from paramkit.checkpoints import background
from paramkit.checkpoints.checkpoint import Checkpoint, LiveCheckpoint
from paramkit.errors import UnsupportedError
from paramkit.formats import atomic, safetensors
from paramkit.formats.native import manifest, writer
from paramkit.sources.base import Source
from paramkit.sources.engine import Meter, Progress
from paramkit.sources.integrity import verify
from paramkit.values.collector import collector_paused
from paramkit.values.patterns import Rename

if TYPE_CHECKING:
    from concurrent.futures import Future


def save(
    tree: Any,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    convention: str | None = None,
    rename: Rename | None = None,
    roles: Mapping[str, str] | None = None,
    wait: bool = True,
    progress: Progress | None = None,
) -> Future[None] | None:
    """Write a model, or any nested tree of models, optimisers, arrays and plain values, atomically and durably.

    With `wait=False` it copies the values and returns a future while a thread writes them.
    """
    if not isinstance(path, str | os.PathLike):
        raise UnsupportedError(f"the second argument is the path to write, not a {type(path).__qualname__}")
    target = os.path.abspath(os.path.expanduser(path))
    with collector_paused():
        checkpoint = tree if isinstance(tree, Checkpoint) else LiveCheckpoint(tree)
        record, stored = _listing(checkpoint)
        verify(stored.values())
        if not wait:
            stored = background.snapshot(stored)

    def write() -> None:
        meter = Meter(progress, sum(source.nbytes for source in stored.values())) if progress else None
        with atomic.replacing(target) as stream:
            writer.write(record, stored, stream, meter)

    if not wait:
        return background.start(write, target)
    background.wait_for_earlier()
    write()
    return None


def _listing(checkpoint: Checkpoint) -> tuple[manifest.Manifest, dict[str, Source]]:
    """The manifest, and each distinct tensor under the first of its names."""
    record = manifest.describe(checkpoint.tree, checkpoint.sources, checkpoint.notes, checkpoint.convention)
    stored: dict[str, Source] = {}
    first_names: dict[Hashable, str] = {}
    for name, source in checkpoint.sources.items():
        own = name
        while own == safetensors.METADATA_KEY or (own is not name and own in checkpoint.sources):
            own += "_"
        first = first_names.setdefault(checkpoint.tie_key(name), own)
        if first is own:
            stored[own] = source
        if first != name:
            record.stored_as[name] = first
    return record, stored
