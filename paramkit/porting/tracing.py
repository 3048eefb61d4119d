"""Recording what each layer of a model gives for one input."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from paramkit.backends.node import Watch
from paramkit.backends.protocol import Backend
from paramkit.checkpoints.save import save
from paramkit.errors import FormatError, UnsupportedError
from paramkit.params.given import slot_of
from paramkit.plans.load import load
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import Array
from paramkit.values.names import dotted, printable

_MARK = "paramkit.porting.Trace"


@dataclass(repr=False)
class Trace:
    """`outputs` has the first tensor that each call of a layer returned, in the order that the calls ended.

    A layer is named by its canonical path, and the whole model by "".
    """

    inputs: list[Array]
    outputs: list[tuple[str, Array]]

    def save(self, path: str | os.PathLike[str]) -> None:
        save({"type": _MARK, "inputs": self.inputs, "outputs": self.outputs}, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Trace":
        stored = load(path)
        if not isinstance(stored, dict) or not isinstance(stored.get("type"), str) or stored["type"] != _MARK:
            raise FormatError(f"{printable(os.fspath(path))} holds no trace; write one with pk.porting.trace(...).save")
        return Trace(stored["inputs"], stored["outputs"])

    def __repr__(self) -> str:
        return f"<Trace of {len(self.outputs)} calls>"


def trace(model: Any, /, *inputs: Any, **keywords: Any) -> Trace:
    """Call `model` once, in the mode that it is in. NumPy arrays are passed as tensors of its framework."""
    walk = Walk(model, anything=True)
    if not callable(model) or not walk.tensors:
        raise UnsupportedError(f"expected a model that can be called, found a {type(model).__qualname__}")
    names: dict[int, str] = {}
    watched: dict[Watch, list[Any]] = {}
    for place in walk.models:
        name = dotted(tuple([key for index, key in enumerate(place.path) if index not in place.unnamed]))
        if name and place.node and place.node.watch and id(place.model) not in names:
            names[id(place.model)] = name
            watched.setdefault(place.node.watch, []).append(place.model)
    result = Trace([values for value in inputs if (values := _first_tensor(value)) is not None], [])

    def record(layer: Any, output: Any) -> None:
        if (values := _first_tensor(output)) is not None:
            result.outputs.append((names.get(id(layer), ""), values))

    backend = walk.tensors[0].backend
    with ExitStack() as watches:
        for watch, layers in watched.items():
            watches.enter_context(watch(layers, record))
        output = model(*[_native(x, backend) for x in inputs], **{k: _native(x, backend) for k, x in keywords.items()})
    record(model, output)
    return result


def _native(value: Any, backend: Backend) -> Any:
    is_convertible = isinstance(value, np.ndarray) and not backend.refuses(value.dtype)
    return load([value], backend=backend.name)[0] if is_convertible else value


def _first_tensor(value: Any) -> Array | None:
    """A copy, since the next layer may work in place."""
    if isinstance(value, Mapping | list | tuple):
        found = map(_first_tensor, value.values() if isinstance(value, Mapping) else value)
        return next((values for values in found if values is not None), None)
    try:
        slot = slot_of(value)
        return np.asarray(slot.source()) if slot and not slot.backend.tag(value) else None
    except UnsupportedError:  # inside a JAX transformation, there are no values
        return None
