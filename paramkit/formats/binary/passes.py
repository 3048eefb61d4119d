"""Runs of a decoder that are kept between reads, so that the next read need not start from the front."""

import threading
from collections import deque
from collections.abc import Iterator

KEPT_BYTES = 20 << 20  # behind the decoder, for threads that arrive out of turn
_OPEN_PASSES = 4


class Pass:
    """One run of a decoder, with the blocks that it gave last."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.blocks = blocks
        self.kept: deque[bytes] = deque()
        self.start = self.stop = 0

    def advance(self, needed_from: int) -> int:
        block = next(self.blocks)
        self.kept.append(block)
        self.stop += len(block)
        while self.stop - self.start > KEPT_BYTES and self.start + len(self.kept[0]) <= needed_from:
            self.start += len(self.kept.popleft())
        return len(block)

    def read(self, start: int, stop: int) -> bytes:
        """Bytes that are among the kept blocks."""
        parts, offset = [], self.start
        for block in self.kept:
            if offset < stop and offset + len(block) > start:
                parts.append(memoryview(block)[max(start - offset, 0) : stop - offset])
            offset += len(block)
        return b"".join(parts)


class Passes:
    """The unfinished passes over one file. Only the latest few are kept, which bounds memory."""

    def __init__(self) -> None:
        self._passes: dict[object, Pass] = {}
        self._lock = threading.Lock()

    def take(self, key: object) -> Pass | None:
        with self._lock:
            return self._passes.pop(key, None)

    def keep(self, key: object, unfinished: Pass) -> None:
        with self._lock:
            self._passes[key] = unfinished
            if len(self._passes) > _OPEN_PASSES:
                del self._passes[next(iter(self._passes))]
