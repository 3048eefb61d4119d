"""One parameter, on the real parameter object of its framework."""

from __future__ import annotations

import operator
from functools import partial
from types import FunctionType
from typing import Any, Self

import numpy as np

from paramkit.attrs import DEFAULT, Attrs
from paramkit.backends import registry
from paramkit.backends.protocol import Backend, Declaration
from paramkit.errors import DTypeError, LayoutError, LazyError, OptionError, UnsupportedError
from paramkit.init import Initializer, as_initializer
from paramkit.init.pending import Pending
from paramkit.params import given
from paramkit.params.assign import assign, check_shape, known, local_region, merged_shape
from paramkit.params.initial import check_seed, drawn_as, initial_values, pending_initializer
from paramkit.params.lazy import guard
from paramkit.params.piece import Piece, piece_backend
from paramkit.params.write import placement_of
from paramkit.sources.base import Source
from paramkit.sources.composite import part
from paramkit.sources.engine import materialize
from paramkit.trees.kinds import Holder
from paramkit.trees.slot import Kept, Slot, rebind
from paramkit.trees.walk import Walk
from paramkit.values.casting import Casting, check_casting, refusal
from paramkit.values.dtypes import Array, DType
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Region, shape_of, whole

_QUICK_BYTES = 1 << 20  # up to here one plain copy beats the engine's threads


