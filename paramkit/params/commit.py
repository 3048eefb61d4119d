"""Carrying out writes that have passed every check."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from paramkit.backends.protocol import Backend, Draft
from paramkit.errors import ParamkitError, PartialLoadError
from paramkit.params.overlap import copy_endangered_sources
from paramkit.params.write import Write
from paramkit.sources.base import Source
from paramkit.sources.composite import cast, part
from paramkit.sources.engine import Copy, Meter, Progress, Sink, batches, copy
from paramkit.sources.integrity import origins
from paramkit.sources.memory import copy_array
from paramkit.trees.slot import Slot, rebind
from paramkit.values.dtypes import Array
from paramkit.values.names import listed
from paramkit.values.regions import Region, intersect, relative, shape_of

_BATCH_BYTES = 32 << 20  # how much is staged, beside the tensors that it will replace


def commit(writes: Sequence[Write], device: Any = None, progress: Progress | None = None) -> None:
    """If copying fails or is interrupted, the error names what may have changed."""
    copy_endangered_sources(writes)
    meter = Meter(progress, sum(_local_bytes(write) for write in writes)) if progress else None
    changed: list[Write] = []
    try:
        _write_drafts(_write_in_place(writes, meter, changed), device, meter, changed)
    except BaseException as error:
        names = [slot.name for write in changed for slot in write.slots]
        outcome = f"These may have changed: {listed(names, len(names))}." if names else "Nothing was changed."
        if names and isinstance(error, OSError | ParamkitError):
            raise PartialLoadError(f"copying stopped midway: {error}. {outcome}", names) from error
        error.add_note(outcome)
        raise


def _local_bytes(write: Write) -> int:
    size = write.source.size if write.regions is None else sum([math.prod(shape_of(r)) for r in write.regions])
    return size * write.dtype.itemsize


def _write_in_place(writes: Sequence[Write], meter: Meter | None, changed: list[Write]) -> list[Write]:
    """Returns the writes whose tensors offer no memory."""
    jobs: list[Copy] = []
    direct, others = [], []
    for write in writes:
        slot, source = write.slots[0], write.source
        memory = None if write.renewing else slot.backend.memory(slot.tensor)
        if memory is None:
            others.append(write)
        else:
            if source.dtype != write.dtype:
                source = cast(source, write.dtype, slot.backend.cast)
            jobs.append((source, memory))
            direct.append(write)
    if not jobs:
        return others
    started: set[int] = set()
    try:
        copy(jobs, meter, started)
    finally:
        changed += [direct[index] for index in sorted(started)]
        tensors: dict[Backend, list[Any]] = {}
        for write in changed:
            for slot in write.slots:
                tensors.setdefault(slot.backend, []).append(slot.tensor)
        for backend, written in tensors.items():
            backend.wrote(written)
    return others


def _write_drafts(writes: list[Write], device: Any, meter: Meter | None, changed: list[Write]) -> None:
    for batch in batches(list(map(_local_bytes, writes)), _BATCH_BYTES):
        _write_batch(writes[batch], device, meter, changed)


def _write_batch(writes: list[Write], device: Any, meter: Meter | None, changed: list[Write]) -> None:
    drafts = []
    for write in writes:
        backend, tensor = write.slots[0].backend, write.slots[0].tensor
        draft = backend.draft(tensor, write.source.shape, write.dtype, device)
        drafts.append((cast(write.source, write.dtype, backend.cast), draft))
    changed += writes  # a draft may write straight to a device
    _fill(drafts, meter)
    successors: list[tuple[Slot, Any]] = []
    try:
        for write, (_, draft) in zip(writes, drafts, strict=True):
            first = write.slots[0]
            result = draft.finish()
            if write.renewing:
                first.backend.defer(result, None)
                for slot in write.slots[1:] if result is first.tensor else ():
                    if not slot.describe()[2]:  # another object, tied by the storage that it did not have yet
                        slot.backend.defer(slot.backend.install(slot.tensor, result), None)
            if result is not first.tensor:
                successors += [(slot, result) for slot in write.slots]
    finally:
        rebind(successors)


def create(sources: Sequence[Source], allocate: Callable[[Source], Draft], progress: Progress | None) -> list[Any]:
    """A new tensor for each Source."""
    sizes = [source.nbytes for source in sources]
    meter = Meter(progress, sum(sizes)) if progress else None
    tensors = []
    for batch in batches(sizes, _BATCH_BYTES):
        drafts = [(source, allocate(source)) for source in sources[batch]]
        _fill(drafts, meter)
        tensors += [draft.finish() for _, draft in drafts]
    return tensors


def _fill(drafts: Iterable[tuple[Source, Draft]], meter: Meter | None) -> None:
    jobs: list[Copy] = []
    for source, (pieces, _) in drafts:
        if len(pieces) > 1 and (sink := _dealer(source, pieces)):
            jobs.append((source, sink))
        else:
            jobs += [(source if region is None else part(source, region), out) for region, out in pieces]
    copy(jobs, meter)


def _dealer(source: Source, pieces: Sequence[tuple[Any, Any]]) -> Sink | None:
    """Pieces that are columns of a file or of random values would each go through all the rows. This does so once."""
    if any(isinstance(out, Sink) for _, out in pieces) or sum([out.size for _, out in pieces]) != source.size:
        return None
    origin, region = next(origins(source, pieces[0][0]), (source, ()))
    if (
        len(region) < 2
        or origin.extent()
        or shape_of(region)[(last := origin.storage_order()[-1])] == origin.shape[last]
    ):
        return None

    def deal(chunk: Region, values: Array) -> None:
        for place, out in pieces:
            if common := intersect(place, chunk):
                copy_array(out[relative(common, place)], values[relative(common, chunk)])

    return Sink(deal)
