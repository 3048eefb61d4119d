"""Writing a file: a safetensors header, and the tensors' bytes in checksummed blocks."""

import errno
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np

from paramkit.errors import FormatError
from paramkit.formats import safetensors, writeback
from paramkit.formats.contents import MAX_ENTRIES, MAX_HEADER_BYTES
from paramkit.formats.native import checksums
from paramkit.formats.native.manifest import KEY, Manifest
from paramkit.sources import threads
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.engine import Meter
from paramkit.sources.memory import as_bytes
from paramkit.values.dtypes import name_of
from paramkit.values.regions import flat_regions, shape_of

_CODES = {name: code for code, name in safetensors.DTYPE_NAMES.items()}
_FORMATS = {convention: label for label, convention in safetensors.CONVENTIONS.items()}
_RUN_BYTES = 4 * checksums.BLOCK_BYTES
_ALIGNMENT = 64

# Elements `start:stop` of a Source in row-major order, or all of it.
_Segment = tuple[Source, int, int] | Source


def write(manifest: Manifest, stored: Mapping[str, Source], stream: BinaryIO, meter: Meter | None = None) -> None:
    """`stored` holds each distinct tensor once, under the name that other tools will see."""
    # Widest first, so that every tensor is aligned with no gaps, which safetensors forbids.
    ordered = sorted(stored.items(), key=lambda item: -item[1].dtype.itemsize)
    table, dtypes, size = _table(ordered)
    manifest = msgspec.structs.replace(manifest, dtypes=dtypes)
    blank = "0" * (checksums.DIGITS * -(-size // checksums.BLOCK_BYTES))
    header = _header(manifest, table, blank)
    output = _Output(stream, 8 + len(header) + size)
    digests: dict[int, str] = {}

    def write_run(task: tuple[int, list[_Segment]]) -> None:
        index, segments = task
        buffers = [_buffer(segment) for segment in segments]
        data = as_bytes(buffers[0]).data if len(buffers) == 1 else memoryview(b"".join(buffers))
        blocks = range(0, len(data), checksums.BLOCK_BYTES)
        digests[index] = "".join([checksums.digest(data[at : at + checksums.BLOCK_BYTES]) for at in blocks])
        output.write(8 + len(header) + index * _RUN_BYTES, data)
        if meter:
            meter.advance(len(data))

    threads.run(write_run, list(enumerate(_runs([source for _, source in ordered]))), size)
    found = "".join([digests[index] for index in range(len(digests))])
    start = header.index(checksums.BLOCKS_KEY.encode()) + len(checksums.BLOCKS_KEY) + len('":"')
    header = checksums.sealed(header[:start] + found.encode() + header[start + len(found) :])
    output.write(0, memoryview(len(header).to_bytes(8, "little") + header))


def _table(ordered: Sequence[tuple[str, Source]]) -> tuple[dict[str, safetensors.Entry], dict[str, str], int]:
    table, dtypes, offset = {}, {}, 0
    for name, source in ordered:
        code, shape, end = _CODES.get(name_of(source.dtype)), source.shape, offset + source.nbytes
        if code is None:
            dtypes[name], code, shape = name_of(source.dtype), "U8", (*shape, source.dtype.itemsize)
        table[name] = safetensors.Entry(code, shape, (offset, end))
        offset = end
    return table, dtypes, offset


def _header(manifest: Manifest, table: dict[str, safetensors.Entry], digests: str) -> bytes:
    try:
        metadata = {checksums.HEADER_KEY: "0" * checksums.DIGITS, checksums.BLOCKS_KEY: digests}
        if manifest.convention in _FORMATS:
            metadata["format"] = _FORMATS[manifest.convention]
        metadata[KEY] = msgspec.json.encode(manifest).decode()
        text = msgspec.json.encode({safetensors.METADATA_KEY: metadata, **table})
    except UnicodeEncodeError as error:
        raise FormatError(f"the name {error.object!a} is not valid Unicode; rename it") from None
    if len(manifest.names) > MAX_ENTRIES or len(text) + _ALIGNMENT > MAX_HEADER_BYTES:
        raise FormatError(
            f"{len(manifest.names)} entries and a header of {len(text)} bytes are past the limits of "
            f"{MAX_ENTRIES} and {MAX_HEADER_BYTES}; keep large data in arrays, or save several files"
        )
    return text + b" " * (-(8 + len(text)) % _ALIGNMENT)


def _runs(sources: Sequence[Source]) -> list[list[_Segment]]:
    """The data, cut into runs of whole blocks. No element straddles two, since all are aligned."""
    runs: list[list[_Segment]] = [[]]
    room = _RUN_BYTES
    for source in sources:
        nbytes = source.nbytes
        if 0 < nbytes < room:
            runs[-1].append(source)
            room -= nbytes
            continue
        itemsize, start = source.dtype.itemsize, 0
        while start * itemsize < nbytes:
            stop = min(nbytes // itemsize, start + room // itemsize)
            runs[-1].append((source, start, stop))
            room, start = room - (stop - start) * itemsize, stop
            if not room:
                runs.append([])
                room = _RUN_BYTES
    return runs if runs[-1] else runs[:-1]


def _buffer(segment: _Segment) -> Any:
    source = segment[0] if isinstance(segment, tuple) else segment
    if type(source) is ArraySource and source.array.flags.c_contiguous and source.array.dtype.isnative:
        return source.array.reshape(-1)[segment[1] : segment[2]] if isinstance(segment, tuple) else source.array
    start, stop = segment[1:] if isinstance(segment, tuple) else (0, source.size)
    staged, filled = np.empty(stop - start, source.dtype), 0
    for region in flat_regions(source.shape, start, stop):
        shape = shape_of(region)
        out = np.ndarray(shape, source.dtype, staged, filled)
        source.read(region, out)
        filled += out.nbytes
    return staged


class _Output:
    """Positional writes from many threads."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._seeking = stream, threading.Lock()
        if hasattr(os, "posix_fallocate") and size > _RUN_BYTES:  # a full disk shows now, and writes are quicker
            try:
                os.posix_fallocate(stream.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise

    def write(self, offset: int, data: memoryview) -> None:
        with self._seeking:  # file systems take one writer at a time anyway
            self._stream.seek(offset)
            self._stream.write(data)
            self._stream.flush()
        if len(data) == _RUN_BYTES:
            writeback.start(self._stream, offset, len(data))
