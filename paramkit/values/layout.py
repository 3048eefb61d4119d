"""A mesh of ranks, and which region of a tensor each of them holds."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import msgspec

from paramkit.errors import FormatError, LayoutError
from paramkit.values.names import printable
from paramkit.values.regions import MAX_AXES, Region, Shape, dense_strides, shape_of, show

MAX_RANKS = 1 << 20

Spec: TypeAlias = tuple[str | tuple[str, ...] | None, ...]
TensorMap: TypeAlias = tuple[int | tuple[int, ...], ...]


class Mesh:
    """Ranks 0 to `size - 1`, arranged in row-major order along named axes."""

    __slots__ = ("_shape", "_names", "_size")

    def __init__(self, shape: Iterable[int], names: Iterable[str]) -> None:
        self._shape = counts(shape, "a mesh's shape")
        self._names: tuple[str, ...] = _entries(names, "a mesh's names")
        if not 0 < len(self._shape) <= MAX_AXES:
            raise LayoutError(f"a mesh has 1 to {MAX_AXES} axes, not {len(self._shape)}")
        self._size = math.prod(self._shape)
        if self._size > MAX_RANKS:
            raise LayoutError(f"a mesh has at most {MAX_RANKS} ranks, not {self._shape}")
        if not all(isinstance(name, str) and name and name.isprintable() for name in self._names):
            raise LayoutError(f"a mesh's names must be printable text, not {self._names!r}")
        if len(set(self._names)) != len(self._names) or len(self._names) != len(self._shape):
            raise LayoutError(f"mesh {self._shape} needs one distinct name per axis, not {self._names}")

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    @property
    def size(self) -> int:
        return self._size

    def coordinates(self, rank: int) -> Shape:
        """The place of `rank` along each axis."""
        rank = self._checked(rank)
        strides = dense_strides(self._shape, 1)
        return tuple([rank // stride % size for stride, size in zip(strides, self._shape, strict=True)])

    def _checked(self, rank: Any) -> int:
        if not hasattr(rank, "__index__") or type(rank) is bool or not 0 <= rank < self._size:
            raise LayoutError(f"{self!r} has ranks 0 to {self._size - 1}, not {rank!r}")
        return operator.index(rank)

    def __eq__(self, other: object) -> bool:
        return type(other) is Mesh and self._shape == other._shape and self._names == other._names

    def __hash__(self) -> int:
        return hash((self._shape, self._names))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self._shape, self._names)

    def __repr__(self) -> str:
        return f"Mesh({self._shape}, {self._names})"


class _Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The JSON form of a Layout."""

    mesh: Shape
    names: tuple[str, ...]
    spec: Spec
    partial: tuple[str, ...] = ()