class Parameter(Holder):
    """A parameter of `backend` that holds a copy of `data`: an array, a number, or `pk.initializer(...)`.

    With `layout` and `rank` it holds only that rank's piece of `data`.
    """

    __slots__ = ("_slot", "_ties")
    _slot: Slot

    def __init__(
        self,
        data: Any,
        name: str | None = None,
        *,
        backend: str = "numpy",
        attrs: Attrs | None = None,
        layout: Layout | None = None,
        rank: int | None = None,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise OptionError(f"a name is a string or None, not {name!r}")
        adapter = registry.get(backend)
        source = None if isinstance(data, Pending) else given.as_source(data)
        if source is None:
            declaration = Declaration(data.shape, data.dtype, data.init)
        else:
            declaration = Declaration(
                source.shape, given.dtype_alone(source) if given.is_python(data) else source.dtype
            )
        if layout is not None or rank is not None:
            adapter = _for_piece(adapter, layout, rank, declaration.shape)
        self._declare(adapter, name or "", declaration)
        if source is not None:
            assign(self._ties, source, "same_kind")
        if attrs is not None:
            self.attrs = attrs

    def _declare(self, backend: Backend, name: str, declaration: Declaration) -> None:
        if reason := backend.refuses(declaration.dtype):
            raise DTypeError(f"{name or 'the parameter'}: {reason}")
        tensor = backend.defer(backend.declare(declaration.shape, declaration.dtype, name or None), declaration)
        self._slot = Slot(name, (name,), tensor, backend)
        self._slot.kept = Kept(DEFAULT, declaration.init)
        self._ties = [self._slot]

    @classmethod
    def _over(cls, ties: list[Slot]) -> Self:
        parameter = cls.__new__(cls)
        parameter._slot, parameter._ties = ties[0], ties
        return parameter

    def _current(self) -> Slot:
        self._slot.refresh()
        return self._slot

    @property
    def name(self) -> str | None:
        return self._slot.name or None

    @property
    def shape(self) -> PartialShape | None:
        """The global shape. None is a size, or a whole shape, that is not known yet."""
        return self._current().describe()[0]

    @property
    def dtype(self) -> DType:
        return self._current().describe()[1]

    @property
    def initialized(self) -> bool:
        return self._current().describe()[2]

    @property
    def backend(self) -> str:
        return self._slot.backend.name

    @property
    def native(self) -> Any:
        """The framework's own object."""
        tensor = self._current().tensor
        return tensor.native if isinstance(tensor, Piece) else tensor

    @property
    def layout(self) -> Layout | None:
        placed = placement_of(self._current())
        return placed.layout if placed else None

    @property
    def attrs(self) -> Attrs:
        return self._current().attrs() or DEFAULT

    @attrs.setter
    def attrs(self, attrs: Attrs) -> None:
        slot = self._current()
        if not isinstance(attrs, Attrs):
            raise slot.about(UnsupportedError(f"expected pk.Attrs, found a {type(attrs).__qualname__}"))
        if slot.attrs() is None and attrs != DEFAULT:
            raise slot.about(UnsupportedError("a bare array or a buffer has no attributes; only parameters do"))
        for alias in self._ties:
            alias.set_attrs(attrs)

    def set_data(self, value: Any, *, slice_shape: bool = False, casting: Casting = "safe") -> Self:
        """Copy `value` into the parameter, which stays the same object on the same device.

        `slice_shape` says that the value is this rank's piece or, with no layout, that the parameter takes its shape.
        """
        check_casting(casting)
        slot = self._slot
        slot.refresh()
        shape, dtype, filled = slot.describe()
        if (
            filled
            and type(value) is np.ndarray
            and value.shape == shape
            and value.dtype == dtype
            and _copied(slot, value)
        ):
            return self
        if initializer := _initializer_in(value):
            self._set_initializer(initializer, slice_shape, casting)
        elif not filled:
            raise slot.about(LazyError("it is lazy and takes no values from set_data; call init_data(value)"))
        else:
            source = given.as_source(value, dtype)
            assign(self._ties, source, "same_kind" if given.is_python(value) else casting, slice_shape)
        return self

    def _set_initializer(self, value: Pending | Initializer, slice_shape: bool, casting: Casting) -> None:
        slot = self._slot
        declaration = self._declaration(value, slice_shape, casting)
        if slot.describe()[2]:
            # Unlike init_data, this has no seed to pass, so an unnamed parameter takes no random values.
            assign(self._ties, self._drawn(declaration, None), "safe", slice_shape and self.layout is None)
        else:
            self._defer(declaration)
            if (place := slot.home.place) and place.node and place.node.guard:
                guard(Walk(place.model))  # or a first call would let the framework fill it with values of its own
        if slot.home.kept:
            slot.home.kept.init = declaration.init

    def _declaration(self, value: Pending | Initializer, slice_shape: bool, casting: Casting) -> Declaration:
        """What the parameter becomes under `value`, checked as an array of its shape and dtype would be."""
        slot = self._slot
        shape, dtype, _ = slot.describe()
        if isinstance(value, Initializer):
            return Declaration(shape, dtype, value)
        region = local_region(slot) if slice_shape else None
        if region is not None:
            check_shape(slot, shape_of(region), value.shape, "the initialiser has")
        else:
            shape = value.shape if slice_shape else merged_shape(slot, shape, value.shape)
        if reason := refusal(value.dtype, dtype, casting):
            raise slot.about(DTypeError(reason))
        return Declaration(shape, dtype, value.init)

    def _defer(self, declaration: Declaration) -> None:
        slot = self._slot
        if slot.backend.is_replaced(slot.tensor, True) and not slot.is_replaceable():
            raise slot.about(UnsupportedError("no mutable container holds it; give pk.initialize a rule for it"))
        successor = slot.backend.defer(slot.tensor, declaration)
        if successor is not slot.tensor:
            rebind((alias, successor) for alias in self._ties)

    def _drawn(self, declaration: Declaration, seed: int | None) -> Source:
        slot = drawn_as(self._ties)
        if seed is None and not slot.name and declaration.init and declaration.init.random:
            raise OptionError(
                "random values depend on the name, so every unnamed parameter would get the same ones; "
                "give it a name, or call init_data(seed=...) while it is lazy"
            )
        return initial_values(slot, known(slot, declaration.shape), declaration.dtype, seed or 0, declaration.init)

    def init_data(self, value: Any = None, *, seed: int | None = None) -> Self:
        """Fill a lazy parameter with `value`, or from its initialiser. A filled one is left as it is."""
        slot = self._current()
        shape, dtype, filled = slot.describe()
        if filled:
            if value is not None:
                raise slot.about(LazyError("it already has values; change them with set_data"))
            return self
        seed = seed if seed is None else check_seed(seed)
        if value is None:
            declaration = Declaration(shape, dtype, pending_initializer(slot))
            if not declaration.init and (seed is None or not slot.role) and self._filled_by_framework(shape):
                return self
        elif initializer := _initializer_in(value):
            declaration = self._declaration(initializer, False, "safe")
        else:
            assign(self._ties, given.as_source(value, dtype), "same_kind" if given.is_python(value) else "safe")
            return self
        assign(self._ties, self._drawn(declaration, seed), "safe")
        return self

    def _filled_by_framework(self, shape: PartialShape | None) -> bool:
        known(self._slot, shape)
        return self._slot.backend.run_own_initializer(self._slot.tensor)

    def numpy(self) -> Array:
        """A copy of the whole value. It never communicates, so it raises if other processes hold pieces."""
        source = given.filled_source(self._current())
        try:
            return np.asarray(source)
        except LayoutError as error:
            raise self._slot.about(error) from None

    def shards(self) -> list[tuple[Region, Array]]:
        """A copy of each distinct piece that this process holds, with its region."""
        slot = self._current()
        source = given.filled_source(slot)
        regions = placed.regions if (placed := placement_of(slot)) else [whole(source.shape)]
        return [(region, materialize(part(source, region))) for region in regions]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return given.filled_source(self._current()).__array__(dtype, copy)

    def __repr__(self) -> str:
        state = "" if self.initialized else ", lazy"
        return f"Parameter({self.name!r}, shape={self.shape}, dtype={self.dtype}, backend={self.backend!r}{state})"


def _initializer_in(value: Any) -> Pending | Initializer | None:
    """A number is a value here, and no constant initialiser."""
    if isinstance(value, Pending):
        return value
    return as_initializer(value) if isinstance(value, Initializer | str | FunctionType | partial) else None


def _copied(slot: Slot, value: Array) -> bool:
    """The short way for a small array that needs no cast. NumPy copies an overlapping source first."""
    backend, tensor = slot.backend, slot.tensor
    if value.nbytes > _QUICK_BYTES or backend.obstacle(tensor, False):
        return False
    memory = backend.memory(tensor)
    if memory is None or not memory.flags.c_contiguous:
        return False
    memory[...] = value
    backend.wrote((tensor,))
    return True


def _for_piece(inner: Backend, layout: Any, rank: Any, shape: Any) -> Backend:
    if not isinstance(layout, Layout) or not hasattr(rank, "__index__"):
        raise LayoutError(f"a piece needs both a pk.Layout and a rank, found layout={layout!r} and rank={rank!r}")
    if None in shape or layout.partial:
        raise LayoutError(
            f"a piece needs a fully known shape and a layout with no pending sum, found {shape} and {layout}"
        )
    layout.region(shape, rank)
    return piece_backend(inner.name, layout, len(layout.spec), operator.index(rank))


def wrap(native: Any) -> Parameter:
    """A view of a framework's parameter or tensor. Nothing is copied."""
    if isinstance(native, Parameter):
        return native
    slot = given.slot_of(native)
    if slot is None:
        raise UnsupportedError(
            f"expected a tensor or a parameter, found a {type(native).__qualname__}; "
            "use pk.parameters for a model, and pk.Parameter to make one from other data"
        )
    slot.name = slot.backend.own_name(native) or ""
    slot.describe()
    placement_of(slot)
    return Parameter._over([slot])
