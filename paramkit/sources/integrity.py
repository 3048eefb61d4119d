"""What a Source draws on, and whether that is still intact."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import xxhash

from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.engine import stream
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.regions import Region, whole


class Store(Protocol):
    def verify(self, needed: Sequence[tuple[Any, Region]], checksums: bool) -> None:
        """Raise unless the files behind these regions of its Sources exist, are unchanged and are intact."""


class Scattered(Source):
    """A tensor whose pieces lie in many files. There may be a thousand, so its store checks them in bulk."""

    __slots__ = ("store",)
    store: Store


def origins(source: Source, region: Region | None = None) -> Iterator[tuple[Source, Region]]:
    """The regions of files, arrays and generators behind `source`. Raises if some part is not at hand."""
    if 0 in source.shape:
        return
    if region is None and (origin := source.origin()):
        yield origin, whole(origin.shape)
        return
    region = whole(source.shape) if region is None else region
    inputs = list(source.inputs(region))
    if not inputs:
        yield source, region
    for inner, inner_region in inputs:
        yield from origins(inner, inner_region)


def verify(sources: Iterable[Source], *, checksums: bool = True) -> None:
    """Raise unless the files behind `sources` are unchanged and the parts to be read match their checksums."""
    ranges: dict[File, list[tuple[int, int]]] = {}
    scattered: dict[Store, list[tuple[Source, Region]]] = {}
    for source in sources:
        source = source.origin() or source
        if type(source) is ArraySource:
            continue
        if type(source) is FileSource and source.strides is None:  # nearly every entry of a plain load
            needed = ranges.setdefault(source.file, [])
            if source.file.checksums:
                needed.append((source.offset, source.offset + source.nbytes))
            continue
        for origin, region in origins(source):
            if isinstance(origin, FileSource):
                ranges.setdefault(origin.file, []).append(origin.byte_range(region))
            elif isinstance(origin, Scattered):
                scattered.setdefault(origin.store, []).append((origin, region))
    for store, regions in scattered.items():
        store.verify(regions, checksums)
    for file, needed in ranges.items():
        file.check_unchanged()
        if checksums and file.checksums:
            file.checksums.verify(file, needed)


def fingerprint(sources: Iterable[Source]) -> int:
    """A hash of the live memory that `sources` read. Files have their stamps."""
    digest = xxhash.xxh3_64()
    for source in sources:
        for origin, region in origins(source):
            if not isinstance(origin, FileSource) and origin.extent():
                for slab in stream(origin[region]):
                    digest.update(slab.data)
    return digest.intdigest()
