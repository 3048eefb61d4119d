"""One file of a sharded directory. It is opened when it is needed, and only a few are open at a time."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from paramkit.errors import NotFoundError, StorageError
from paramkit.formats.native import checksums
from paramkit.formats.native.index import Stamp
from paramkit.sources.file import File
from paramkit.values.dtypes import Array
from paramkit.values.names import printable

_MAX_OPEN = 64  # well below any usual limit on descriptors
_DIGESTS_AT = len(checksums.HEADER_START) + checksums.DIGITS + len(f'","{checksums.BLOCKS_KEY}":"')

Spans = Callable[[], Mapping[str, tuple[int, int]]]


class OpenFiles:
    """A file that drops out of here closes once no thread reads it any more."""

    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self.is_closed = False
        self._changing = threading.Lock()

    def add(self, file: File) -> None:
        with self._changing:
            self.files[file.path] = file
            if len(self.files) > _MAX_OPEN:
                del self.files[next(iter(self.files))]

    def close(self) -> None:
        with self._changing:
            self.is_closed = True
            while self.files:
                self.files.popitem()[1].close()


class PieceFile(File):
    """Its header is checked against the manifest but never parsed: the layouts give every offset.

    `spans` gives the offset and size of each piece, to name those that are damaged.
    """

    def __init__(self, path: str, stamp: Stamp, pool: OpenFiles, spans: Spans, checked: bool) -> None:
        self.path, self.name = path, printable(path)
        self.start = 8 + stamp.header_bytes
        self.size = self.start + stamp.data_bytes
        self.checksums = _PieceChecksums(stamp, spans) if checked else None
        self._writer, self._pool = stamp.writer, pool
        self._first_seen: tuple[int, int, int] | None = None
        self._ahead: dict[int, tuple[int, bytearray]] = {}

    def _opened(self) -> File:
        if file := self._pool.files.get(self.path):
            return file
        if self._pool.is_closed:
            raise StorageError(f"{self.name} is closed; read its entries inside the `with pk.open(...)` block")
        if not os.path.isfile(self.path):
            raise NotFoundError(
                f"{self.name} is missing, with the pieces that rank {self._writer} wrote; copy it too or, "
                "if the directory has been saved to since it was opened, open it again"
            )
        file = File(self.path)
        file.check_range(0, self.size)
        if file.size > self.size:
            raise self.damaged(f"it has {file.size} bytes, and the manifest says {self.size}; it is of another save")
        self._first_seen = self._first_seen or file.stamp
        if file.stamp != self._first_seen:
            raise self.damaged("the file was changed after it was opened; open it again")
        self._pool.add(file)
        return file

    def check_unchanged(self) -> None:
        self._opened().check_unchanged()

    def read_into(self, offset: int, buffers: Sequence[Any], nbytes: int) -> None:
        self._opened().read_into(offset, buffers, nbytes)

    def window(self, offset: int, length: int) -> Array | None:
        return self._opened().window(offset, length)

    def read_ahead(self, offset: int, length: int, ahead: int, run: int) -> tuple[bytearray, int]:
        """A buffer that has these bytes, and where. Their small neighbours in one `run` then cost no system call."""
        start, data = self._ahead.get(run) or (0, bytearray())
        if not 0 <= offset - start <= len(data) - length or self._pool.is_closed:
            start, data = self._ahead[run] = offset, self.read(offset, min(ahead, self.size - offset))
        return data, offset - start


class _PieceChecksums:
    def __init__(self, stamp: Stamp, spans: Spans) -> None:
        self._stamp, self._spans = stamp, spans
        self._blocks: checksums.BlockChecksums | None = None

    def verify(self, file: File, ranges: Iterable[tuple[int, int]]) -> None:
        self._blocks = self._blocks or self._read_header(file)
        self._blocks.verify(file, ranges)

    def _read_header(self, file: File) -> checksums.BlockChecksums:
        stamp = self._stamp
        header = bytes(file.read(8, stamp.header_bytes, "the header"))
        if checksums.sealed(header) != header:
            raise file.damaged(f"damaged: the checksum of the header is wrong; {checksums.SALVAGE}")
        if not header.startswith(checksums.HEADER_START + stamp.header_xxh3.encode() + b'"'):
            raise file.damaged("it is not the file that the manifest lists, but one of another rank or another save")
        length = checksums.DIGITS * -(-stamp.data_bytes // checksums.BLOCK_BYTES)
        digests = header[_DIGESTS_AT : _DIGESTS_AT + length].decode("latin-1")
        return checksums.BlockChecksums(8 + len(header), digests, _Lazy(self._spans))


class _Lazy(Mapping[str, tuple[int, int]]):
    """Spans are worked out only for an error."""

    def __init__(self, spans: Spans) -> None:
        self._make = spans

    @cached_property
    def _spans(self) -> Mapping[str, tuple[int, int]]:
        return self._make()

    def __getitem__(self, name: str) -> tuple[int, int]:
        return self._spans[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)
