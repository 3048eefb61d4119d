"""Saving a model or a tree."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from paramkit.checkpoints import background, native, sharded
from paramkit.checkpoints.checkpoint import Checkpoint, LiveCheckpoint
from paramkit.errors import OptionError, UnsupportedError
from paramkit.formats import atomic
from paramkit.formats.native import writer
from paramkit.formats.writers import NOT_WRITTEN, WRITERS
from paramkit.params.agreement import agreed
from paramkit.sources import integrity
from paramkit.sources.engine import Meter, Progress
from paramkit.values.collector import collector_paused
from paramkit.values.names import printable
from paramkit.values.patterns import Patterns, Rename

if TYPE_CHECKING:
    from concurrent.futures import Future

FORMATS = ("safetensors", "paramkit", "sharded", *WRITERS)  # the first two are one


@collector_paused()
def save(
    tree: Any,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    convention: str | None = None,
    source_convention: str | None = None,
    rename: Rename | None = None,
    roles: Mapping[str, str] | None = None,
    lists: Patterns = (),
    max_shard_bytes: int | None = None,
    wait: bool = True,
    progress: Progress | None = None,
) -> Future[None] | None:
    """Write a model, or any nested tree of models, optimisers, arrays and plain values, atomically and durably.

    `format`, or else the suffix, may choose another framework's file, which is written in that one's convention.
    `convention` is the one to write, and `source_convention` the one that the weights have now.
    With `max_shard_bytes`, `path` is a folder of shards as Hugging Face lays them out.
    With `wait=False` it copies the values and returns a future while a thread writes them.
    """
    if not isinstance(path, str | os.PathLike):
        raise UnsupportedError(f"the second argument is the path to write, not a {type(path).__qualname__}")
    if progress is not None and not callable(progress):
        raise OptionError(f"progress is a function of (bytes done, bytes in all), not {progress!r}")
    typed, target = os.fspath(path), os.path.abspath(os.path.expanduser(path))
    foreign = foreign_format(typed, format)
    if foreign and max_shard_bytes is not None:
        raise OptionError(f"shards are safetensors files, not {foreign} ones; give the path of a folder")
    checkpoint = original = tree if isinstance(tree, Checkpoint) else LiveCheckpoint(tree)
    checkpoint.verify_crcs()  # or damaged values would get fresh checksums
    needs_whole = format != "sharded" and bool(format or foreign or max_shard_bytes is not None)
    if needs_whole:
        sharded.check_whole(original.sources.items(), printable(typed), "convert that")
    if foreign or convention or source_convention or roles or rename is not None:
        from paramkit.checkpoints.export import prepared

        # Every rank converts its own pieces, and all must learn if one cannot.
        converted = []
        options = foreign, convention, source_convention, rename, roles, lists
        job = sharded.job_of(original) if not needs_whole and sharded.is_wanted(original, typed, format) else None
        agreed(job and job.gather, lambda: converted.append(prepared(original, *options)), "nothing was written")
        (checkpoint,) = converted
    if not needs_whole and sharded.is_wanted(checkpoint, typed, format):
        return sharded.save(
            checkpoint, typed, wait=wait, progress=progress, max_shard_bytes=max_shard_bytes, original=original
        )
    if max_shard_bytes is not None:
        from paramkit.checkpoints import pretrained

        write = pretrained.writer(checkpoint, target, max_shard_bytes, wait, progress)
    else:
        write = _file_writer(checkpoint, foreign, target, wait, progress)
    if not wait:
        return background.start(write, target)
    background.wait_for_earlier()
    write()
    return None


def foreign_format(path: str, format: str | None) -> str | None:
    """The foreign format that `format`, or else the suffix, asks for."""
    if format is None:
        suffix = os.path.splitext(path)[1].lower()
        if suffix in NOT_WRITTEN:
            raise OptionError(
                f"no format has the suffix {suffix!r} among those that paramkit writes; "
                "use another, such as .safetensors or .npz, or name the format"
            )
        return next((name for name, known in WRITERS.items() if suffix in known.suffixes), None)
    if format not in FORMATS:
        raise OptionError(f"unknown format {format!r}; use one of {', '.join(FORMATS)}")
    return format if format in WRITERS else None


def _file_writer(
    checkpoint: Checkpoint, format: str | None, target: str, wait: bool, progress: Progress | None
) -> Callable[[], None]:
    if format:
        from paramkit.checkpoints import foreign

        checkpoint, stored = foreign.listing(checkpoint, format, target)
    else:
        record, stored = native.listing(checkpoint)
    integrity.verify(stored.values())
    if not wait:
        stored = background.snapshot(stored)
    fill: Callable[[BinaryIO, Meter | None], None]
    fill = foreign.writer(checkpoint, format, stored) if format else partial(writer.write, record, stored)

    def write() -> None:
        meter = Meter(progress, sum(source.nbytes for source in stored.values())) if progress else None
        with atomic.replacing(target) as stream:
            fill(stream, meter)

    return write
