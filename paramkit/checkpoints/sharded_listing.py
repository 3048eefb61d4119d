"""What a sharded save stores, and which writer stores each piece."""

from collections.abc import Hashable, Iterator, Sequence

import msgspec

from paramkit.checkpoints.checkpoint import Checkpoint, Unreadable
from paramkit.errors import LayoutError
from paramkit.formats.native import checksums, index, manifest
from paramkit.formats.native.grid import NOBODY, Grid, check_count
from paramkit.formats.native.index import Index, Kind, Spread
from paramkit.sources.base import Source
from paramkit.sources.composite import Mapped, Pieces, part
from paramkit.sources.held import Held, Placement
from paramkit.sources.integrity import origins
from paramkit.sources.views import Transposed, View
from paramkit.values.dtypes import DType, name_of
from paramkit.values.layout import Layout
from paramkit.values.names import listed, shown
from paramkit.values.regions import Region, Shape, show

# Up to here, a tensor that is all in one process is stored whole: its pieces would share a checksum block anyway.
_SMALL_BYTES = checksums.BLOCK_BYTES


def placements(source: Source) -> Iterator[Placement]:
    """Those of the live sharded tensors that `source` is made from."""
    if isinstance(source, Held | Unreadable):
        yield from [source.placement] if source.placement else []
    elif isinstance(source, View):
        yield from placements(source.base)
    elif isinstance(source, Pieces):
        for _, piece in source.pieces:
            yield from placements(piece)


def _placed(source: Source) -> tuple[Layout, Placement] | None:
    """A sharded tensor keeps its pieces through a cast or a change of axis order."""
    if isinstance(source, Held):
        return (source.placement.layout, source.placement) if source.placement.layout else None
    if not isinstance(source, Transposed | Mapped) or not (found := _placed(source.base)):
        return None
    if isinstance(source, Mapped):
        return found
    layout, placement = found
    spec = (*layout.spec, *[None] * source.ndim)
    return Layout(layout.mesh, [spec[axis] for axis in source.axes]), placement


