"""Saving a directory in which every rank writes only its own pieces."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import msgspec

from paramkit.checkpoints import background, sharded_rounds, sharded_state
from paramkit.checkpoints.checkpoint import Checkpoint, Unreadable
from paramkit.checkpoints.sharded_listing import Listing, placements
from paramkit.errors import LayoutError, OptionError
from paramkit.formats import atomic
from paramkit.formats.native import checksums, directory, manifest, writer
from paramkit.formats.native.index import Generation
from paramkit.formats.native.notes import Notes
from paramkit.params.agreement import agreed
from paramkit.sources import integrity
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.engine import Meter, Progress
from paramkit.sources.held import Gather, Job, Placement
from paramkit.sources.stored import FileSource
from paramkit.values.names import listed

if TYPE_CHECKING:
    from concurrent.futures import Future

_KEPT = "the previous checkpoint is as it was"
_PLAIN = {ArraySource, FileSource}
_HEADER_BYTES = 512  # at most, beside the entries


def is_wanted(checkpoint: Checkpoint, path: str, format: str | None) -> bool:
    """Whether `path`, as the user typed it, stands for a sharded directory. Every rank of a job gives one answer."""
    if format is not None:
        return format == "sharded"
    expanded = os.path.expanduser(path)
    if path.endswith(("/", os.sep)) or os.path.isdir(expanded):
        return True
    placed = _placements(checkpoint)
    if not all(placement.complete for placement in placed):
        return True
    is_unspecific = not os.path.splitext(path)[1] and not os.path.exists(expanded)
    return is_unspecific and bool(placed or checkpoint.notes.layouts)


def job_of(checkpoint: Checkpoint) -> Job | None:
    return next((placed.job for placed in _placements(checkpoint) if placed.job), None)


def check_whole(named: Iterable[tuple[str, Source]], needing: str, advice: str) -> None:
    """Refuse tensors of which this process has only a part."""
    partial = [name for name, source in named if type(source) not in _PLAIN and not _is_at_hand(source)]
    if partial:
        raise LayoutError(
            f"{needing} needs whole tensors, but part of {listed(dict.fromkeys(partial))} is held by another process; "
            f"save to a directory from every rank, and {advice}"
        )


def _is_at_hand(source: Source) -> bool:
    try:
        if not isinstance(source, Unreadable) and not all(placed.complete for placed in placements(source)):
            list(integrity.origins(source))
    except LayoutError:
        return False
    return True


def _placements(checkpoint: Checkpoint) -> list[Placement]:
    sources = checkpoint.sources.values()
    if set(map(type, sources)) <= _PLAIN:
        return []
    return list(dict.fromkeys([placement for source in sources for placement in placements(source)]))


def save(
    checkpoint: Checkpoint,
    path: str,
    *,
    wait: bool = True,
    progress: Progress | None = None,
    max_shard_bytes: int | None = None,
    original: Checkpoint | None = None,
) -> Future[None] | None:
    """Write this process's pieces. With layouts in its notes and no live sharded tensor, write every rank's.

    `original` is what `checkpoint` was converted from.
    """
    folder = os.path.abspath(os.path.expanduser(path))
    saving = _Save(checkpoint, folder, wait, progress, max_shard_bytes, original)
    job = saving.job
    if wait:
        background.wait_for_earlier()
        saving.write(job.gather if job else None)
        return None
    channel = job.side_channel() if job else None
    return background.start(lambda: saving.write(channel), folder)


class _Save:
    """Making one runs every check, in every process. `write` then needs nothing but the disk."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        folder: str,
        wait: bool,
        progress: Progress | None,
        max_bytes: int | None,
        original: Checkpoint | None = None,
    ) -> None:
        self.job = job = job_of(checkpoint)
        self._folder, self._progress, self._max_bytes = folder, progress, max_bytes
        gather = job.gather if job else None
        listing: Listing
        state: dict[str, str] = {}

        def describe() -> Any:
            nonlocal listing
            if max_bytes is not None and (type(max_bytes) is not int or max_bytes < 1):
                raise OptionError(f"the size of a shard is a positive number of bytes, not {max_bytes!r}")
            directory.check_usable(folder)
            directory.check_no_rival(folder)
            listing = Listing(checkpoint)
            if job:
                state.update(sharded_state.digests(checkpoint if original is None else original))
            outline = checksums.digest("\n".join(listing.outline()).encode()) if job else ""
            return outline, checksums.digest(ascii(sorted(state.items())).encode()), list(map(list, listing.held))

        outlines, states, held = zip(*agreed(gather, describe, _KEPT), strict=True)
        if job and len(set(outlines)) > 1:
            raise _difference(job, listing.outline(), [digest == outlines[0] for digest in outlines].index(False))
        if len(set(states)) > 1:
            raise sharded_state.difference(agreed(gather, lambda: state, _KEPT))
        self._lone_rank = None if job else listing.lone_rank()

        def prepare() -> None:
            by_rank = self._lone_rank is not None or (listing.is_resharding and not job)
            arranged = listing.arranged(
                None if by_rank else listing.writers(held), job.process if job else self._lone_rank
            )
            self._record, self._writers, self._pieces = arranged
            flat = {name: piece for pieces in self._pieces.values() for name, piece in pieces.items()}
            integrity.verify(flat.values())
            if not wait:
                flat = background.snapshot(flat)
                self._pieces = {w: {name: flat[name] for name in pieces} for w, pieces in self._pieces.items()}

        agreed(gather, prepare, _KEPT)

    def write(self, gather: Gather | None) -> None:
        if self._lone_rank is None:
            self._write_together(gather)
        elif self._pieces:  # a replica has nothing to add
            generation = sharded_rounds.join(self._folder, self._record.key, self._lone_rank)
            self._write_files(generation)
            sharded_rounds.finish(self._folder, self._record, generation, self._writers)

    def _write_together(self, gather: Gather | None) -> None:
        folder, leads = self._folder, not self.job or self.job.process == 0
        with ExitStack() as leading:

            def begin() -> Generation:
                leading.enter_context(directory.locked(folder))
                number = directory.next_number(folder)
                directory.remove_unfinished(folder)
                leading.callback(directory.remove_unfinished, folder)
                return Generation(number, self._record.key)

            def commit() -> None:
                directory.commit(folder, self._record, generation, self._writers)

            generation = Generation(*agreed(gather, begin if leads else _nothing, _KEPT)[0])
            agreed(gather, lambda: self._write_files(generation), _KEPT)
            agreed(gather, commit if leads else _nothing, _KEPT)

    def _write_files(self, generation: Generation) -> None:
        sources = (piece for pieces in self._pieces.values() for piece in pieces.values())
        meter = Meter(self._progress, sum(source.nbytes for source in sources)) if self._progress else None
        for number, pieces in self._pieces.items():
            parts = [pieces] if self._max_bytes is None else list(_parts(pieces, self._max_bytes))
            for part, stored in reversed(list(enumerate(parts))):
                path = os.path.join(self._folder, generation.file_name(number, self._record.writers, part))
                with atomic.replacing(path) as stream:
                    writer.write(manifest.describe(stored, stored, Notes(), None), stored, stream, meter)


