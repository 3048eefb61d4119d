"""Finding the reader for a file or folder, by its content."""

import os
from collections.abc import Callable

from paramkit.errors import FormatError
from paramkit.formats import open_files, safetensors
from paramkit.formats.contents import MAX_HEADER_BYTES, Contents
from paramkit.sources.file import File
from paramkit.values.collector import collector_paused
from paramkit.values.names import printable

_HEAD_BYTES = 512
_SHORTEST_HEAD = 16


def read(path: str | os.PathLike[str]) -> Contents:
    if not os.path.isfile(path):
        if os.path.isdir(path):
            from paramkit.formats import folders

            return read(folders.weights_in(path))
        if os.path.exists(path):  # opening a pipe would wait for ever
            raise FormatError(f"{printable(os.fspath(path))}: not a regular file; save its bytes to one first")
    file = File(path)
    try:
        with collector_paused():
            contents = reader_for(file)(file)
    except BaseException:
        file.close()
        raise
    open_files.remember(contents.files)
    return contents


def reader_for(file: File) -> Callable[[File], Contents]:
    if not file.size:
        raise file.damaged("the file is empty, or was truncated to nothing; copy or download it again")
    head = bytes(file.read(0, min(file.size, _HEAD_BYTES)))
    # Safetensors starts with a length, which can look like any magic number, so it is tried first.
    has_header = safetensors.recognises(head)
    if has_header and int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES:
        return safetensors.read
    from paramkit.formats import signatures

    if reader := signatures.reader_for(file, head):
        return reader
    if has_header:
        return safetensors.read
    if file.size < _SHORTEST_HEAD:
        raise file.damaged(f"truncated, or not a checkpoint: it has only {file.size} bytes")
    if not any(head):
        raise file.damaged("it starts with zeros only, as an unfinished download does; download it again")
    raise file.damaged(
        f"not a checkpoint that paramkit reads, or an encrypted or damaged one: it starts with {head[:8]!r}"
    )
