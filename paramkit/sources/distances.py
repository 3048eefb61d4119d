"""How far apart two Sources are, chunk by chunk in bounded memory."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from paramkit.sources.base import Source
from paramkit.sources.engine import Meter, Progress, Sink, copy
from paramkit.sources.memory import as_bytes
from paramkit.values.dtypes import Array, Kind, limits
from paramkit.values.regions import Region

_CHUNK_BYTES = 1 << 20
_EXACT_IN_FLOAT = 2**53


def largest_differences(pairs: Sequence[tuple[Source, Source]], progress: Progress | None = None) -> list[float]:
    """The largest absolute difference in each pair of one shape. NaN equals NaN, and is NaN away from all else."""
    found: list[list[float]] = [[0] for _ in pairs]

    def compare(index: int, region: Region, values: Array) -> None:
        others = np.empty(values.shape, pairs[index][1].dtype)
        pairs[index][1].read(region, others)
        if values.dtype != others.dtype or not np.array_equal(as_bytes(values), as_bytes(others)):
            found[index].append(_distance(values.reshape(-1), others.reshape(-1)))

    meter = Meter(progress, sum(a.nbytes for a, _ in pairs)) if progress else None
    copy([(a, Sink(partial(compare, i), chunk_bytes=_CHUNK_BYTES)) for i, (a, _) in enumerate(pairs)], meter)
    return [math.nan if any(size != size for size in sizes) else max(sizes) for sizes in found]


def _distance(a: Array, b: Array) -> float:
    kinds = limits(a.dtype).kind, limits(b.dtype).kind
    if max(kinds) <= Kind.INTEGER:
        if a.dtype == b.dtype and a.itemsize == 8:  # the larger less the smaller always fits, unsigned
            return int((np.maximum(a, b).view(np.uint64) - np.minimum(a, b).view(np.uint64)).max())
        wide = object if max(a.itemsize, b.itemsize) == 8 else np.int64
        return int(np.abs(a.astype(wide) - b.astype(wide)).max())
    dtype = np.complex128 if Kind.COMPLEX in kinds else np.float64
    x, y = a.astype(dtype), b.astype(dtype)
    with np.errstate(all="ignore"):
        gaps = np.abs(x - y)
    gaps[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    if min(kinds) == Kind.INTEGER and dtype is np.float64:  # a large integer was rounded on its way here
        integers, floats = (a, y) if kinds[0] == Kind.INTEGER else (b, x)
        large = np.flatnonzero((np.abs(floats) >= _EXACT_IN_FLOAT) & np.isfinite(floats))
        gaps[large] = [abs(int(integers[i]) - int(floats[i])) for i in large]
    return float(gaps.max())
