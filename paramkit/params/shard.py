"""Turning a model's parameters into its framework's sharded ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

from paramkit.errors import LayoutError, OptionError, ParamkitError, UnsupportedError
from paramkit.params.assign import known
from paramkit.params.commit import create
from paramkit.params.write import placement_of
from paramkit.sources.base import Source
from paramkit.sources.composite import part
from paramkit.sources.integrity import origins
from paramkit.trees.slot import Slot, rebind, tie_groups
from paramkit.trees.walk import Walk
from paramkit.values import patterns
from paramkit.values.layout import Layout
from paramkit.values.names import listed, shown

Model = TypeVar("Model")

_BATCH_BYTES = 32 << 20  # of tensors that exist twice, whole and in pieces


class _Change(NamedTuple):
    ties: list[Slot]
    stand_in: Any  # lazy and sharded
    values: Source | None


def shard(model: Model, layouts: Mapping[str, Layout | None]) -> Model:
    """Give the parameters that the patterns match their layouts. The first match wins, and None leaves one as it is.

    A lazy parameter stays lazy. Of a filled one, each process keeps its pieces of its own values: nothing is sent.
    """
    walk = Walk(model)
    for state in walk.states:
        if state.rule.members:
            raise UnsupportedError(f"{shown(state.name)} is an optimiser; shard the model first, and then make it")
    chosen, idle = patterns.assign(
        layouts, {slot.name for slot in walk.tensors if slot.place and slot.place.root is walk.root}
    )
    if wrong := [pattern for pattern, layout in layouts.items() if not isinstance(layout, Layout | None)]:
        raise OptionError(f"expected a pk.Layout for {wrong[0]!r}; pk.layouts.from_native converts a framework's own")
    if idle:
        raise OptionError(f"no parameter matches the pattern {', '.join(map(repr, idle))}")
    changes, errors = [], []
    for ties in tie_groups(walk.tensors).values():
        try:
            changes += _checked(ties, [layout for slot in ties if (layout := chosen.get(slot.name))])
        except ParamkitError as error:
            errors.append(error)
    if errors:
        raise type(errors[0])("nothing was sharded:\n  " + "\n  ".join(map(str, errors)))
    changes.reverse()
    while changes:
        _apply(_next_batch(changes))
    return cast(Model, walk.root.value)


def _checked(ties: list[Slot], layouts: list[Layout]) -> list[_Change]:
    """The one change that a tensor needs, if any."""
    if len(set(layouts)) > 1:
        raise LayoutError(f"{listed([slot.name for slot in ties])} are tied, but are given different layouts")
    slot = ties[0]
    if not layouts or ((placed := placement_of(slot)) and placed.layout == layouts[0]):
        return []
    backend, layout = slot.backend, layouts[0]
    shape, dtype, filled = slot.describe()
    sizes, values = known(slot, shape), slot.source() if filled else None
    try:
        if layout.partial:
            raise LayoutError(f"a parameter holds values, not the pending sum of {layout!r}")
        if reason := backend.obstacle(slot.tensor, False):
            raise UnsupportedError(reason)
        stand_in = backend.stand_in(slot.tensor, layout, sizes, dtype)
        if values and placed and (wanted := backend.placement(stand_in)):
            for region in wanted.regions:
                list(origins(part(values, region)))
    except ParamkitError as error:
        raise slot.about(error) from None
    return [_Change(ties, stand_in, values)]


def _next_batch(changes: list[_Change]) -> list[_Change]:
    batch, nbytes = [], 0
    while changes and nbytes < _BATCH_BYTES:
        batch.append(change := changes.pop())
        nbytes += change.values.nbytes if change.values else 0
    return batch


def _apply(batch: list[_Change]) -> None:
    filled = {change.values: change for change in batch if change.values}

    def draft(values: Source) -> Any:
        ties, stand_in, _ = filled[values]
        return ties[0].backend.draft(stand_in, values.shape, values.dtype, None)

    made = dict(zip(filled, create(list(filled), draft, None), strict=True))
    successors, kept = [], []
    for ties, stand_in, values in batch:
        first = ties[0]
        backend, attrs = first.backend, first.attrs()
        pending = None if values else backend.pending(first.tensor)
        successor = backend.adopt(first.tensor, made[values] if values else stand_in)
        successor = backend.defer(successor, pending) if pending else successor
        successors += [(slot, successor) for slot in ties if slot.tensor is not successor]
        kept.append((first, attrs))
    rebind(successors)
    for slot, attrs in kept:
        if attrs is not None and slot.attrs() != attrs:
            slot.set_attrs(attrs)
