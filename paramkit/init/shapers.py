"""From random words to float32 values of a standard distribution, in few passes and exact operations.

A word's low 16 bits pick one of 65,536 equally likely cells from a table. Cells 0 to 15 are the outermost
eight at either end; they are too wide to stand for one value, so the next 12 bits pick a part of them.
"""

import math
import threading
from functools import cache, cached_property, lru_cache

import numpy as np

from paramkit.init.quantiles import normal_quantiles
from paramkit.values.dtypes import Array

BATCH = 1 << 17  # values per pass: they stay in cache, and threads seldom meet at the GIL. Changes no value

_CELLS = 1 << 16
_OUTER_CELLS = 16
_PARTS = 1 << 12
_WORD_RANGE = float(1 << 32)
_JITTER = 0.25  # in standard deviations

_HALF_WORD = np.dtype(np.uint16)
# NumPy converts a Python number on every call, but not an array.
_FIRST_INNER = np.array(_OUTER_CELLS, np.intp)
_PART_SHIFT = np.array(12, np.int32)
_PART_MASK = np.array((_PARTS - 1) * _OUTER_CELLS, np.int32)


class _Scratch(threading.local):
    @cached_property
    def buffers(self) -> tuple[Array, Array]:
        return np.empty(BATCH, np.intp), np.empty(BATCH, np.float32)


_scratch = _Scratch()


class Shaper:
    """Uniform on [-1/2, 1/2]. Every shaper's results lie within `extremes`, and count in steps of `unit`."""

    unit = 1 / _WORD_RANGE
    extremes = (-_WORD_RANGE / 2, _WORD_RANGE / 2)

    def fill(self, words: Array, out: Array) -> None:
        """Both are flat and contiguous, with at most `BATCH` elements."""
        out[...] = words


class _Normal(Shaper):
    """A slightly narrow normal from the table, plus the word itself as uniform jitter.

    The jitter spans thousands of cells and so smooths their steps away, which saves looking up a slope. The
    sum has variance 1 and an excess kurtosis of -4e-5.
    """

    unit = _JITTER / _WORD_RANGE

    def __init__(self) -> None:
        scale = math.sqrt(1 - _JITTER * _JITTER / 12) / self.unit
        middles = np.concatenate([(_places() + 0.5) / _CELLS, _outer_probabilities()])
        table = (normal_quantiles(-math.inf, math.inf, middles) * scale).astype(np.float32)
        self._cells, self._outer = table[:_CELLS], table[_CELLS:]
        self.extremes = float(table.min()) - _WORD_RANGE / 2, float(table.max()) + _WORD_RANGE / 2

    def fill(self, words: Array, out: Array) -> None:
        cells, jitter = _split(words)
        self._cells.take(cells, None, out, "wrap")  # the default mode would buffer `out`
        _refine(words, cells, self._outer, out)
        out += jitter


class _Truncated(Shaper):
    """The inverse distribution function, interpolated within a cell by the word."""

    unit = 1.0

    def __init__(self, lower: float, upper: float) -> None:
        probabilities = np.concatenate([np.arange(1, _CELLS) / _CELLS, _outer_probabilities()])
        quantiles = normal_quantiles(lower, upper, probabilities)
        edges = np.pad(quantiles[: _CELLS - 1], 1, "edge")  # the two end cells are only used in parts
        left, right = edges[_places()], edges[_places() + 1]
        self._middles = ((left + right) * 0.5).astype(np.float32)
        self._slopes = ((right - left) / _WORD_RANGE).astype(np.float32)
        self._outer = quantiles[_CELLS - 1 :].astype(np.float32)
        reach = self._slopes * np.float32(_WORD_RANGE / 2)
        results = np.concatenate([self._middles - reach, self._middles + reach, self._outer])
        self.extremes = float(results.min()), float(results.max())

    def fill(self, words: Array, out: Array) -> None:
        cells, offsets = _split(words)
        offsets *= self._slopes.take(cells, None, out, "wrap")
        self._middles.take(cells, None, out, "wrap")
        out += offsets
        _refine(words, cells, self._outer, out)


UNIFORM = Shaper()
normal = cache(_Normal)
truncated = lru_cache(maxsize=16)(_Truncated)


def _places() -> Array:
    """Where each cell lies, counted from the lowest values."""
    return (np.arange(_CELLS) - _OUTER_CELLS // 2) % _CELLS


def _outer_probabilities() -> Array:
    """The middle of each part of each outer cell, at index `part * 16 + cell`."""
    parts = (np.arange(_PARTS)[:, None] + 0.5) / _PARTS
    probabilities: Array = (_places()[:_OUTER_CELLS] + parts) / _CELLS
    return probabilities.reshape(-1)


def _split(words: Array) -> tuple[Array, Array]:
    """Each word's cell, and the word as a float32, in this thread's buffers."""
    cells, floats = _scratch.buffers
    count = len(words)
    cells, floats = cells[:count], floats[:count]
    cells[...] = words.view(_HALF_WORD)[::2]
    floats[...] = words
    return cells, floats


def _refine(words: Array, cells: Array, table: Array, out: Array) -> None:
    (outer,) = (cells < _FIRST_INNER).nonzero()
    if len(outer):
        out[outer] = table[(words[outer] >> _PART_SHIFT & _PART_MASK) + cells[outer]]
