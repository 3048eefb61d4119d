"""A running average of weights."""

from functools import cache
from typing import Any

import numpy as np

from paramkit.backends.node import Stateful
from paramkit.backends.training import Trains
from paramkit.checkpoints.checkpoint import LiveCheckpoint, NotedEntries
from paramkit.errors import OptionError, ShapeError, TreeError
from paramkit.params.given import filled_source, slot_of
from paramkit.sources.base import Source
from paramkit.training.selection import Changes, Holder, bare_arrays, holders
from paramkit.trees.kinds import KINDS
from paramkit.trees.slot import Slot
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import Kind
from paramkit.values.names import listed
from paramkit.values.numbers import real


class Average:
    """An exponential average of weights that starts at the present ones, or with `decay=None` their plain mean.

    It covers the parameters whose `model_average` is True, and the trainable ones where it is None. `attrs` gives
    attributes by pattern to bare arrays. It can be saved and loaded as part of a tree.
    """

    def __init__(self, model: Any, decay: float | None = 0.999, *, attrs: Changes | None = None) -> None:
        if decay is not None and real(decay, "decay", 0) >= 1:
            raise OptionError(f"decay must be below 1, or None for a plain mean, not {decay}")
        slots = Walk(model, anything=True).tensors
        chosen = [holder.slots for holder in holders(slots) + bare_arrays(slots, attrs) if _is_covered(holder)]
        if not chosen:
            raise OptionError("no parameter is averaged; set model_average=True on some")
        for ties in chosen:
            filled_source(ties[0])
        self.decay, self.count = decay if decay is None else float(decay), 0
        self._firsts = {slot.name: ties[0].name for ties in chosen for slot in ties}
        self._means = {ties[0].name: _values(ties[0]) * 1 for ties in chosen}

    @property
    def names(self) -> list[str]:
        """The parameters that it covers."""
        return list(self._firsts)

    def update(self, model: Any) -> None:
        """Take in the present weights. Call it after each step of the optimiser."""
        slots = self._slots(model)
        share = 1 / (self.count + 1) if self.decay is None else 1 - self.decay
        for name, mean in self._means.items():
            self._means[name] = mean + (_values(slots[name]) - mean) * share
        self.count += 1

    def weights(self, model: Any) -> dict[str, Source]:
        """The whole of `model` with the averages in their places, for `pk.load` or `pk.save`."""
        sources = {}
        for name, slot in self._slots(model).items():
            mean = slot_of(self._means[self._firsts[name]]) if name in self._firsts else None
            sources[name] = source = filled_source(mean or slot)
            source.convention, source.role = slot.convention, slot.role
        return NotedEntries(sources, LiveCheckpoint(model).notes, {})

    def _slots(self, model: Any) -> dict[str, Slot]:
        slots = {slot.name: slot for slot in Walk(model, anything=True).tensors}
        if missing := [name for name in self._firsts if name not in slots]:
            raise TreeError(f"the model lacks {listed(missing)}; pass the one that the average was made for")
        for name, mean in self._means.items():
            if (shape := slots[name].describe()[0]) != tuple(mean.shape):
                raise slots[name].about(ShapeError(f"the average has shape {tuple(mean.shape)}, and the model {shape}"))
        return slots

    def _state(self) -> dict[str, Any]:
        return {"count": self.count, "means": dict(self._means)}

    def _restore(self, state: dict[str, Any]) -> None:
        self.count, self._means = state["count"], state["means"]


KINDS[Average] = Stateful(Average._state, Average._restore)


def _is_covered(holder: Holder) -> bool:
    attrs = holder.attrs
    return (attrs.trainable if attrs.model_average is None else attrs.model_average) and holder.kind() >= Kind.FLOAT


def _values(slot: Slot) -> Any:
    """On the parameter's own device where its framework can compute. Half precision would lose small updates."""
    backend: Any = slot.backend
    if trains := _as_trains(backend):
        return trains.detached(slot.tensor)
    values = np.asarray(slot.source())
    return values.astype(np.float32) if values.itemsize < 4 else values


@cache
def _as_trains(backend: Any) -> Trains | None:
    return backend if isinstance(backend, Trains) else None
