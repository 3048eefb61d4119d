"""Memory that is both read and written by one job, or written twice."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from paramkit.errors import ParamkitError, ShapeError
from paramkit.params.write import Write
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces, cast
from paramkit.sources.engine import materialize
from paramkit.sources.integrity import origins
from paramkit.sources.memory import as_bytes, extent_of
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import Array
from paramkit.values.names import listed


def _by_address(writes: Sequence[Write]) -> list[tuple[Any, Write]]:
    found = [(write.identity, write) for write in writes if type(write.identity) is tuple]
    return sorted(found, key=lambda pair: pair[0][0])


def copy_endangered_sources(writes: Sequence[Write]) -> None:
    """Read now any source that lies in memory about to be written."""
    if not any(type(write.identity) is tuple for write in writes):
        return
    live = [w for w in writes if type(w.source) is not FileSource and ((o := w.source.origin()) is None or o.extent())]
    if not live:
        return
    targets = [footprint for footprint, _ in _by_address(writes)]
    starts = [footprint[0] for footprint in targets]
    ends = list(itertools.accumulate((footprint[1] for footprint in targets), max))

    def is_written(origin: Source) -> bool:
        extent = origin.extent()
        before = bisect.bisect_left(starts, extent[1]) if extent else 0
        return bool(extent and before and ends[before - 1] > extent[0])

    for write in live:
        parts = write.local_parts()
        if any(is_written(origin) for part in parts for origin, _ in origins(part)):
            copies = [ArraySource(materialize(part)) for part in parts]
            source, regions = write.source, write.regions
            write.source = (
                copies[0]
                if regions is None
                else Pieces(source.shape, source.dtype, list(zip(regions, copies, strict=True)))
            )


def clash_errors(writes: Sequence[Write]) -> Iterator[ParamkitError]:
    """Targets that share memory without being tied, such as `w` and `w.T`, must be given agreeing values."""
    group: list[tuple[Any, Write]] = []
    end = 0
    for pair in [*_by_address(writes), None]:
        if pair is None or pair[0][0] >= end:
            if len(group) > 1 or (group and _repeats_itself(*group[0])):
                yield from _rehearse(group, end)
            group = []
        if pair:
            group.append(pair)
            end = max(end, pair[0][1])


def _repeats_itself(footprint: Any, write: Write) -> bool:
    start, stop, shape, strides, _ = footprint
    return strides is not None and math.prod(shape) * write.dtype.itemsize > stop - start


def _rehearse(group: list[tuple[Any, Write]], stop: int) -> Iterator[ParamkitError]:
    """Do the writes on a stand-in for the memory, and see whether each survives the others."""
    origin = group[0][0][0]
    memory = np.zeros(stop - origin, np.uint8)
    views: list[tuple[Array, Source]] = []
    for (start, _, shape, strides, _), write in group:
        part = cast(write.local_parts()[0], write.dtype)
        if part.shape == tuple(shape):
            below = extent_of(0, part.shape, strides, write.dtype.itemsize)[0] if strides else 0
            views.append((np.ndarray(part.shape, write.dtype, memory, start - origin - below, strides), part))
            views[-1][0][...] = materialize(part)
    if not all(np.array_equal(as_bytes(view.copy()), as_bytes(materialize(part))) for view, part in views):
        names = listed([write.slots[0].name for _, write in group])
        yield ShapeError(f"{names}: elements that share memory are given different values; give each its own memory")
