"""Random bits: one 32-bit word for every element of a tensor, reachable in any order.

The words are the raw output of PCG64DXSM, which NumPy keeps stable across versions and which can jump ahead.
"""

import math
import threading
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_128_intdigest

from paramkit.values.dtypes import Array
from paramkit.values.regions import Shape

_INCREMENT = 0x5851F42D4C957F2D14057B7EF767814F  # PCG's default
_MAX_GAP = 1 << 14  # drawing this many unwanted words costs about as much as jumping over them
_MAX_SPAN = 1 << 18
_WORD = np.dtype(np.int32)


class _PerThread(threading.local):
    """Making a generator costs many times more than setting the state of one."""

    @cached_property
    def generator(self) -> Any:
        return np.random.PCG64DXSM(0)


_local = _PerThread()


def stream_key(seed: int, path: str) -> int:
    return xxh3_128_intdigest(f"{seed:x}:{path}".encode("utf-8", "surrogatepass"))


def draw(key: int, start: int, count: int) -> Array:
    """Words `start` to `start + count`. Each 64-bit output gives two, its low half first."""
    generator = _local.generator
    generator.state = {
        "bit_generator": "PCG64DXSM",
        "state": {"state": key, "inc": _INCREMENT},
        "has_uint32": 0,
        "uinteger": 0,
    }
    if start:
        generator.advance(start >> 1)
    skip = start & 1
    words: Array = generator.random_raw((skip + count + 1) >> 1).view(_WORD)
    return words[skip : skip + count]


def draw_box(key: int, start: int, shape: Shape, strides: Shape) -> Array:
    """The words of a box whose corner is word `start`, flat and in row-major order."""
    size = math.prod(shape)
    if _span(shape, strides) == size:
        return draw(key, start, size)
    words = np.empty(shape, _WORD)
    _gather(key, start, strides, words)
    return words.reshape(-1)


def _gather(key: int, start: int, strides: Shape, out: Array) -> None:
    """Draw right across narrow gaps, and jump over wide ones."""
    stride, inner = strides[0], _span(out.shape[1:], strides[1:])
    if len(out) == 1 or stride - inner > _MAX_GAP or inner > _MAX_SPAN:
        for index in range(len(out)):
            corner = start + index * stride
            if inner * len(out) == out.size:
                out[index] = draw(key, corner, inner).reshape(out.shape[1:])
            else:
                _gather(key, corner, strides[1:], out[index])
        return
    step = _MAX_SPAN // stride or 1
    byte_strides = [each * _WORD.itemsize for each in strides]
    for index in range(0, len(out), step):
        part = out[index : index + step]
        words = draw(key, start + index * stride, (len(part) - 1) * stride + inner)
        part[...] = np.ndarray(part.shape, _WORD, words, 0, byte_strides)


def _span(shape: Shape, strides: Shape) -> int:
    """How many words lie from the first element of a box to its last."""
    return 1 + sum([(length - 1) * stride for length, stride in zip(shape, strides, strict=True)])
