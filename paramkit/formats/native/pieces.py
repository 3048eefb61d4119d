"""Finding and reading the pieces of a sharded directory."""

from __future__ import annotations

import bisect
import itertools
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from paramkit.errors import FormatError, LayoutError, NotFoundError
from paramkit.formats.contents import shape_problem
from paramkit.formats.native.grid import Cell, Grid, Overlap, check_count
from paramkit.formats.native.index import Index, Stamp
from paramkit.formats.native.piece_file import OpenFiles, PieceFile
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.integrity import Scattered
from paramkit.sources.memory import part_of
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import Array, DType, dtype_named
from paramkit.values.layout import Layout
from paramkit.values.names import listed, printable, shown
from paramkit.values.regions import Region, Shape, dense_strides, show

_AHEAD_BYTES, _ALL_AHEAD_BYTES = 1 << 18, 4 << 20  # read beyond a small piece: in one file, and in all
_FEWEST_AHEAD = 4  # a piece is small if this many fit
_MAX_REMEMBERED = 10_000  # overlaps


def piece_name(name: str, cell: Cell) -> str:
    return name + show(cell.region)


class _Stream(NamedTuple):
    """One writer's pieces: the data of its files, end to end."""

    files: list[PieceFile]
    starts: list[int]  # of each file
    offsets: Array  # of each stored tensor's first piece


