"""Checking the tensors that a file declares, and the views that turn stored bytes into their values."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from paramkit.errors import FormatError
from paramkit.formats.contents import MAX_UNSTORED_BYTES, shape_problem
from paramkit.sources.base import Source
from paramkit.sources.composite import Mapped, join
from paramkit.sources.file import File
from paramkit.sources.views import reshaped
from paramkit.values.dtypes import Array, DType
from paramkit.values.names import shown
from paramkit.values.regions import Region, Shape, dense_strides


class Refusal(Exception):
    """Why an entry cannot be read, as the end of a sentence. Whoever knows the entry's name reports it."""


class Fallible(Source):
    """An entry that is listed, and may raise when it is used. Its reader sets `name` once that is known."""

    __slots__ = ("name", "_file")

    def __init__(self, file: File, shape: Shape, dtype: DType, convention: str) -> None:
        super().__init__(shape, dtype, convention)
        self.name, self._file = "", file

    def _error(self, problem: str) -> FormatError:
        return self._file.damaged(f"{shown(self.name)} {problem}, or leave it out by ignore=")


class Refused(Fallible):
    """One that always raises."""

    __slots__ = ("problem",)

    def __init__(self, file: File, shape: Shape, dtype: DType, convention: str, problem: str) -> None:
        super().__init__(file, shape, dtype, convention)
        self.problem = problem

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        raise self._error(self.problem)

    def read(self, region: Region, out: Array) -> NoReturn:
        raise self._error(self.problem)


def checked_shape(shape: Any) -> Shape:
    if not isinstance(shape, tuple | list) or not all(type(size) is int for size in shape[:64]):
        raise Refusal("is malformed: its shape is not a list of integers")
    if problem := shape_problem(shape):
        raise Refusal(f"is malformed: it {problem}")
    return tuple(shape)


def check_nbytes(shape: Shape, dtype: DType, found: int) -> None:
    if (needed := math.prod(shape) * dtype.itemsize) != found:
        fault = "truncated" if found < needed else "malformed"
        raise Refusal(f"is {fault}: {dtype}{list(shape)} needs {needed} bytes, but has {found}")


def check_unstored(shape: Shape, dtype: DType) -> None:
    if (nbytes := math.prod(shape) * dtype.itemsize) > MAX_UNSTORED_BYTES:
        raise Refusal(f"would expand to {nbytes} bytes, and the limit is {MAX_UNSTORED_BYTES}")


def byte_strides(shape: Shape, steps: Sequence[int], itemsize: int) -> Shape | None:
    """Strides in elements as a FileSource takes them: in bytes, and None where they are row-major."""
    strides = tuple([step * itemsize if size > 1 else 0 for size, step in zip(shape, steps, strict=True)])
    dense = dense_strides(shape, itemsize)
    if 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True)):
        return None
    return strides


def from_flat_pieces(pieces: Sequence[Any], shape: Any) -> Source:
    """A tensor that was too large for its format, and was stored as consecutive runs of elements."""
    if not pieces or not all(isinstance(p, Source) and p.ndim == 1 for p in pieces):
        raise Refusal("is malformed: its pieces are not flat arrays")
    if any(piece.dtype != pieces[0].dtype for piece in pieces):
        raise Refusal("is malformed: its pieces differ in dtype")
    shape = checked_shape(shape)
    check_nbytes(shape, pieces[0].dtype, sum(piece.nbytes for piece in pieces))
    return reshaped(join(pieces), shape)


class Recoded(Mapped):
    """Stored values put through one of the functions below. Ties between them survive."""

    __slots__ = ()

    def __init__(self, base: Source, apply: Callable[[Array, Array], object]) -> None:
        super().__init__(base, base.dtype, apply)

    def identity(self) -> Hashable:
        return self.base.identity(), self._apply


def swap_bytes(out: Array, values: Array) -> None:
    if values.itemsize <= 2:  # not every version of ml_dtypes swaps its own types
        out, values = out.view(f"u{out.itemsize}"), values.view(f"u{out.itemsize}")
    np.copyto(out, values)
    out.byteswap(inplace=True)


def conjugate(out: Array, values: Array) -> None:
    np.conjugate(values, out=out)


def negate(out: Array, values: Array) -> None:
    np.negative(values, out=out)
