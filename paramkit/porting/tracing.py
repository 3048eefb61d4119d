"""Recording what each layer of a model gives for one input."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from paramkit.backends.node import Watch
from paramkit.backends.protocol import Backend
from paramkit.checkpoints.save import save
from paramkit.conventions.recurrent import GATES
from paramkit.conventions.tables import CONVENTIONS
from paramkit.errors import FormatError, UnsupportedError
from paramkit.params.given import slot_of
from paramkit.plans.load import load
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import Array
from paramkit.values.names import KeyPath, dotted, printable

_MARK = "paramkit.porting.Trace"


@dataclass(repr=False)
class Trace:
    """`outputs` has the first tensor that each call of a layer returned, in the order that the calls ended.

    A layer is named by its canonical path. The whole model is "", and `returned` has all of its tensors.
    """

    inputs: list[Any]
    outputs: list[tuple[str, Array]]
    keywords: dict[str, Any] = field(default_factory=dict)
    returned: dict[str, Array] = field(default_factory=dict)  # by their dotted place in the result
    lost: list[int | str] = field(default_factory=list)  # the positions and keywords of inputs that could not be kept
    convention: str | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        save({"type": _MARK, **vars(self)}, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Trace":
        stored = load(path)
        names = [part.name for part in fields(Trace)]
        is_whole = isinstance(stored, dict) and stored.keys() == {"type", *names}
        if not is_whole or not isinstance(stored["type"], str) or stored["type"] != _MARK:
            raise FormatError(f"{printable(os.fspath(path))} holds no trace; write one with pk.porting.trace(...).save")
        return Trace(*[stored[name] for name in names])

    def __repr__(self) -> str:
        return f"<Trace of {len(self.outputs)} calls>"


def trace(model: Any, /, *inputs: Any, **keywords: Any) -> Trace:
    """Call `model` once, in the mode that it is in. NumPy arrays are passed as tensors of its framework."""
    walk = Walk(model, anything=True)
    if not callable(model) or not walk.tensors:
        raise UnsupportedError(
            f"expected a model that can be called and has tensors, found a {type(model).__qualname__}"
        )
    names: dict[int, str] = {}
    watched: dict[Watch, list[Any]] = {}
    for place in walk.models:
        name = dotted(tuple([key for index, key in enumerate(place.path) if index not in place.unnamed]))
        if name and place.node and place.node.watch and id(place.model) not in names:
            names[id(place.model)] = name
            watched.setdefault(place.node.watch, []).append(place.model)
    result = Trace([None] * len(inputs), [], convention=walk.tensors[0].convention)
    given: list[tuple[int | str, Any]] = [*enumerate(inputs), *keywords.items()]
    for key, value in given:
        try:
            if isinstance(key, int):
                result.inputs[key] = _kept(value)
            else:
                result.keywords[key] = _kept(value)
        except UnsupportedError:
            result.lost.append(key)
    recurrent = {
        slot.canonical_path()[:-1]: CONVENTIONS[slot.convention].state_first
        for slot in walk.tensors
        if slot.convention and slot.role and slot.role.kind in GATES
    }

    def tensors(name: str, output: Any) -> Iterator[tuple[str, Array]]:
        return tensors_in(_output_first(output, recurrent[name]) if name in recurrent else output)

    def record(layer: Any, output: Any) -> None:
        name = names.get(id(layer), "")
        if first := next(tensors(name, output), None):
            result.outputs.append((name, first[1]))

    backend = walk.tensors[0].backend
    with ExitStack() as watches:
        for watch, layers in watched.items():
            watches.enter_context(watch(layers, record))
        output = model(*[_native(x, backend) for x in inputs], **{k: _native(x, backend) for k, x in keywords.items()})
    record(model, output)
    result.returned = dict(tensors("", output))
    return result


def tensors_in(value: Any) -> Iterator[tuple[str, Array]]:
    """Each tensor in a nest of containers, with its place."""
    return ((dotted(path), values) for path, leaf in _leaves(value) if (values := _copied(leaf)) is not None)


def _leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if is_dataclass(value) and not isinstance(value, Mapping | type) and not slot_of(value):
        value = {part.name: getattr(value, part.name) for part in fields(value)}
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value


def _output_first(result: Any, state_first: bool) -> list[Any]:
    """A recurrent layer's output, h and c. Some cells return h twice, as their output and in their state."""
    leaves = [leaf for _, leaf in _leaves(result)]
    return list({id(leaf): leaf for leaf in (reversed(leaves) if state_first else leaves)}.values())


def _kept(value: Any) -> Any:
    """An input as plain data. Raises UnsupportedError where that could not stand in for it."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_kept, value))
    if type(value) is dict and all(type(key) in (int, str) for key in value):
        return {key: _kept(inner) for key, inner in value.items()}
    if (values := _copied(value)) is None:
        raise UnsupportedError(f"a trace cannot keep a {type(value).__qualname__}")
    return values


def _native(value: Any, backend: Backend) -> Any:
    if not any(isinstance(leaf, np.ndarray) for _, leaf in _leaves(value)):
        return value
    if type(value) in (list, tuple):
        return type(value)([_native(inner, backend) for inner in value])
    if type(value) is dict:
        return {key: _native(inner, backend) for key, inner in value.items()}
    is_convertible = isinstance(value, np.ndarray) and not backend.refuses(value.dtype)
    return load([value], backend=backend.name)[0] if is_convertible else value


def _copied(value: Any) -> Array | None:
    """A copy, since the next layer may work in place."""
    try:
        slot = slot_of(value)
        return np.asarray(slot.source()) if slot and not slot.backend.tag(value) else None
    except UnsupportedError:  # inside a JAX transformation, there are no values
        return None