class Shelf:
    """The files of one save. Raises ValueError or the like if `record` is malformed."""

    def __init__(self, manifest: File, record: Index, pool: OpenFiles, checked: bool) -> None:
        self._manifest = manifest  # which closes the pool when it is gone
        self._folder, self._record, self._pool, self._checked = os.path.dirname(manifest.path), record, pool, checked
        self.names = [name for name in record.contents.names if name not in record.contents.stored_as]
        self._layouts = [Layout.from_json(spread.layout) for spread in record.spreads]
        self._dtypes = [dtype_named(kind.dtype) for kind in record.kinds]
        self._check()
        self._counts = Counter(record.kind_of)
        self._kind_of = np.array(record.kind_of, np.int64)
        itemsizes = np.array([dtype.itemsize for dtype in self._dtypes], np.int64)
        self._order = np.argsort(-itemsizes[self._kind_of], kind="stable")  # as the writer arranges a file
        self._stamps: dict[int, list[Stamp]] = {}
        for stamp in record.files:
            self._stamps.setdefault(stamp.writer, []).append(stamp)
        self.ahead = min(_AHEAD_BYTES, _ALL_AHEAD_BYTES // (len(record.files) or 1))
        self._grids: dict[int, Grid] = {}
        self._offsets: dict[Shape, Array] = {}
        self._streams: dict[int, _Stream] = {}
        self._overlaps: dict[Hashable, list[Overlap]] = {}
        self._remembered = 0

    def _check(self) -> None:
        record = self._record
        for spread, layout in zip(record.spreads, self._layouts, strict=True):
            if layout.partial or (spread.writers is not None and len(spread.writers) != layout.mesh.size):
                raise ValueError(f"{layout!r} does not fit its writers")
        for kind in record.kinds:
            if problem := shape_problem(kind.shape):
                raise ValueError(f"a tensor {problem}")
            if kind.spread is not None:
                self._layouts[kind.spread].region(kind.shape, 0)
        check_count([self._layouts[kind.spread] for kind in record.kinds if kind.spread is not None])
        if len(set(self.names)) != len(self.names) or len(self.names) != len(record.kind_of):
            raise ValueError("its names repeat, or are not one per tensor")

    def tensors(self) -> dict[str, Source]:
        kinds, dtypes = self._record.kinds, self._dtypes
        return {
            name: StoredTensor(self, position, kind, kinds[kind].shape, dtypes[kind])
            for position, (name, kind) in enumerate(zip(self.names, self._record.kind_of, strict=True))
        }

    def _damaged(self, problem: str) -> FormatError:
        return FormatError(f"{printable(self._folder)}: {problem}")

    def _grid(self, number: int) -> Grid:
        if number not in self._grids:
            kind = self._record.kinds[number]
            layout = None if kind.spread is None else self._layouts[kind.spread]
            writers = None if kind.spread is None else self._record.spreads[kind.spread].writers
            try:
                self._grids[number] = Grid(kind.shape, self._dtypes[number].itemsize, layout, writers)
            except LayoutError as error:
                raise self._damaged(f"{shown(self.names[self._record.kind_of.index(number)])}: {error}") from None
        return self._grids[number]

    def overlaps(self, kind: int, region: Region) -> list[Overlap]:
        """A model repeats a few shapes, so most answers are known already."""
        key = kind, *[(axis.start, axis.stop) for axis in region]
        if (found := self._overlaps.get(key)) is None:
            if self._remembered > _MAX_REMEMBERED:
                self._overlaps, self._remembered = {}, 0
            found = self._overlaps[key] = self._grid(kind).overlaps(region)
            self._remembered += len(found)
        return found

    def _stream(self, position: int, cell: Cell) -> _Stream:
        writer, record = cell.writer, self._record
        stamps = self._stamps.get(writer, [])
        sizes = [
            self._grid(k).bytes_by_writer.get(writer, 0) if k in self._counts else 0 for k in range(len(record.kinds))
        ]
        *starts, total = itertools.accumulate([stamp.data_bytes for stamp in stamps], initial=0)
        if total != (expected := sum([sizes[kind] * count for kind, count in self._counts.items()])) or total >> 62:
            raise self._damaged(
                f"no file covers region {show(cell.region)} of {shown(self.names[position])}: the manifest lists "
                f"{total} bytes from rank {writer}, whose pieces have {expected}"
            )
        if (offsets := self._offsets.get(tuple(sizes))) is None:  # most writers have pieces of the same sizes
            ordered = np.array(sizes, np.int64)[self._kind_of[self._order]]
            offsets = np.empty_like(ordered)
            offsets[self._order] = np.cumsum(ordered) - ordered
            self._offsets[tuple(sizes)] = offsets
        files = [
            PieceFile(
                os.path.join(self._folder, record.generation.file_name(writer, record.writers, part)),
                stamp,
                self._pool,
                partial(self._spans, writer, part),
                self._checked,
            )
            for part, stamp in enumerate(stamps)
        ]
        return self._streams.setdefault(writer, _Stream(files, starts, offsets))

    def locate(self, position: int, cell: Cell) -> tuple[PieceFile, int]:
        files, starts, offsets = self._streams.get(cell.writer) or self._stream(position, cell)
        offset = offsets.item(position) + cell.skip
        part = bisect.bisect_right(starts, offset) - 1
        file = files[part]
        offset += file.start - starts[part]
        if offset + cell.nbytes > file.size:
            raise self._damaged(f"malformed manifest: a piece of {shown(self.names[position])} straddles two files")
        return file, offset

    def _spans(self, writer: int, part: int) -> dict[str, tuple[int, int]]:
        wanted = self._streams[writer].files[part]
        cells = {kind: [cell for cell in self._grid(kind).cells if cell.writer == writer] for kind in self._counts}
        return {
            piece_name(name, cell): (place[1], cell.nbytes)
            for position, (name, kind) in enumerate(zip(self.names, self._record.kind_of, strict=True))
            for cell in cells[kind]
            if (place := self.locate(position, cell))[0] is wanted
        }

    def verify(self, needed: Sequence[tuple[StoredTensor, Region]], checksums: bool) -> None:
        """The work grows with the kinds of tensor times the files; only checksums take a step for each piece."""
        alike: dict[Hashable, tuple[StoredTensor, Region, list[int]]] = {}
        for tensor, region in needed:
            key = tensor.kind, *[(axis.start, axis.stop) for axis in region]
            (alike.get(key) or alike.setdefault(key, (tensor, region, [])))[2].append(tensor.position)
        reads: dict[PieceFile, list[tuple[StoredTensor, Overlap, list[int]]]] = {}
        for tensor, region, positions in alike.values():
            for overlap in self.overlaps(tensor.kind, region):
                cell = overlap.cell
                files = (self._streams.get(cell.writer) or self._stream(tensor.position, cell)).files
                for group in [positions] if len(files) == 1 else [[position] for position in positions]:
                    reads.setdefault(self.locate(group[0], cell)[0], []).append((tensor, overlap, group))
        if missing := [file for file in reads if file.path not in self._pool.files and not os.path.isfile(file.path)]:
            tensor, overlap, _ = reads[missing[0]][0]
            raise NotFoundError(
                f"{printable(self._folder)} lacks {listed([os.path.basename(file.path) for file in missing])}, so "
                f"nothing covers region {show(overlap.cell.region)} of {shown(self.names[tensor.position])}; copy "
                "the whole directory or, if it has been saved to since it was opened, open it again"
            )
        for file, wanted in reads.items():
            file.check_unchanged()
            if checksums and file.checksums:
                file.checksums.verify(file, [span for read in wanted for span in self._byte_ranges(*read)])

    def _byte_ranges(self, tensor: StoredTensor, overlap: Overlap, positions: list[int]) -> Iterable[tuple[int, int]]:
        cell, inside, _ = overlap
        strides = dense_strides(cell.shape, tensor.dtype.itemsize)
        first = sum([axis.start * stride for axis, stride in zip(inside, strides, strict=True)])
        last = sum([(axis.stop - 1) * stride for axis, stride in zip(inside, strides, strict=True)])
        offsets = self._streams[cell.writer].offsets[positions]
        offsets += self.locate(positions[0], cell)[1] - offsets[0]
        return zip((offsets + first).tolist(), (offsets + (last + tensor.dtype.itemsize)).tolist(), strict=True)


class StoredTensor(Scattered):
    __slots__ = ("position", "kind")
    store: Shelf

    def __init__(self, shelf: Shelf, position: int, kind: int, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.convention, self.role = shape, dtype, None, None
        self.store, self.position, self.kind = shelf, position, kind

    def read(self, region: Region, out: Array) -> None:
        shelf, dtype = self.store, self.dtype
        for cell, inside, place in shelf.overlaps(self.kind, region):
            file, offset = shelf.locate(self.position, cell)
            if cell.nbytes * _FEWEST_AHEAD <= shelf.ahead:
                data, at = file.read_ahead(offset, cell.nbytes, shelf.ahead, dtype.itemsize)
                out[place] = np.ndarray(cell.shape, dtype, data, at)[inside]
            else:
                FileSource(file, offset, cell.shape, dtype).read(inside, part_of(out, place))

    def identity(self) -> Hashable:
        return self.store, self.position
