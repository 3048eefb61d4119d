"""Taking the tensors out of nested data, and putting others back."""

import operator
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from paramkit.backends import registry
from paramkit.backends.node import Node, Stateful
from paramkit.errors import ShapeError, TreeError, UnsupportedError
from paramkit.sources.scans import same_values
from paramkit.trees.flatten import flatten, follow, get, leaves_if_alike, route_to, wrapping_of
from paramkit.trees.kinds import Leaf, kind_of
from paramkit.values.names import KeyPath, distinct_names, dotted, printable


class TensorTree:
    """A view of the tensors in `data`, depth first in insertion order.

    With `backend`, only that framework's tensors count and any others are constants. Mutable containers are
    changed in place and immutable ones are rebuilt, so read the result from `.data`.
    """

    def __init__(self, data: Any, backend: str | None = None) -> None:
        self._data = data
        self._backend = None if backend is None else registry.get(backend)
        self._cleared_shapes: list[Any] | None = None
        self._study()

    @property
    def data(self) -> Any:
        return self._data

    def _study(self) -> list[Any]:
        leaves, self._structure = flatten(self._data, into_models=True)
        self._types = list(map(type, leaves))
        self._places = self._tensor_places(self._data, leaves, self._structure)
        self._others = sorted(set(range(len(leaves))).difference(self._places))
        self._route = route_to(self._structure, self._places)
        self._constants = [leaves[place] for place in self._others]
        return leaves

    def _record(self) -> list[Any]:
        """Look at the data again, since its owner may have changed it. Returns the tensors."""
        if self._cleared_shapes is not None:
            return []
        leaves = leaves_if_alike(self._data, self._structure)
        if leaves is None or list(map(type, leaves)) != self._types:
            leaves = self._study()
        self._constants = [leaves[place] for place in self._others]
        return self._tensors_among(leaves)

    def _tensors_among(self, leaves: list[Any]) -> list[Any]:
        return [leaves[place] for place in self._places] if self._others else leaves

    def _tensor_places(self, data: Any, leaves: list[Any], structure: Any) -> list[int]:
        kinds = {cls: kind_of(cls) for cls in set(map(type, leaves))}
        if strange := {cls for cls, kind in kinds.items() if kind is Leaf.UNSUPPORTED or isinstance(kind, Stateful)}:
            for leaf, path in zip(leaves, structure.paths(), strict=True):
                # A class, such as np.float32, holds no tensors.
                if type(leaf) in strange and not isinstance(leaf, type) and not _is_in_model(data, path):
                    raise UnsupportedError(
                        f"{_shown(path)} is a {type(leaf).__qualname__}, which is no tensor, container or plain value; "
                        "describe its class with pk.register_node"
                    )
        wanted = {
            cls
            for cls, kind in kinds.items()
            if kind is self._backend
            or (not self._backend and (kind in (Leaf.HOLDER, Leaf.SOURCE) or not isinstance(kind, Leaf | tuple)))
        }
        return [place for place, leaf in enumerate(leaves) if type(leaf) in wanted]

    def tensors(self) -> list[Any]:
        """The tensors themselves, repeats included. After `clear` there are none."""
        return self._record()

    def paths(self) -> list[str]:
        """The dotted name of each place for a tensor."""
        self._record()
        paths = self._structure.paths()
        return distinct_names([paths[place] for place in self._places])

    def replace(self, tensors: Iterable[Any]) -> Any:
        """Put `tensors` where `tensors()` found its own, and return the data."""
        tensors, old = list(tensors), self._record()
        if len(tensors) != len(self._places):
            raise TreeError(f"expected {len(self._places)} tensors, found {len(tensors)}")
        return self._put(tensors, old)

    def update(self, data: Any, strict: bool = True, check: bool = True) -> Any:
        """Take the tensors of `data`, which has the same structure, and return this tree's own data.

        Shapes must agree. A constant that differs is an error, or if not `strict` a warning, and is never copied.
        `check=False` compares only the structure, and which leaves are tensors.
        """
        old = self._record()
        changes: list[str] = []
        if (leaves := leaves_if_alike(data, self._structure)) is None:
            leaves, structure = flatten(data, into_models=True)
            changes = list(_differences(self._structure, structure, ()))
            by_path = dict(zip(structure.paths(), leaves, strict=True))
            leaves = [by_path[path] for path in self._structure.paths()]
        if list(map(type, leaves)) != self._types:
            self._check_places(data, leaves)
        if check:
            self._check_shapes(leaves, self._cleared_shapes or list(map(_shape, old)))
            if changes := changes + list(self._changed_constants(leaves)):
                if strict:
                    raise TreeError("; ".join(changes) + "; strict=False keeps the recorded constants")
                warnings.warn("; ".join(changes) + "; the recorded constants are kept", stacklevel=2)
        return self._put(self._tensors_among(leaves), old)

    def _check_places(self, data: Any, leaves: list[Any]) -> None:
        for place in sorted(set(self._tensor_places(data, leaves, self._structure)) ^ set(self._places)):
            was, now = ("a tensor", "a constant") if place in self._places else ("a constant", "a tensor")
            raise TreeError(f"{self._name(place)} was {was}, and is now {now}: {type(leaves[place]).__qualname__}")

    def _check_shapes(self, leaves: list[Any], shapes: list[Any]) -> None:
        for place, shape in zip(self._places, shapes, strict=True):
            if _shape(leaves[place]) != shape:
                raise ShapeError(f"{self._name(place)}: expected shape {shape}, found {_shape(leaves[place])}")

    def _changed_constants(self, leaves: list[Any]) -> Iterator[str]:
        for place, old in zip(self._others, self._constants, strict=True):
            if (new := leaves[place]) is not old and not _equal(old, new):
                yield f"the constant {self._name(place)} changed from {old!r:.60} to {new!r:.60}"

    def clear(self) -> Any:
        """Put None in every tensor's place, and return the data. `replace` or `update` fills it again."""
        if self._cleared_shapes is None:
            old = self._record()
            self._put([None] * len(old), old)
            self._cleared_shapes = list(map(_shape, old))
        return self._data

    def _put(self, tensors: list[Any], old: list[Any]) -> Any:
        visited: list[Any] = []
        try:
            self._data = follow(self._data, self._route, tensors, visited)
        except (TypeError, AttributeError) as error:
            self._data = follow(self._data, self._route, old or [None] * len(tensors), [])
            raise UnsupportedError(
                f"a container refused its tensor: {error}; to change a model, use pk.load"
            ) from error
        if len(set(map(id, visited))) < len(visited) and not self._holds(tensors):
            self._data = follow(self._data, self._route, old or [None] * len(tensors), [])
            raise TreeError("one container is in the tree twice, and cannot take two different tensors; copy it")
        self._cleared_shapes = None
        return self._data

    def _holds(self, tensors: list[Any]) -> bool:
        leaves = leaves_if_alike(self._data, self._structure)
        return not leaves or all(map(operator.is_, tensors, self._tensors_among(leaves)))

    def _name(self, place: int) -> str:
        return _shown(self._structure.paths()[place])


