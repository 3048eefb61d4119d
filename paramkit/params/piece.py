"""One rank's piece of a sharded tensor, held on any backend with no process group."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from paramkit.attrs import Attrs
from paramkit.backends import registry
from paramkit.backends.protocol import Backend, Declaration, Draft, Spec
from paramkit.sources.base import Source
from paramkit.sources.held import Held, Placement
from paramkit.values.dtypes import Array, DType
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Region, Shape, shape_of


@dataclass(eq=False)
class Piece:
    """`native` is an ordinary parameter that has the piece's shape."""

    native: Any
    shape: Shape


class PieceBackend(Backend):
    """Presents a Piece of `inner`'s as the whole tensor, of which only one region is at hand."""

    def __init__(self, inner: Backend, layout: Layout, rank: int) -> None:
        self.name, self._inner, self._layout, self._rank = inner.name, inner, layout, rank
        self._placements: dict[Shape, Placement] = {}

    def _placed(self, shape: Shape) -> Placement:
        if shape not in self._placements:
            self._placements[shape] = Placement.of_rank(self._layout, shape, self._rank)
        return self._placements[shape]

    def _region(self, shape: Shape) -> Region:
        return self._placed(shape).regions[0]

    def owns(self, cls: type) -> bool:
        return cls is Piece

    def describe(self, tensor: Piece) -> Spec:
        return (tensor.shape, *self._inner.describe(tensor.native)[1:])

    def source(self, tensor: Piece) -> Source:
        local = self._inner.source(tensor.native)
        return Held(tensor.shape, local.dtype, self._placed(tensor.shape), [local])

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Piece:
        whole: Any = shape
        return Piece(self._inner.declare(shape_of(self._region(whole)), dtype, name), whole)

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        return self._inner.allocate(shape_of(self._region(shape)), dtype, device)

    def install(self, tensor: Piece, values: Any) -> Piece:
        tensor.native = values
        return tensor

    def draft(self, tensor: Piece, shape: Shape, dtype: DType, device: Any) -> Draft:
        inner, native, region = self._inner, tensor.native, self._region(shape)
        memory = inner.memory(native) if inner.describe(native)[2] else None
        if memory is not None:
            inner.wrote([native])
            return Draft(((region, memory),), lambda: tensor)
        ((_, out),), finish = inner.draft(native, shape_of(region), dtype, device)
        return Draft(((region, out),), lambda: self.install(tensor, finish()))

    def refuses(self, dtype: DType) -> str | None:
        return self._inner.refuses(dtype)

    def obstacle(self, tensor: Piece, renewing: bool) -> str | None:
        return self._inner.obstacle(tensor.native, renewing)

    def identity(self, tensor: Piece) -> Hashable | None:
        return self._inner.identity(tensor.native)

    def cast(self, out: Array, values: Array) -> None:
        self._inner.cast(out, values)

    def placement(self, tensor: Piece) -> Placement:
        return self._placed(tensor.shape)

    def attrs(self, tensor: Piece) -> Attrs | None:
        return self._inner.attrs(tensor.native)

    def set_attrs(self, tensor: Piece, attrs: Attrs) -> None:
        self._inner.set_attrs(tensor.native, attrs)

    def pending(self, tensor: Piece) -> Declaration | None:
        local = self._inner.pending(tensor.native)
        return local and local._replace(shape=tensor.shape)

    def defer(self, tensor: Piece, pending: Declaration | None) -> Piece:
        local = pending and pending._replace(shape=shape_of(self._region(tensor.shape)))
        return self.install(tensor, self._inner.defer(tensor.native, local))


@lru_cache(maxsize=1024)
def piece_backend(name: str, layout: Layout, axes: int, rank: int) -> PieceBackend:
    """Shared by the parameters that are placed alike. `axes` tells apart equal layouts with more trailing Nones."""
    return PieceBackend(registry.get(name), layout, rank)
