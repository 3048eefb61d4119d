"""Bytes as a stream of blocks: reading a span that way, decoding the stream, and checking its CRC."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from paramkit.formats.binary.spans import Span

Decoder: TypeAlias = Callable[[Iterator[bytes]], Iterator[bytes]]

_FIRST_BLOCK = 1 << 14  # reading only a header should decode little
_BLOCK = 1 << 20


def inflate(blocks: Iterator[bytes]) -> Iterator[bytes]:
    decoder = zlib.decompressobj(-zlib.MAX_WBITS)
    for block in blocks:
        most = max(len(block), _FIRST_BLOCK)
        while not decoder.eof and (decoded := decoder.decompress(block, most)):
            yield decoded
            block, most = decoder.unconsumed_tail, _BLOCK


def utf8_to_latin1(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Before protocol 3, pickle writes bytes as text."""
    return (text.encode("latin1") for text in codecs.iterdecode(blocks, "utf-8"))


def blocks_of(span: Span) -> Iterator[bytes]:
    offset, size = 0, _FIRST_BLOCK
    while size := min(size, span.size - offset):
        yield span.read(offset, size)
        offset, size = offset + size, _BLOCK


def check_crc(span: Span, expected: int, what: str) -> None:
    crc = 0
    for block in blocks_of(span):
        crc = zlib.crc32(block, crc)
    if crc != expected:
        raise span.file.damaged(f"damaged: {what} does not match its CRC checksum; copy or download it again")
