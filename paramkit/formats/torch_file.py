"""Reading what `torch.save` writes: a zip, and before that a row of pickles, and before that a tar."""

import struct
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from paramkit.errors import FormatError, StorageError
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.binary.tensors import Refusal
from paramkit.formats.binary.zips import Archive
from paramkit.formats.contents import MAX_ENTRIES, Contents, Placeholder
from paramkit.formats.pickles.arrays import bytes_in
from paramkit.formats.pickles.builder import Builder, Maker
from paramkit.formats.pickles.graph import MISSHAPEN, PERSISTENT, Call, Graph
from paramkit.formats.torch_tensors import WRAPPERS, Tensors, parse_storage_id, storage_dtype
from paramkit.sources.file import File
from paramkit.values.dtypes import DType
from paramkit.values.names import printable
from paramkit.values.regions import MAX_AXES

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
EMBEDDED_STORAGE = "torch.storage._load_from_bytes"
_TAR_BLOCK = 512


@contextmanager
def parsing(file: File, what: str) -> Iterator[None]:
    """Report records that do not have the shape their writer gives them."""
    try:
        yield
    except (FormatError, StorageError):
        raise
    except Refusal as refusal:
        raise file.damaged(f"{what} {refusal}") from None
    except MISSHAPEN as error:
        raise file.damaged(f"{what} is malformed: {printable(str(error)[:200])}") from None


def _contents(file: File, tree: Any) -> Contents:
    if isinstance(tree, Placeholder):
        raise file.damaged(f"it holds a pickled {printable(tree.kind)} and no tensors; open the weights file")
    return Contents("torch", tree, [file], "torch")


def read_zip(archive: Archive, folder: str) -> Contents:
    file = archive.span.file
    contents = _contents(file, zipped_tree(archive, folder, Builder(file, "torch")))
    contents.deep_check = archive.check_crcs if archive.has_crcs() else None
    return contents


def zipped_tree(archive: Archive, folder: str, builder: Builder, path: tuple[Hashable, ...] = ()) -> Any:
    """`folder` is the prefix of the archive's `data.pkl`."""
    prefix = folder + "data/"

    def locate(storage: Call, builder: Builder) -> tuple[Span, DType]:
        class_name, key, _ = parse_storage_id(storage.args[0])
        return archive.open(prefix + key), storage_dtype(class_name)

    order = archive.open(folder + "byteorder") if folder + "byteorder" in archive.members else None
    big_endian = order is not None and order.read(0, min(order.size, 8)) == b"big"
    graph = Graph(Cursor(archive.open(folder + "data.pkl")))
    return builder.tree(graph.root, Tensors(locate, big_endian).makers(), path)


def read_legacy(file: File) -> Contents:
    with parsing(file, "the list of storages"):
        root, storages = _legacy(Span.of(file))
    return _contents(file, Builder(file, "torch").tree(root, Tensors(storages.locate).makers()))


class _Storages(dict[str, Span]):
    def locate(self, storage: Call, builder: Builder) -> tuple[Span, DType]:
        class_name, key, part = parse_storage_id(storage.args[0])
        if key not in self:
            raise Refusal("is malformed: the file lacks its storage")
        dtype = storage_dtype(class_name)
        return (self[key] if part is None else _part(self[key], dtype, *part[1:])), dtype


def _part(storage: Span, dtype: DType, offset: int, count: int) -> Span:
    if type(offset) is not int or type(count) is not int:
        raise Refusal("is malformed: the bounds of a storage are not integers")
    return storage.part(offset * dtype.itemsize, count * dtype.itemsize, "a view of a storage")


def _counted(cursor: Cursor, dtype: DType) -> Span:
    size = cursor.integer(8) * dtype.itemsize
    return cursor.span.part(cursor.skip(size, "a tensor's data"), size, "a tensor's data")


def _legacy(span: Span) -> tuple[Any, _Storages]:
    cursor = Cursor(span)
    magic, _version, _system, graph, keys = (Graph(cursor) for _ in range(5))
    if magic.root != LEGACY_MAGIC:
        raise Refusal("is malformed: it lacks torch's magic number")
    classes = {key: class_name for class_name, key, _ in map(parse_storage_id, graph.persistent_ids)}
    storages = _Storages()
    for key in keys.root:
        if type(key) is not str or key not in classes:
            raise Refusal("is malformed: it names a storage that nothing uses")
        storages[key] = _counted(cursor, storage_dtype(classes[key]))
    return graph.root, storages


def embedded_makers() -> dict[str, Maker]:
    """For tensors written by `pickle.dump`, which embeds a whole legacy file for each storage."""
    located: dict[Any, tuple[Span, DType]] = {}

    def locate(storage: Call, builder: Builder) -> tuple[Span, DType]:
        if type(data := storage.args[0]) is not Call:
            raise Refusal("is malformed: its storage has no data")
        if data not in located:
            root, storages = _legacy(bytes_in(data, builder))
            located[data] = storages.locate(root, builder)
        return located[data]

    return Tensors(locate).makers(EMBEDDED_STORAGE)


def read_tar(file: File) -> Contents:
    """The format of torch 0.1, in which torchvision's first pretrained models are still served."""
    with parsing(file, "the tar archive"):
        members = dict(_tar_members(Span.of(file)))
        if not {b"storages", b"tensors", b"pickle"} <= members.keys():
            raise file.damaged("a tar archive, not a checkpoint; unpack it and open what is inside")
        stored = _tar_tensors(Cursor(members[b"storages"]), Cursor(members[b"tensors"]))
    makers: dict[str, Maker] = {PERSISTENT: lambda call, _: stored[int(call.args[0])], **WRAPPERS}
    return _contents(file, Builder(file, "torch").tree(Graph(Cursor(members[b"pickle"])).root, makers))


def _tar_members(span: Span) -> Iterator[tuple[bytes, Span]]:
    cursor = Cursor(span)
    for _ in range(MAX_ENTRIES):
        if not any(header := cursor.take(_TAR_BLOCK, "the tar archive")):
            return
        size = int(header[124:136].strip(b"\0 "), 8)
        yield header[:100].rstrip(b"\0"), span.part(cursor.position, size, "a member of the tar archive")
        cursor.skip(size + -size % _TAR_BLOCK, "the tar archive")


def _tar_tensors(storages: Cursor, tensors: Cursor) -> dict[int, Any]:
    located: dict[int, tuple[Span, DType]] = {}
    for _ in range(Graph(storages).root):
        key, _, kind = Graph(storages).root
        dtype = storage_dtype(kind.name)
        located[int(key)] = _counted(storages, dtype), dtype
    for key, whole, offset, count in Graph(storages).root:
        storage, dtype = located[int(whole)]
        located[int(key)] = _part(storage, dtype, offset, count), dtype
    view = Tensors(_Storages().locate).view
    stored = {key: view(span, dtype, 0, (span.size // dtype.itemsize,), (1,)) for key, (span, dtype) in located.items()}
    for _ in range(Graph(tensors).root):
        key, storage_key, _ = Graph(tensors).root
        ndim = min(tensors.integer(8) & 0xFFFFFFFF, MAX_AXES + 1)
        *sizes, offset = tensors.unpack(struct.Struct(f"<{2 * ndim + 1}q"))
        shape, steps = (tuple(sizes[:ndim]), tuple(sizes[ndim:])) if ndim else ((0,), (1,))
        stored[int(key)] = view(*located[int(storage_key)], offset, shape, steps)
    return stored
