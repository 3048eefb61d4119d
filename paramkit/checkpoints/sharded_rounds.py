"""Ranks with no process group, which meet only in the directory.

Before it writes, a rank leaves a claim in the earliest unfinished save that has the same key and lacks that rank.
Whoever finds every rank's pieces commits.
"""

import os
import time
import warnings

from paramkit.checkpoints import background
from paramkit.errors import storage_error
from paramkit.formats.native import directory
from paramkit.formats.native.index import Generation, Index, OwnFile
from paramkit.values.names import listed, printable

_MAX_AHEAD = 2  # unfinished saves that keep a rank's pieces, beside its newest


def join(folder: str, key: str, rank: int) -> Generation:
    with directory.locked(folder):
        process = background.this_process()
        claims = _without_abandoned(folder, rank, process)
        earliest = max([claim.generation.number for claim in claims if claim.process == process.token], default=0)
        mine = sorted({claim.generation for claim in claims if claim.writer == rank})
        fitting = {c.generation for c in claims if c.generation.key == key and c.generation.number >= earliest}
        if generation := min(fitting.difference(mine), default=None):
            if older := [claim for claim in claims if claim.generation == generation and claim.time < process.start]:
                _warn(
                    folder,
                    f"rank {rank} joins pieces that {_ranks(older)} wrote before this process started. If a job was "
                    "restarted, they are of another save; put a step or a run's name in the tree to tell saves apart",
                )
        else:
            generation = Generation(directory.next_number(folder), key)
            if claims:
                _warn(
                    folder,
                    f"rank {rank} starts a new save, while an earlier one by {_ranks(claims)} is unfinished. A save "
                    "counts once every rank has given the same names, shapes, layouts and plain values",
                )
        # Their claims stay, so that ranks which lag behind still count off the saves.
        directory.remove(folder, lambda f: f.writer == rank and not f.process and f.generation in mine[:-_MAX_AHEAD])
        path = os.path.join(folder, generation.claim_name(rank, process.token, time.time_ns()))
        try:
            open(path, "xb").close()
        except OSError as error:
            raise storage_error(path, error) from None
        return generation


def _without_abandoned(folder: str, rank: int, process: background.Process) -> list[OwnFile]:
    """The claims of unfinished saves. One that another process made for this rank shows that the job was restarted."""
    kept = directory.kept_generations(folder)
    latest = max(kept).number if kept else 0
    claims = [file for file in directory.own_files(folder) if file.process and file.generation.number > latest]
    interrupted = {claim.generation for claim in claims if claim.writer == rank and claim.process != process.token}
    stale = [c for c in claims if c.generation in interrupted and (c.writer == rank or c.time < process.start)]
    claims = [claim for claim in claims if claim not in stale]
    claimed = {(claim.generation, claim.writer) for claim in claims}
    directory.remove(folder, lambda file: file.generation not in kept and (file.generation, file.writer) not in claimed)
    if stale:
        _warn(folder, f"an earlier process left a save by {_ranks(stale)} unfinished, and its pieces are discarded")
    return claims


def finish(folder: str, record: Index, generation: Generation, writers: list[int]) -> None:
    with directory.locked(folder):
        claimed = {f.writer for f in directory.own_files(folder) if f.generation == generation and f.process}
        if claimed.issuperset(writers) and not directory.absent(folder, generation, writers):
            directory.commit(folder, record, generation, writers)


def _ranks(claims: list[OwnFile]) -> str:
    return "rank " + listed([str(rank) for rank in sorted({claim.writer for claim in claims})])


def _warn(folder: str, message: str) -> None:
    warnings.warn(f"{printable(folder)}: {message}", stacklevel=2)