class Layout:
    """How a tensor is spread over a mesh.

    `spec` gives each tensor axis a mesh axis that splits it, a tuple of them (outermost first), or None.
    Axes past its end stay whole, so trailing Nones make no difference to equality. Ranks along an unused
    mesh axis hold replicas, unless it is in `partial`: then they hold addends that still need a sum.
    """

    __slots__ = ("_mesh", "_spec", "_partial", "_cuts")

    def __init__(self, mesh: Mesh, spec: Iterable[str | Sequence[str] | None], partial: Iterable[str] = ()) -> None:
        if not isinstance(mesh, Mesh):
            raise LayoutError(f"expected a Mesh(shape, names), found {type(mesh).__name__}")
        groups = [_group(entry) for entry in _entries(spec, "a layout's spec")]
        summed = _entries(partial, "partial")
        used = [name for group in (*groups, summed) for name in group]
        for name in used:
            if name not in mesh.names:
                raise LayoutError(f"{mesh!r} has no axis {name!r}; use one of its names, or None")
            if used.count(name) > 1:
                raise LayoutError(f"mesh axis {name!r} is used twice; it can split or sum only once")
        self._mesh = mesh
        self._spec: Spec = tuple([group[0] if len(group) == 1 else group or None for group in groups])
        self._partial = tuple([name for name in mesh.names if name in summed])
        strides = dense_strides(mesh.shape, 1)
        self._cuts = tuple(
            (axis, strides[index], mesh.shape[index], index)
            for axis, group in enumerate(groups)
            for index in map(mesh.names.index, group)
        )

    @classmethod
    def from_tensor_map(cls, mesh: Mesh, tensor_map: Iterable[int | Sequence[int]]) -> Layout:
        """From MindSpore's form, which counts mesh axes from the right and writes -1 for a whole axis."""
        names = mesh.names[::-1]
        groups = [_group(entry) for entry in _entries(tensor_map, "a tensor map")]
        for index in (index for group in groups for index in group):
            if not hasattr(index, "__index__") or not -1 <= index < len(names):
                raise LayoutError(f"a tensor map for {mesh!r} holds -1 to {len(names) - 1}, not {index!r}")
        return cls(mesh, [[names[index] for index in group if index != -1] for group in groups])

    @property
    def mesh(self) -> Mesh:
        return self._mesh

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def partial(self) -> tuple[str, ...]:
        """The mesh axes along which the pieces must still be summed."""
        return self._partial

    @property
    def tensor_map(self) -> TensorMap:
        """MindSpore's form of `spec`: mesh axes counted from the right, and -1 for a whole axis."""
        names = self._mesh.names[::-1]
        groups = [tuple(map(names.index, _group(entry))) for entry in self._spec]
        return tuple([group[0] if len(group) == 1 else group or -1 for group in groups])

    def region(self, shape: Shape, rank: int) -> Region:
        """The part of a tensor that `rank` holds.

        Each mesh axis in turn cuts chunks of the rounded-up size, as torch does, so the last may be short
        or empty.
        """
        if type(rank) is not int or not 0 <= rank < self._mesh._size:
            rank = self._mesh._checked(rank)
        if len(shape) < len(self._spec) or None in shape:
            raise LayoutError(f"{self!r} needs {len(self._spec)} or more axes of known size, not {shape}")
        region = [slice(0, size) for size in shape]
        for axis, stride, count, _ in self._cuts:
            start, stop = region[axis].start, region[axis].stop
            chunk = -((start - stop) // count)
            start += rank // stride % count * chunk
            end = start + chunk
            region[axis] = slice(start if start < stop else stop, end if end < stop else stop)
        return tuple(region)

    def local_shape(self, shape: Shape, rank: int) -> Shape:
        return shape_of(self.region(shape, rank))

    def pieces(self, shape: Shape) -> list[tuple[Region, tuple[int, ...]]]:
        """Each distinct region, empty ones too, with the ranks that hold it, ordered by their first rank."""
        splitting = {index for *_, index in self._cuts}
        firsts, replicas = [0], [0]
        for index, stride in enumerate(dense_strides(self._mesh.shape, 1)):
            ranks = firsts if index in splitting else replicas
            ranks[:] = [rank + step * stride for rank in ranks for step in range(self._mesh.shape[index])]
        found: dict[Any, tuple[Region, list[int]]] = {}
        for first in firsts:
            region = self.region(shape, first)
            bounds = tuple([(axis.start, axis.stop) for axis in region])
            found.setdefault(bounds, (region, []))[1].extend([first + offset for offset in replicas])
        return [(region, tuple(sorted(ranks))) for region, ranks in found.values()]

    def picture(self, shape: Shape) -> str:
        """Who holds what, with one line for each piece."""
        pieces = sorted(self.pieces(shape), key=lambda piece: [(axis.start, axis.stop) for axis in piece[0]])
        rows = [("region", "shape", "ranks")]
        rows += [(show(region), str(shape_of(region)), _ranges(ranks)) for region, ranks in pieces]
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [f"{region:<{first}}  {size:<{second}}  {ranks}" for region, size, ranks in rows]
        return "\n".join([f"{tuple(shape)} as {self!r}", *lines])

    def to_json(self) -> str:
        record = _Record(self._mesh.shape, self._mesh.names, self._spec, self._partial)
        return msgspec.json.encode(record).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Layout:
        try:
            record = msgspec.json.decode(text, type=_Record)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise FormatError(f"cannot read a layout: {printable(str(error)[:300])}") from None
        return cls(Mesh(record.mesh, record.names), record.spec, record.partial)

    def __eq__(self, other: object) -> bool:
        return type(other) is Layout and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self._mesh, self._cuts, self._partial

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self._mesh, self._spec, self._partial)

    def __repr__(self) -> str:
        return f"Layout({self._mesh!r}, {self._spec}{f', partial={self._partial}' if self._partial else ''})"


def counts(values: Any, what: str) -> Shape:
    """`values` as a tuple of positive integers."""
    entries = _entries(values, what)
    if not all(hasattr(entry, "__index__") and type(entry) is not bool and entry > 0 for entry in entries):
        raise LayoutError(f"{what} must be positive integers, not {entries!r}")
    return tuple(map(operator.index, entries))


def _entries(values: Any, what: str) -> tuple[Any, ...]:
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise LayoutError(f"{what} must be a tuple, not {values!r}; one entry is written (entry,)")
    return tuple(values)


def _group(entry: Any) -> tuple[Any, ...]:
    """The mesh axes that one entry of a spec or a tensor map names."""
    return () if entry is None else tuple(entry) if isinstance(entry, tuple | list) else (entry,)


def _ranges(ranks: Sequence[int]) -> str:
    """Rising ranks with each run shortened: `0-3, 8`."""
    held = set(ranks)
    starts = [rank for rank in ranks if rank - 1 not in held]
    ends = [rank for rank in ranks if rank + 1 not in held]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