def _nothing() -> None:
    return None


def _parts(pieces: Mapping[str, Source], limit: int) -> Iterator[dict[str, Source]]:
    """The pieces in the order of one file, cut so that each file, with its header, is within the limit."""
    part: dict[str, Source] = {}
    size = _HEADER_BYTES
    for name, piece in sorted(pieces.items(), key=lambda item: -item[1].dtype.itemsize):
        spelt = len(msgspec.json.encode(msgspec.json.encode(name).decode()))
        digests = checksums.DIGITS * (piece.nbytes // checksums.BLOCK_BYTES + 1)
        nbytes = piece.nbytes + 3 * spelt + len(str(piece.shape)) + digests + 112
        if part and size + nbytes > limit:
            yield part
            part, size = {}, _HEADER_BYTES
        part[name] = piece
        size += nbytes
    yield part


def _difference(job: Job, outline: list[str], other: int) -> LayoutError:
    outlines = agreed(job.gather, lambda: outline if job.process in (0, other) else None, _KEPT)
    pairs = zip([*outlines[0], "nothing more"], [*outlines[other], "nothing more"], strict=False)
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    return LayoutError(
        f"every rank must save the same tensors, but where rank 0 has {first}, rank {other} has {second}; "
        "leave out what only some ranks have, and save that on its own"
    )
