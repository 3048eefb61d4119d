"""Folders of `torch.distributed.checkpoint`: a pickled `.metadata`, and one torch zip for each piece."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from paramkit.formats.binary.spans import Span
from paramkit.formats.binary.tensors import Refusal, checked_shape
from paramkit.formats.binary.zips import Archive
from paramkit.formats.contents import Contents
from paramkit.formats.pickles.builder import Builder
from paramkit.formats.pickles.graph import Call
from paramkit.formats.shard_index import member_path
from paramkit.formats.torch_file import parsing, zipped_tree
from paramkit.formats.torch_tensors import dtype_of
from paramkit.sources.array import zeros
from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces
from paramkit.sources.file import File
from paramkit.values.names import KeyPath, shown
from paramkit.values.regions import Region, Shape, whole

_MAX_FIELDS = 32
_MAX_CUT_AXES = 8


def read(file: File, metadata: Call) -> Contents:
    """`metadata` is the root of the pickle in `file`."""
    with ExitStack() as on_failure:
        with parsing(file, "the metadata"):
            fields = _fields(metadata)
            folder = _Folder(file, fields["storage_data"], on_failure)
            paths = dict(_pairs(fields.get("planner_data")))
            entries = _pairs(fields["state_dict_metadata"])
        tree: dict[Any, Any] = _Branch()
        for name, entry in entries:
            with parsing(file, shown(name)):
                path = paths.get(name, (name,))
                folder.builder.budget.spend(1, len(path))
                if not all(type(key) in (str, int) for key in path):
                    raise Refusal("is malformed: its place is not a row of keys")
                _insert(tree, path, folder.entry(name, entry, path))
        with parsing(file, "the metadata"):
            tree = _with_lists(tree, folder.builder)
        on_failure.pop_all()
    files = [file, *folder.files.values()]
    return Contents(
        "torch.distributed", tree, files, "torch", deep_check=folder.check_crcs if folder.has_crcs else None
    )


def _pairs(node: Any) -> list[tuple[str, Any]]:
    pairs = list(node.pairs) if node is not None else []
    if not all(type(key) is str for key, _ in pairs):
        raise Refusal("is malformed: a name is not text")
    return pairs


def _fields(record: Call) -> dict[str, Any]:
    if len(record.state.pairs) > _MAX_FIELDS:
        raise Refusal("is malformed: a record has too many fields")
    return dict(_pairs(record.state))


def _size(node: Call) -> Shape:
    return checked_shape(node.args[0])


class _Folder:
    def __init__(self, metadata: File, storage: Call, on_failure: ExitStack) -> None:
        self.builder = Builder(metadata, "torch")
        self.files: dict[str, File] = {}
        self.has_crcs = False
        self._metadata, self._on_failure = metadata, on_failure
        self._spans: list[Span] = []
        self._used: Counter[str] = Counter()
        self._places: dict[tuple[str, Shape | None], Call] = {}
        for index, place in storage.pairs:
            name, offset = _fields(index)["fqn"], _fields(index).get("offset")
            if type(name) is not str:
                raise Refusal("is malformed: a name is not text")
            self._places[name, None if offset is None else _size(offset)] = place

    def entry(self, name: str, entry: Call, path: KeyPath) -> Any:
        if entry.name.endswith(".BytesStorageMetadata"):
            return self._stored(name, None, path)
        fields = _fields(entry)
        shape, properties = _size(fields["size"]), fields["properties"]
        state = properties.state
        dtype = dtype_of(state[0] if type(state) is tuple else _fields(properties)["dtype"])
        self.builder.budget.spend(len(fields["chunks"]))
        pieces: list[tuple[Region, Source]] = []
        for chunk in map(_fields, fields["chunks"]):
            corner, sizes = _size(chunk["offsets"]), _size(chunk["sizes"])
            if 0 not in sizes:
                piece = self._stored(name, corner, path)
                if not isinstance(piece, Source) or (piece.shape, piece.dtype) != (sizes, dtype):
                    raise Refusal(f"is malformed: its piece at {corner} is not {dtype}{list(sizes)}")
                bounds = zip(corner, sizes, shape, strict=True)
                pieces.append((tuple([slice(start, start + size) for start, size, _ in bounds]), piece))
        if not pieces and 0 in shape:
            return zeros(shape, dtype).labelled("torch")
        _check_tiling(shape, [region for region, _ in pieces])
        return pieces[0][1] if len(pieces) == 1 else Pieces(shape, dtype, pieces).labelled("torch")

    def _stored(self, name: str, corner: Shape | None, path: KeyPath) -> Any:
        if (name, corner) not in self._places:
            raise Refusal("is incomplete: no file is listed for a piece of it")
        place = _fields(self._places[name, corner])
        if place.get("transform_descriptors"):
            raise Refusal("was saved through an extension, such as compression; save it without")
        file_name, offset, length = place["relative_path"], place["offset"], place["length"]
        if (type(file_name), type(offset), type(length)) != (str, int, int):
            raise Refusal("is malformed: its place is not a file name and two integers")
        if file_name not in self.files:
            self.files[file_name] = File(member_path(self._metadata, file_name))
            self._on_failure.callback(self.files[file_name].close)
        span = Span.of(self.files[file_name]).part(offset, length, shown(name))
        self._used[file_name] += length
        if self._used[file_name] > span.file.size:
            raise Refusal("is malformed: its bytes overlap those of other entries")
        if span.read(0, min(length, 4)) != b"PK\3\4":
            raise Refusal("is damaged, or was not saved in the default serialisation format")
        self._spans.append(span)
        archive = Archive(span)
        self.has_crcs = self.has_crcs or archive.has_crcs()
        return zipped_tree(archive, next(iter(archive.members), "").partition("/")[0] + "/", self.builder, path)

    def check_crcs(self) -> None:
        for span in self._spans:
            Archive(span).check_crcs()


def _check_tiling(shape: Shape, regions: Sequence[Region]) -> None:
    """Boxes tile a whole exactly when their corners, with alternating signs, sum to the whole's."""
    everything = whole(shape)
    cut = [axis for axis, full in enumerate(everything) if any(region[axis] != full for region in regions)]
    if len(cut) > _MAX_CUT_AXES:
        raise Refusal(f"is cut along {len(cut)} axes, and the limit is {_MAX_CUT_AXES}")
    corners: Counter[Shape] = Counter()
    for weight, region in [(-1, everything), *((1, region) for region in regions)]:
        for ends in itertools.product(*([(region[a].start, 1), (region[a].stop, -1)] for a in cut)):
            corners[tuple([end for end, _ in ends])] += weight * math.prod([sign for _, sign in ends])
    if any(corners.values()):
        raise Refusal(f"is incomplete: its pieces overlap, or do not cover its shape {shape}")


class _Branch(dict[Any, Any]):
    """A container that the saver took apart, as opposed to a dict that it stored whole."""


def _insert(tree: dict[Any, Any], path: KeyPath, value: Any) -> None:
    for key in path[:-1]:
        tree = tree.setdefault(key, _Branch())
        if type(tree) is not _Branch:
            raise Refusal("is malformed: it lies inside another entry")
    if path[-1] in tree:
        raise Refusal("is malformed: another entry has the same place")
    tree[path[-1]] = value


def _with_lists(node: Any, builder: Builder) -> Any:
    """The saver turns dict keys into strings, so integer keys are the indices of a list."""
    if type(node) is not _Branch:
        return node
    if node and all(type(key) is int and key >= 0 for key in node):
        builder.budget.spend(max(node) + 2 - len(node))
        return [_with_lists(node.get(index), builder) for index in range(max(node) + 1)]
    builder.budget.spend(1)
    return {key: _with_lists(child, builder) for key, child in node.items()}
