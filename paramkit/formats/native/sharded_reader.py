"""Opening a sharded directory. Only its manifest is read."""

import os
import weakref
from collections.abc import Callable
from functools import partial

import msgspec

from paramkit.errors import FormatError, ParamkitError
from paramkit.formats import detect, open_files
from paramkit.formats.contents import MAX_ENTRIES, MAX_HEADER_BYTES, Contents
from paramkit.formats.native import checksums, directory, index, manifest
from paramkit.formats.native.notes import NotedContents
from paramkit.formats.native.piece_file import OpenFiles
from paramkit.formats.native.pieces import Shelf
from paramkit.sources.file import File
from paramkit.values.names import listed, printable

_MALFORMED = (ValueError, TypeError, LookupError, RecursionError, OverflowError, msgspec.DecodeError, ParamkitError)


class _ManifestFile(File):
    """Stands for the whole directory: closing it closes every file of pieces."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.pool = OpenFiles()
        self.close = weakref.finalize(self, partial(_close, self.close, self.pool))


def _close(close_manifest: Callable[[], object], pool: OpenFiles) -> None:
    close_manifest()
    pool.close()


def read(folder: str, verify: bool) -> Contents:
    """Any directory. One with no manifest may hold weights of another format."""
    path = os.path.join(folder, index.NAME)
    if not os.path.isfile(path):
        return _without_manifest(folder)
    if rival := directory.rival(folder):
        raise FormatError(
            f"{printable(folder)}: it holds several checkpoints ({index.NAME}, {rival}), and one may be stale; give "
            f"the path of {rival}, or move that file away to open the sharded one"
        )
    file = _ManifestFile(path)
    open_files.remember([file])
    try:
        return _contents(file, verify)
    except BaseException:
        file.close()
        raise


def _without_manifest(folder: str) -> Contents:
    try:
        return detect.read(folder)
    except FormatError:
        if not (files := directory.own_files(folder)):
            raise
    latest = max(file.generation for file in files)
    ranks = sorted({file.writer for file in files if file.generation == latest and not file.process})
    raise FormatError(
        f"{printable(folder)}: {index.NAME} is missing, so it was not copied or the save never finished; there are "
        f"pieces from {'rank ' + listed(list(map(str, ranks))) if ranks else 'no rank'}, and every rank has to save"
    )


def _contents(file: _ManifestFile, verify: bool) -> Contents:
    if file.size > 2 * MAX_HEADER_BYTES:
        raise file.damaged(f"malformed: it has {file.size} bytes, which is past the limit")
    text = bytes(file.read(0, file.size))
    if verify and not index.is_intact(text):
        raise file.damaged(f"damaged or edited: the checksum of the manifest is wrong; {checksums.SALVAGE}")
    try:
        if (version := manifest.version_of(text)) <= index.VERSION:
            return _described(file, index.decode(text), verify)
    except _MALFORMED as error:
        raise file.damaged(f"malformed manifest: {printable(repr(error)[:500])}") from None
    raise file.damaged(f"it has format version {version}, and this paramkit reads {index.VERSION}; upgrade it")


def _described(file: _ManifestFile, record: index.Index, verify: bool) -> Contents:
    names, aliases = record.contents.names, record.contents.stored_as
    if len(names) > MAX_ENTRIES:
        raise ValueError(f"it lists {len(names)} entries, and the limit is {MAX_ENTRIES}")
    stored = Shelf(file, record, file.pool, verify).tensors()
    sources = [stored[aliases[name]].labelled(None) if name in aliases else stored[name] for name in names]
    tree, notes = manifest.restore(record.contents, sources)
    return NotedContents("sharded", tree, [file], record.contents.convention, notes=notes)
