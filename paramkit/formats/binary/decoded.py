"""Tensors in bytes that can only be decoded front to back, such as a compressed member of a zip."""

from __future__ import annotations

import os
import threading
import weakref
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from paramkit.errors import storage_error
from paramkit.formats.binary.blocks import Decoder, blocks_of
from paramkit.formats.binary.passes import KEPT_BYTES, Pass, Passes
from paramkit.formats.binary.spans import Span
from paramkit.sources import threads
from paramkit.sources.array import order_of
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.memory import copy_array, extent_of
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import Array, DType, dtype_named
from paramkit.values.regions import Region, Shape, dense_strides, whole

_STAGED = 4 << 20


class _TrialDecoding:
    """Stands in for checksums. Damage shows only in decoding, and has to show before a model is written to."""

    def __init__(self) -> None:
        self.untried: dict[int, weakref.ref[Decoded]] = {}  # by offset in the file

    def verify(self, file: File, ranges: Iterable[tuple[int, int]]) -> None:
        due = {start: found for start, _ in ranges if start in self.untried and (found := self.untried[start]())}
        threads.run(Decoded.try_decoding, list(due.values()), sum(decoded.size for decoded in due.values()))
        for start in due:
            self.untried.pop(start, None)


class Decoded:
    """The `size` bytes that `decoder` makes of `encoded`, readable by offset from several threads.

    Reading backwards means decoding from the start again. Once that has wasted two whole passes, as reading
    a large matrix column by column would, the bytes are decoded into a temporary file and read from there.
    """

    def __init__(
        self, encoded: Span, decoder: Decoder, size: int, what: str, passes: Passes, crc: int | None = None
    ) -> None:
        self.encoded, self.size = encoded, size
        self._decoder, self._what, self._passes, self._crc = decoder, what, passes, crc
        self._lock = threading.Lock()
        self._wasted = 0
        self.spilled: File | None = None
        file = encoded.file
        if encoded.store is file:
            if not isinstance(file.checksums, _TrialDecoding):
                file.checksums = _TrialDecoding()
            file.checksums.untried[encoded.start] = weakref.ref(self)

    def try_decoding(self) -> None:
        blocks, size = self._blocks(), 0
        while size < self.size:
            size += len(next(blocks))

    def span(self) -> Span:
        return Span(self.encoded.file, self, 0, self.size)

    def tensor(self, offset: int, shape: Shape, dtype: DType, convention: str | None, strides: Shape | None) -> Source:
        return DecodedSource(self, offset, shape, dtype, convention, strides)

    def read(self, offset: int, size: int, used: int | None = None) -> bytes | bytearray:
        """`used` is how many of these bytes the caller wants, if it skips some."""
        with self._lock:
            if not (spilled := self._spill_if_wasteful()):
                self._wasted -= size if used is None else used
                return self._decode(offset, offset + size)
        return spilled.read(offset, size)

    def _decode(self, start: int, stop: int) -> bytes:
        current = self._passes.take(self)
        if current is None or start < current.start:
            current = Pass(self._blocks())
        while current.stop < stop:
            self._wasted += current.advance(start)
        self._passes.keep(self, current)
        return current.read(start, stop)

    def _blocks(self) -> Iterator[bytes]:
        """The last block is handed out only if the whole has the right size and checksum."""
        size = crc = 0
        blocks = self._decoder(blocks_of(self.encoded))
        try:
            for block in blocks:
                size += len(block)
                crc = zlib.crc32(block, crc)
                if size > self.size or (size == self.size and (any(blocks) or self._crc not in (None, crc))):
                    break
                yield block
        except (zlib.error, UnicodeError):
            pass
        raise self.encoded.file.damaged(
            f"damaged: {self._what} does not decode to its declared size and checksum; copy or download it again"
        )

    def _spill_if_wasteful(self) -> File | None:
        if self.spilled is None and self._wasted > 2 * max(self.size, KEPT_BYTES):
            self._passes.take(self)
            self.spilled = _temporary_file(self._blocks(), self.size)
        return self.spilled


def _temporary_file(blocks: Iterator[bytes], size: int) -> File:
    import shutil
    import tempfile

    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with open(path := os.path.join(folder, "decoded"), "wb") as stream:
                while stream.tell() < size:
                    stream.write(next(blocks))
            file = File(path)
    except OSError as error:
        raise storage_error(tempfile.gettempdir(), error) from None
    if os.path.exists(folder):  # Windows deletes no open file
        close = file.close

        def discard() -> None:
            close()
            shutil.rmtree(folder, ignore_errors=True)

        weakref.finalize(file, discard)
    return file


class DecodedSource(Source):
    __slots__ = ("_decoded", "_offset", "_strides")

    def __init__(
        self,
        decoded: Decoded,
        offset: int,
        shape: Shape,
        dtype: DType,
        convention: str | None,
        strides: Shape | None,
    ) -> None:
        super().__init__(shape, dtype, convention)
        self._decoded, self._offset = decoded, offset
        self._strides = strides or dense_strides(shape, dtype.itemsize)

    def read(self, region: Region, out: Array) -> None:
        if spilled := self._decoded.spilled:
            FileSource(spilled, self._offset, self.shape, self.dtype, None, self._strides).read(region, out)
            return
        corner = sum([axis.start * stride for axis, stride in zip(region, self._strides, strict=True)])
        self._read(self._offset + corner, out)

    def _read(self, offset: int, out: Array) -> None:
        _, size = extent_of(0, out.shape, self._strides, out.itemsize)
        if size <= _STAGED:
            staged = self._decoded.read(offset, size, min(size, out.nbytes))
            copy_array(out, np.ndarray(out.shape, out.dtype, staged, 0, self._strides))
            return
        axis = next(axis for axis in self.storage_order() if out.shape[axis] > 1)
        first, second = np.array_split(out, 2, axis)
        self._read(offset, first)
        self._read(offset + first.shape[axis] * self._strides[axis], second)

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        encoded = self._decoded.encoded
        return [(encoded.tensor(0, (encoded.size,), dtype_named("uint8"), None), whole((encoded.size,)))]

    def storage_order(self) -> Sequence[int]:
        return order_of(self._strides)

    def identity(self) -> Hashable:
        return self._decoded, self._offset, self.shape, self._strides, self.dtype