def _shown(path: KeyPath) -> str:
    return printable(dotted(path)) if path else "the root"


def _differences(old: Any, new: Any, path: KeyPath) -> Iterator[str]:
    """Raises if the structures differ in more than key order. Yields the wrappers whose own data changed."""
    if old.type is not new.type:
        was, now = (f"a {s.type.__qualname__}" if s.type else "a leaf" for s in (old, new))
        raise TreeError(f"{_shown(path)} was {was}, and is now {now}")
    before, after = (dict(zip(s.entries(), s.children(), strict=True)) for s in (old, new))
    if before.keys() != after.keys():
        lost, gained = ([key for key in a if key not in b] for a, b in ((before, after), (after, before)))
        raise TreeError(f"{_shown(path)} has other children: it lost {lost} and gained {gained}")
    if old.type and wrapping_of(old) != wrapping_of(new):
        yield f"the data of the wrapper at {_shown(path)} changed"
    for key, child in before.items():
        if child != after[key]:
            yield from _differences(child, after[key], (*path, key))


def _is_in_model(data: Any, path: KeyPath) -> bool:
    """A model's functions and settings are constants, whatever their type."""
    kinds = (kind_of(type(get(data, path[:depth]))) for depth in range(len(path)))
    return any(isinstance(kind, Node) and kind.convention for kind in kinds)


def _shape(tensor: Any) -> Any:
    shape = getattr(tensor, "shape", None)
    return shape if shape is None else tuple(shape)


def _equal(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    backend = kind_of(type(old))
    if isinstance(backend, Leaf | tuple):
        return bool(old == new or (old != old and new != new))
    if isinstance(old, np.ndarray):
        return old.dtype == new.dtype and np.array_equal(old, new, equal_nan=old.dtype.kind in "fc")
    a, b = backend.source(old), backend.source(new)
    return (a.shape, a.dtype) == (b.shape, b.dtype) and same_values(a, b)
