"""The Source: a shape, a dtype and "read this region into that buffer"."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any, Self

from paramkit.errors import OptionError
from paramkit.values.dtypes import Array, DType
from paramkit.values.regions import Region, Shape, whole
from paramkit.values.role import Role


class Source:
    """Values that have not been read yet. Views of one are free; only `np.asarray(source)` reads.

    A subclass implements `read`, which is called from several threads at once.
    """

    __slots__ = ("shape", "dtype", "convention", "role")

    def __init__(self, shape: Shape, dtype: DType, convention: str | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.convention = convention
        self.role: Role | None = None

    def read(self, region: Region, out: Array) -> None:
        """Fill `out`, which has the shape of `region`, this dtype, any strides and at least one element."""
        raise NotImplementedError

    @classmethod
    def read_small(cls, jobs: Sequence[tuple[Self, Array]]) -> None:
        """Read all of each small Source into its array. A class that can share work between them overrides this."""
        for source, out in jobs:
            source.read(whole(source.shape), out)

    def peek(self, region: Region) -> Array | None:
        """`region` where it already lies in memory, with any strides and only for reading. None if it does not."""
        return None

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        """The regions of other Sources that reading `region` draws on."""
        return ()

    def origin(self) -> Source | None:
        """The one file entry, array or generator that all of this comes from, if that is plain without a region."""
        return self if type(self).inputs is Source.inputs else None

    def storage_order(self) -> Sequence[int]:
        """Axes from the slowest to the fastest in storage. The engine cuts its chunks in this order."""
        return range(len(self.shape))

    def identity(self) -> Hashable:
        """Equal for Sources that read the same stored bytes in the same way."""
        return id(self)

    def extent(self) -> tuple[int, int] | None:
        """The addresses of the live memory that this Source itself reads, if any."""
        return None

    def labelled(self, convention: str | None, role: Role | None = None) -> Self:
        """The same values under another convention and role."""
        cls: Any = type(self)
        twin: Self = object.__new__(cls)
        for name in _fields(cls):  # copy.copy takes ten times as long
            setattr(twin, name, getattr(self, name))
        if hasattr(self, "__dict__"):
            vars(twin).update(vars(self))
        twin.convention, twin.role = convention, role
        return twin

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    # Views and the engine are built on this class, so its conveniences import them late.

    def __getitem__(self, index: Any) -> Source:
        from paramkit.sources.views import indexed

        return indexed(self, index)

    def transpose(self, *axes: int | Sequence[int]) -> Source:
        from paramkit.sources.views import transposed

        return transposed(self, _spread(axes) or range(self.ndim)[::-1])

    @property
    def T(self) -> Source:
        return self.transpose()

    def reshape(self, *shape: int | Sequence[int]) -> Source:
        from paramkit.sources.views import reshaped

        return reshaped(self, _spread(shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        from paramkit.sources.engine import materialize
        from paramkit.sources.integrity import verify

        if copy is False:
            raise OptionError("reading a Source always makes a copy")
        verify([self])
        values = materialize(self)
        return values if dtype is None else values.astype(dtype, copy=False)

    def __repr__(self) -> str:
        label = f", {self.convention}" if self.convention else ""
        return f"<Source {self.dtype}{list(self.shape)}{label}>"


def read_small(jobs: Iterable[tuple[Source, Array]]) -> None:
    """Read all of each small Source into its array, which is not empty. Sources of one class are read together."""
    by_class: dict[type[Source], list[tuple[Source, Array]]] = defaultdict(list)
    for job in jobs:
        by_class[type(job[0])].append(job)
    for cls, alike in by_class.items():
        cls.read_small(alike)


@cache
def _fields(cls: type) -> list[str]:
    return [name for base in cls.__mro__ for name in vars(base).get("__slots__", ())]


def _spread(arguments: Sequence[Any]) -> tuple[int, ...]:
    """NumPy takes both `f(2, 3)` and `f((2, 3))`."""
    return tuple(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Iterable) else arguments)
