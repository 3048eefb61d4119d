"""The one copy engine: it cuts copies into chunks and shares them among threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from paramkit.sources import threads, windows
from paramkit.sources.base import Source, read_small
from paramkit.sources.composite import part
from paramkit.sources.file import MAX_BUFFERS, File
from paramkit.sources.memory import allocate, as_bytes, part_of
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import Array
from paramkit.values.regions import Region, shape_of, split, whole

# Threads meet at the GIL between chunks, so few large ones are quickest. Each thread may stage one or two.
CHUNK_BYTES = (16 << 20) // max(2, threads.thread_count())
_RUN_BYTES = 2 << 20  # of small tensors that are read in one call
SLAB_BYTES = 16 << 20
SMALL_BYTES = 1 << 15  # such a copy holds the GIL for most of its time, so threads would only queue


class Sink(NamedTuple):
    """A destination that is not host memory. `put` is called from several threads, and keeps no `values`."""

    put: Callable[[Region, Array], object]
    stage: Callable[[Any, Any], Array] = np.empty  # (shape, dtype) -> the buffer that a chunk is read into
    chunk_bytes: int | None = None
    peeks: bool = False  # `put` only reads `values`, and takes any strides


Copy: TypeAlias = tuple[Source, Array | Sink]
Progress: TypeAlias = Callable[[int, int], object]


class Meter:
    """Calls `progress(bytes done, bytes in all)`, from one thread at a time."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total, self._done = progress, total, 0
        self._lock = threading.Lock()

    def advance(self, nbytes: int) -> None:
        with self._lock:
            self._done += nbytes
            self._progress(self._done, self._total)


class _Task(NamedTuple):
    jobs: Sequence[int]
    nbytes: int
    call: Callable[..., object]
    arguments: tuple[Any, ...]


def copy(jobs: Sequence[Copy], meter: Meter | None = None, started: set[int] | None = None) -> None:
    """Copy each Source to its destination, which has the same shape and dtype.

    `started` collects the indices of the jobs whose destination may have changed.
    """
    if not jobs:
        return
    small: list[int] = []
    large: list[_Task] = []
    chunk_bytes = _chunk_bytes(jobs)
    direct: dict[File, list[tuple[int, int, Array]]] = {}
    for index, (source, out) in enumerate(jobs):
        if isinstance(out, Sink):
            large += _chunks(index, source, out, out.chunk_bytes or chunk_bytes)
        elif type(source) is FileSource and source.strides is None and out.flags.c_contiguous:
            direct.setdefault(source.file, []).append((source.offset, index, out))
        elif out.nbytes > SMALL_BYTES:
            large += _chunks(index, source, out, chunk_bytes)
        elif out.size:
            small.append(index)
    for file, reads in direct.items():
        large += _file_runs(file, reads, chunk_bytes)

    def work(task: _Task) -> None:
        if started is not None:
            started.update(task.jobs)
        with windows.allowed():
            task.call(*task.arguments)
        if meter:
            meter.advance(task.nbytes)

    threads.run(work, list(_small_runs(jobs, small)), 0)
    threads.run(work, large, sum([task.nbytes for task in large]))


def _chunk_bytes(jobs: Sequence[Copy]) -> int:
    """Smaller for a small job, so that every thread gets a share."""
    if len(jobs) > 64:
        return CHUNK_BYTES
    total = sum([source.nbytes for source, _ in jobs])
    return min(CHUNK_BYTES, max(1 << 20, total // (2 * threads.thread_count())))


def _small_runs(jobs: Sequence[Any], indices: list[int]) -> Iterator[_Task]:
    sizes = [jobs[index][1].nbytes for index in indices]
    for run in batches(sizes, _RUN_BYTES):
        yield _Task(indices[run], sum(sizes[run]), read_small, ([jobs[index] for index in indices[run]],))


def batches(sizes: Sequence[int], limit: int) -> Iterator[slice]:
    """Runs of consecutive items whose sizes add up to at most `limit`. A larger item is a run by itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > limit:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if start < len(sizes):
        yield slice(start, None)


def _chunks(index: int, source: Source, out: Array | Sink, chunk_bytes: int) -> Iterator[_Task]:
    itemsize = source.dtype.itemsize
    for region in split(source.shape, max(1, chunk_bytes // itemsize), source.storage_order()):
        nbytes = itemsize
        for axis in region:
            nbytes *= axis.stop - axis.start
        if isinstance(out, Sink):
            yield _Task((index,), nbytes, _deliver, (source, region, out))
        else:
            yield _Task((index,), nbytes, source.read, (region, part_of(out, region)))


def _deliver(source: Source, region: Region, sink: Sink) -> None:
    if not sink.peeks or (values := source.peek(region)) is None:
        values = sink.stage(shape_of(region), source.dtype)
        source.read(region, values)
    sink.put(region, values)


def _file_runs(file: File, reads: list[tuple[int, int, Array]], chunk_bytes: int) -> Iterator[_Task]:
    """Reads straight into the destination: large tensors in chunks, and neighbouring small ones in one call."""
    jobs: list[int] = []
    buffers: list[Array] = []
    start = stop = 0
    for offset, index, out in sorted(reads):
        nbytes = out.nbytes
        if nbytes > _RUN_BYTES:
            flat = as_bytes(out)
            for skip in range(0, nbytes, chunk_bytes):
                chunk = flat[skip : skip + chunk_bytes]
                yield _Task((index,), chunk.size, file.read_into, (offset + skip, [chunk], chunk.size))
            continue
        if offset != stop or stop - start >= _RUN_BYTES or len(buffers) == MAX_BUFFERS:
            if buffers:
                yield _Task(jobs, stop - start, file.read_into, (start, buffers, stop - start))
            jobs, buffers, start = [], [], offset
        jobs.append(index)
        buffers.append(out)
        stop = offset + nbytes
    if buffers:
        yield _Task(jobs, stop - start, file.read_into, (start, buffers, stop - start))


def materialize(source: Source) -> Array:
    """All of `source`, in a new row-major array."""
    values = allocate(source.shape, source.dtype)
    copy([(source, values)])
    return values


def stream(source: Source) -> Iterator[Any]:
    """The row-major bytes of `source`, in bounded slabs that are only to be read."""
    is_one_slab = 0 < source.nbytes <= SLAB_BYTES
    for region in [whole(source.shape)] if is_one_slab else split(source.shape, SLAB_BYTES // source.dtype.itemsize):
        values = source.peek(region)
        yield as_bytes(
            values if values is not None and values.flags.c_contiguous else materialize(part(source, region))
        )