class Listing:
    """Every process of a save makes the same one, but for `held`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        sources, notes = checkpoint.sources, checkpoint.notes
        self._contents = manifest.describe(checkpoint.tree, sources, notes, checkpoint.convention)
        self._stored: dict[str, Source] = {}
        first_names: dict[Hashable, str] = {}
        for name, source in sources.items():
            if (first := first_names.setdefault(checkpoint.tie_key(name), name)) is name:
                self._stored[name] = source
            else:
                self._contents.stored_as[name] = first
        self._layouts: list[Layout] = []
        self.held: list[Sequence[int]] = []  # for each of those layouts, the ranks that are in this process
        self._spreads: dict[Hashable, int] = {}
        kinds: dict[tuple[DType, Shape, int | None], int] = {}
        live = {name: found for name, source in self._stored.items() if (found := _placed(source))}
        self.is_resharding = not live  # then this process stands in for every rank of the noted layouts
        known: dict[Hashable, int | None] = {}
        self._kind_of = []
        for name, source in self._stored.items():
            if isinstance(source, Unreadable):
                raise source.error
            layout, placement = live.get(name) or (None if live else notes.layouts.get(name), None)
            key = id(layout), placement, source.dtype, source.shape
            if key not in known:
                known[key] = self._spread(name, source, layout, placement)
            self._kind_of.append(kinds.setdefault((source.dtype, source.shape, known[key]), len(kinds)))
        self._kinds = list(kinds)

    def _spread(self, name: str, source: Source, layout: Layout | None, placement: Placement | None) -> int | None:
        if layout is None:
            return None
        try:
            layout.region(source.shape, 0)
            if layout.partial:
                raise LayoutError(f"a checkpoint holds values, not the pending sum of {layout!r}")
        except LayoutError as error:
            raise LayoutError(f"{shown(name)}: {error}") from None
        if placement and len(placement.ranks) == layout.mesh.size > 1 and source.nbytes <= _SMALL_BYTES:
            return None
        ranks = placement.ranks if placement else range(layout.mesh.size)
        key = layout, len(layout.spec), placement and placement.processes, placement and tuple(ranks)
        if key not in self._spreads:
            self._spreads[key] = len(self._layouts)
            self._layouts.append(layout)
            self.held.append(ranks)
        return self._spreads[key]

    def outline(self) -> list[str]:
        """A line for each name, with all that the processes must have in common."""
        layouts = [f" as {layout!r} (spread {number})" for number, layout in enumerate(self._layouts)]
        kinds = [f": {dtype}{list(shape)}{'' if s is None else layouts[s]}" for dtype, shape, s in self._kinds]
        lines = [ascii(name) + kinds[kind] for name, kind in zip(self._stored, self._kind_of, strict=True)]
        return lines + [f"{name!a}: tied to {first!a}" for name, first in self._contents.stored_as.items()]

    def lone_rank(self) -> int | None:
        """The rank that this process saves as, if it holds pieces with no process group. None if it has them all."""
        ranks = {tuple(held) for held, lay in zip(self.held, self._layouts, strict=True) if len(held) < lay.mesh.size}
        if not ranks:
            return None
        everywhere = {tuple(held) for held in self.held}
        if len(everywhere) > 1 or len(only := everywhere.pop()) != 1:
            found = listed([" and ".join(map(str, held)) or "none" for held in sorted(set(map(tuple, self.held)))])
            raise LayoutError(
                f"with no process group, one save holds the pieces of one rank, but these are of ranks {found}; "
                "save each rank's in turn"
            )
        return only[0]

    def writers(self, held_by_process: Sequence[Sequence[Sequence[int]]]) -> list[tuple[int, ...] | None]:
        """For each layout, the first process that has each rank."""
        found: list[tuple[int, ...] | None] = []
        for spread, layout in enumerate(self._layouts):
            writers = [NOBODY] * layout.mesh.size
            for process, held in reversed(list(enumerate(held_by_process))):
                for rank in held[spread]:
                    writers[rank] = process
            found.append(None if writers == list(range(len(writers))) else tuple(writers))
        return found

    def arranged(
        self, writers: Sequence[tuple[int, ...] | None] | None, own: int | None
    ) -> tuple[Index, list[int], dict[int, dict[str, Source]]]:
        """The manifest but for its files, every writer, and the named pieces of the writer `own`, or of all.

        Without `writers`, each rank is its own.
        """
        writers = writers or [None] * len(self._layouts)
        check_count([self._layouts[spread] for _, _, spread in self._kinds if spread is not None])
        grids = [self._grid(kind, writers) for kind in range(len(self._kinds))]
        everyone = sorted({0}.union(*[grid.bytes_by_writer for grid in grids]))
        mine = [[(show(c.region), c) for c in grid.cells if own is None or c.writer == own] for grid in grids]
        pieces: dict[int, dict[str, Source]] = {writer: {} for writer in everyone if own is None or writer == own}
        for (name, source), kind in zip(self._stored.items(), self._kind_of, strict=True):
            for suffix, cell in mine[kind]:
                if isinstance(source, View) or (type(source) is Held and not source.placement.layout):
                    _check_at_hand(name, source, cell.region)
                pieces[cell.writer][name + suffix] = part(source, cell.region)
        spreads = [Spread(layout.to_json(), w) for layout, w in zip(self._layouts, writers, strict=True)]
        kinds = [Kind(name_of(dtype), shape, spread) for dtype, shape, spread in self._kinds]
        record = Index(index.VERSION, self._contents, spreads, kinds, self._kind_of, everyone[-1] + 1)
        return msgspec.structs.replace(record, key=checksums.digest(index.encode(record))), everyone, pieces

    def _grid(self, kind: int, writers: Sequence[tuple[int, ...] | None]) -> Grid:
        dtype, shape, spread = self._kinds[kind]
        if spread is None:
            return Grid(shape, dtype.itemsize, None, None)
        try:
            return Grid(shape, dtype.itemsize, self._layouts[spread], writers[spread])
        except LayoutError as error:
            raise LayoutError(f"{shown(list(self._stored)[self._kind_of.index(kind)])}: {error}") from None


def _check_at_hand(name: str, source: Source, region: Region) -> None:
    try:
        list(origins(source, region))
    except LayoutError as error:
        raise LayoutError(f"{shown(name)}: {error}") from None
