"""Questions about values, answered chunk by chunk in bounded memory."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from paramkit.sources.base import Source
from paramkit.sources.engine import Sink, copy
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

    sinks = [Sink(partial(scan, i, dtype)) for i, (_, dtype) in enumerate(casts)]
    copy([(source, sink) for (source, _), sink in zip(casts, sinks, strict=True)])
    return found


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
