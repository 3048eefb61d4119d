"""Questions about values, answered chunk by chunk in bounded memory."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from paramkit.sources.base import Source
from paramkit.sources.engine import CHUNK_BYTES, SMALL_BYTES, Sink, batches, copy
from paramkit.sources.memory import as_bytes
from paramkit.values.casting import first_overflow
from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region


def overflows(casts: Sequence[tuple[Source, DType]]) -> dict[int, Any]:
    """For the index of each cast that would overflow, one value that does."""
    found: dict[int, Any] = {}

    def scan(index: int, dtype: DType, _: Region, values: Array) -> None:
        if (value := first_overflow(values, dtype)) is not None:
            found.setdefault(index, value)

    suspects: list[int] = []
    small: dict[tuple[DType, DType], list[int]] = defaultdict(list)
    for index, (source, dtype) in enumerate(casts):
        (small[source.dtype, dtype] if source.nbytes <= SMALL_BYTES else suspects).append(index)
    for (_, dtype), indices in small.items():
        sources = [casts[index][0] for index in indices]
        for run in batches([source.nbytes for source in sources], CHUNK_BYTES):
            if first_overflow(_end_to_end(sources[run]), dtype) is not None:
                suspects += indices[run]
    copy([(casts[i][0], Sink(partial(scan, i, casts[i][1]), peeks=True)) for i in suspects])
    return found


def _end_to_end(sources: Sequence[Source]) -> Array:
    """Small Sources of one dtype in one flat array."""
    sizes = [source.nbytes for source in sources]
    data = np.empty(sum(sizes), np.uint8)
    offsets = itertools.accumulate(sizes, initial=0)
    copy([(s, np.ndarray(s.shape, s.dtype, data, offset)) for s, offset in zip(sources, offsets, strict=False)])
    return data.view(sources[0].dtype)


def same_values(a: Source, b: Source) -> bool:
    """Whether two Sources of one shape and dtype hold the same bits."""
    if a.identity() == b.identity():
        return True
    differing: list[Region] = []

    def compare(region: Region, values: Array) -> None:
        others = np.empty_like(values)
        b.read(region, others)
        if not np.array_equal(as_bytes(values), as_bytes(others)):
            differing.append(region)

    copy([(a, Sink(compare))])
    return not differing
