"""What a Source draws on, and whether that is still intact."""

from collections.abc import Iterable, Iterator

import xxhash

from paramkit.sources.base import Source
from paramkit.sources.engine import stream
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.regions import Region, whole


def origins(source: Source, region: Region | None = None) -> Iterator[tuple[Source, Region]]:
    """The regions of files, arrays and generators behind `source`. Raises if some part is not at hand."""
    if 0 in source.shape:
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
    for source in sources:
        if type(source) is FileSource and source.strides is None:  # nearly every entry of a plain load
            needed = ranges.setdefault(source.file, [])
            if source.file.checksums:
                needed.append((source.offset, source.offset + source.nbytes))
            continue
        for origin, region in origins(source):
            if isinstance(origin, FileSource):
                ranges.setdefault(origin.file, []).append(origin.byte_range(region))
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
