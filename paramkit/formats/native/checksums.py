"""XXH3 checksums of the header, and of the data in blocks."""

from collections.abc import Iterable, Mapping
from typing import Any

import xxhash

from paramkit.sources import threads, windows
from paramkit.sources.file import File
from paramkit.values.names import listed

BLOCK_BYTES = 1 << 20
DIGITS = 16
HEADER_KEY, BLOCKS_KEY = "paramkit.header_xxh3", "paramkit.blocks_xxh3"
HEADER_START = b'{"__metadata__":{"' + HEADER_KEY.encode() + b'":"'
SALVAGE = "verify=False reads it as it is"

_BLOCKS_PER_TASK = 8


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
        groups: dict[int, list[int]] = {}
        for block in sorted(needed):
            groups.setdefault(block // _BLOCKS_PER_TASK, []).append(block)
        damaged: list[int] = []

        def check(blocks: list[int]) -> None:
            with windows.allowed():
                for block, found in zip(
                    blocks, _digests(file, [origin + b * BLOCK_BYTES for b in blocks]), strict=True
                ):
                    if found != self._digests[block * DIGITS : (block + 1) * DIGITS]:
                        damaged.append(block)

        threads.run(check, list(groups.values()), len(needed) * BLOCK_BYTES // 4)
        if damaged:
            names = self._entries_in(set(damaged))
            raise file.damaged(f"damaged: the checksum of the data of {listed(names, 50)} is wrong; {SALVAGE}")

    def _entries_in(self, blocks: set[int]) -> list[str]:
        def touched(offset: int, nbytes: int) -> bool:
            return not blocks.isdisjoint(range(offset // BLOCK_BYTES, (offset + nbytes - 1) // BLOCK_BYTES + 1))

        return [
            name for name, (offset, nbytes) in self._entries.items() if nbytes and touched(offset - self._start, nbytes)
        ]


def _digests(file: File, starts: list[int]) -> list[str]:
    """Of the blocks that start at these rising offsets."""
    first, stop = starts[0], min(starts[-1] + BLOCK_BYTES, file.size)
    if (window := file.window(first, stop - first)) is not None:
        return [digest(window[start - first :][:BLOCK_BYTES]) for start in starts]
    return [digest(file.read(start, min(BLOCK_BYTES, stop - start))) for start in starts]
