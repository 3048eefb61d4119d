"""Tensors whose pieces lie in many files. There may be a thousand to a tensor, so they are checked in bulk."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from paramkit.sources import integrity
from paramkit.sources.base import Source
from paramkit.sources.composite import part
from paramkit.values.regions import Region, whole


class Store(Protocol):
    def verify(self, needed: Sequence[tuple[Any, Region]], checksums: bool) -> None:
        """Raise unless the files behind these regions of its Sources exist, are unchanged and are intact."""


class Scattered(Source):
    __slots__ = ("store",)
    store: Store


def reach(source: Source, region: Region | None = None) -> Iterator[tuple[Source, Region]]:
    """Like `integrity.origins`, but a Scattered Source is not taken apart."""
    if 0 in source.shape:
        return
    region = whole(source.shape) if region is None else region
    inputs = () if isinstance(source, Scattered) else list(source.inputs(region))
    if not inputs:
        yield source, region
    for inner, inner_region in inputs:
        yield from reach(inner, inner_region)


def verify(sources: Iterable[Source], *, checksums: bool = True) -> None:
    """Like `integrity.verify`, with one call for each store."""
    needed: dict[Store, list[tuple[Source, Region]]] = {}
    others = []
    for source in sources:
        for origin, region in reach(source):
            if isinstance(origin, Scattered):
                needed.setdefault(origin.store, []).append((origin, region))
            else:
                others.append(part(origin, region))
    for store, regions in needed.items():
        store.verify(regions, checksums)
    integrity.verify(others, checksums=checksums)
