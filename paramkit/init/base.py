"""What an initialiser is, and what it is told about the tensor that it fills."""

import math
from typing import NamedTuple

import msgspec

from paramkit.errors import DTypeError, RangeError, ShapeError
from paramkit.sources.base import Source
from paramkit.values.dtypes import DType
from paramkit.values.names import shown
from paramkit.values.numbers import real
from paramkit.values.regions import Shape


class Site(NamedTuple):
    """A tensor to fill: its shape in canonical axis order, its canonical path, and its layer's kind."""

    shape: Shape
    dtype: DType
    seed: int
    path: str
    kind: str | None = None


class Initializer(msgspec.Struct, frozen=True):
    """The base of every initialiser. They are immutable, hashable, and equal when their fields are."""

    @property
    def random(self) -> bool:
        """Whether the values depend on the seed and the path."""
        return False

    def source(self, site: Site) -> Source:
        """The values for `site`. Whatever would prevent them is raised here, and not when they are read."""
        try:
            return self._source(site)
        except (DTypeError, RangeError, ShapeError) as error:
            raise type(error)(f"cannot fill {shown(site.path)} with {self!r}: {error}") from None

    def _source(self, site: Site) -> Source:
        raise NotImplementedError

    def _check(self, field: str, lowest: float = -math.inf, *, finite: bool = True) -> None:
        """Make `field` a Python float, never -0.0, so that equal initialisers compute equal values."""
        value = real(getattr(self, field), f"{type(self).__name__}'s {field}", lowest, finite=finite)
        msgspec.structs.force_setattr(self, field, value + 0.0)


def check_matrix(shape: Shape) -> None:
    if len(shape) < 2:
        raise ShapeError(f"expected two axes or more, found shape {shape}; give it another initialiser")


def fans(site: Site) -> tuple[int, int]:
    """How many inputs feed each output, and how many outputs each input feeds. Neither is below 1."""
    shape = site.shape
    check_matrix(shape)
    kernel = math.prod(shape[2:])
    first, second = shape[0] * kernel or 1, shape[1] * kernel or 1
    return (first, second) if site.kind == "conv_transpose" else (second, first)
