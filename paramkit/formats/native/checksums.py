"""XXH3 checksums of the header, and of the data in blocks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xxhash

from paramkit.sources import threads
from paramkit.sources.file import File
from paramkit.values.names import listed

BLOCK_BYTES = 1 << 20
DIGITS = 16
HEADER_KEY, BLOCKS_KEY = "paramkit.header_xxh3", "paramkit.blocks_xxh3"
HEADER_START = b'{"__metadata__":{"' + HEADER_KEY.encode() + b'":"'
SALVAGE = "verify=False reads it as it is"

_BLOCKS_PER_TASK = 8
_READ_BYTES = 1 << 19  # which are still in cache when they are hashed


def digest(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def sealed(header: bytes) -> bytes:
    """`header` with its own checksum, which covers every byte after it."""
    rest = header[len(HEADER_START) + DIGITS :]
    return HEADER_START + digest(rest).encode() + rest


class BlockChecksums:
    """`entries` gives each one's offset and size, to name those that a damaged block holds."""

    def __init__(self, start: int, digests: str, entries: Mapping[str, tuple[int, int]]) -> None:
        self._start, self._digests, self._entries = start, digests, entries

    def verify(self, file: File, ranges: Iterable[tuple[int, int]]) -> None:
        needed: set[int] = set()
        origin = self._start
        for start, stop in ranges:
            if start < stop:
                needed.update(range((start - origin) // BLOCK_BYTES, (stop - origin - 1) // BLOCK_BYTES + 1))
        blocks = sorted(needed)
        damaged: list[int] = []

        def check(some: list[int]) -> None:
            buffer = np.empty(_READ_BYTES, np.uint8).data
            for block in some:
                found, start = xxhash.xxh3_64(), origin + block * BLOCK_BYTES
                for offset in range(start, stop := min(start + BLOCK_BYTES, file.size), _READ_BYTES):
                    file.read_into(offset, [data := buffer[: stop - offset]], len(data))
                    found.update(data)
                if found.hexdigest() != self._digests[block * DIGITS : (block + 1) * DIGITS]:
                    damaged.append(block)

        tasks = [blocks[at : at + _BLOCKS_PER_TASK] for at in range(0, len(blocks), _BLOCKS_PER_TASK)]
        threads.run(check, tasks, len(blocks) * BLOCK_BYTES // 4)
        if damaged:
            names = self._entries_in(set(damaged))
            raise file.damaged(f"damaged: the checksum of the data of {listed(names, 50)} is wrong; {SALVAGE}")

    def _entries_in(self, blocks: set[int]) -> list[str]:
        def touched(offset: int, nbytes: int) -> bool:
            return not blocks.isdisjoint(range(offset // BLOCK_BYTES, (offset + nbytes - 1) // BLOCK_BYTES + 1))

        return [
            name for name, (offset, nbytes) in self._entries.items() if nbytes and touched(offset - self._start, nbytes)
        ]
