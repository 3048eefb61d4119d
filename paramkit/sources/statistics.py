"""The range, mean and histogram of Sources, in two passes of bounded memory."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from paramkit.sources.base import Source
from paramkit.sources.engine import Meter, Progress, Sink, copy
from paramkit.values.dtypes import Array, Kind, limits
from paramkit.values.regions import Region

BINS = 8
_CHUNK_BYTES = 1 << 20


class Statistics(NamedTuple):
    """Of the finite values, and of their magnitudes if they are complex. With none, the first three are None."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    inf: int
    histogram: list[int]  # equal bins from `min` to `max`


class _Chunk(NamedTuple):
    low: Any
    high: Any
    mean: float
    finite: int
    nan: int


def statistics(sources: Sequence[Source], progress: Progress | None = None) -> list[Statistics]:
    meter = Meter(progress, 2 * sum(source.nbytes for source in sources)) if progress else None
    chunks: list[list[_Chunk]] = [[] for _ in sources]
    counts: list[list[Array]] = [[np.zeros(BINS, np.int64)] for _ in sources]

    def scan(visit: Callable[[int, Region, Array], None]) -> None:
        copy([(s, Sink(partial(visit, i), chunk_bytes=_CHUNK_BYTES)) for i, s in enumerate(sources)], meter)

    def measure(index: int, _: Region, values: Array) -> None:
        finite, nan = _finite(values)
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (math.inf, -math.inf)
        mean = float(np.divide(finite, finite.size or 1, dtype=np.float64).sum())
        chunks[index].append(_Chunk(low, high, mean, finite.size, nan))

    def count(index: int, _: Region, values: Array) -> None:
        low, high = found[index][:2]
        if low is not None and high is not None:
            span = high / 2 - low / 2  # halves, since the whole range may overflow
            places = (_finite(values)[0].astype(np.float64) / 2 - low / 2) / (span or 1) * BINS
            counts[index].append(np.bincount(np.clip(places, 0, BINS - 1).astype(np.intp), minlength=BINS))

    scan(measure)
    found = [_summed(parts, source.size) for parts, source in zip(chunks, sources, strict=True)]
    scan(count)
    return [one._replace(histogram=np.sum(parts, 0).tolist()) for one, parts in zip(found, counts, strict=True)]


def _finite(values: Array) -> tuple[Array, int]:
    """The finite values, flat, and the number of NaNs."""
    values, kind = values.reshape(-1), limits(values.dtype).kind
    if kind <= Kind.INTEGER:
        return values.view(np.uint8) if kind == Kind.BOOL else values, 0
    with np.errstate(all="ignore"):
        values = (
            np.abs(values) if kind == Kind.COMPLEX else values.astype(np.float32) if values.itemsize < 4 else values
        )
    is_finite = np.isfinite(values)
    return (values, 0) if is_finite.all() else (values[is_finite], int(np.isnan(values).sum()))


def _summed(chunks: Sequence[_Chunk], size: int) -> Statistics:
    finite, nan = sum(chunk.finite for chunk in chunks), sum(chunk.nan for chunk in chunks)
    if not finite:
        return Statistics(None, None, None, nan, size - nan, [])
    mean = sum(sorted(chunk.mean * (chunk.finite / finite) for chunk in chunks))
    return Statistics(min(c.low for c in chunks), max(c.high for c in chunks), mean, nan, size - finite - nan, [])
