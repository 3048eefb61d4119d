"""A sharded tensor as one process sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces
from paramkit.values.dtypes import DType
from paramkit.values.layout import Layout
from paramkit.values.regions import Region, Shape

Gather: TypeAlias = Callable[[bytes], list[bytes]]  # every process gives a message, and gets all of them in order


class Job(NamedTuple):
    """The processes that a framework has joined together. They exchange short messages, and never values."""

    process: int
    gather: Gather
    # Called by every process at once, it gives a channel that one thread may use while training goes on.
    side_channel: Callable[[], Gather]


@dataclass(frozen=True, eq=False, slots=True)
class Placement:
    """Where a sharded tensor lies. Backends cache these, since a model repeats a few many times."""

    layout: Layout | None  # None for a sharding that no Layout describes
    ranks: Sequence[int]  # those of the layout's mesh that are in this process
    regions: Sequence[Region]  # the distinct ones that this process holds
    complete: bool  # every process holds every piece
    processes: tuple[int, ...] = ()  # of each rank, where a framework knows them
    job: Job | None = None  # if other processes take part

    @classmethod
    def of_rank(
        cls, layout: Layout, shape: Shape, rank: int | None, processes: tuple[int, ...] = (), job: Job | None = None
    ) -> "Placement":
        """For a process that is one rank of the mesh or, with None, outside it."""
        ranks = () if rank is None else (rank,)
        is_whole = piece_count(layout) == 1
        return cls(layout, ranks, [layout.region(shape, r) for r in ranks], is_whole and bool(ranks), processes, job)


def splitting_axes(layout: Layout) -> list[tuple[str, ...]]:
    """For each entry of the spec, the mesh axes that it names, outermost first."""
    return [(entry,) if isinstance(entry, str) else entry or () for entry in layout.spec]


def piece_count(layout: Layout) -> int:
    mesh = layout.mesh
    return math.prod([mesh.shape[mesh.names.index(name)] for group in splitting_axes(layout) for name in group])


class Held(Pieces):
    """The pieces of a live tensor that are in this process, one for each of the placement's regions."""

    __slots__ = ("placement",)

    def __init__(self, shape: Shape, dtype: DType, placement: Placement, values: Sequence[Source]) -> None:
        super().__init__(shape, dtype, list(zip(placement.regions, values, strict=True)))
        self.placement = placement
