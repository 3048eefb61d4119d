"""Finding the parameters of a model, and those that a pattern names."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from paramkit.attrs import DEFAULT, Attrs
from paramkit.errors import OptionError, ParamkitError, UnsupportedError
from paramkit.params.initial import canonical_names
from paramkit.trees.slot import Slot
from paramkit.values import patterns
from paramkit.values.dtypes import Kind, limits

Changes = Mapping[str, Attrs | Mapping[str, Any]]


class Holder(NamedTuple):
    """One parameter, under each of its names."""

    slots: list[Slot]
    attrs: Attrs

    def names(self) -> list[str]:
        """Its own names, and then the canonical ones."""
        return [slot.name for slot in self.slots] + [name for slot in self.slots for name in canonical_names(slot)]

    def kind(self) -> Kind:
        return limits(self.slots[0].describe()[1]).kind


def holders(slots: Iterable[Slot]) -> list[Holder]:
    """The parameters that have a place for attributes. Names of one object are one parameter."""
    found: dict[int, Holder] = {}
    for slot in slots:
        if (attrs := slot.attrs()) is not None:
            key = id(slot.home if slot.home.kept else slot.tensor)
            if key in found:
                found[key].slots.append(slot)
            else:
                found[key] = Holder([slot], attrs)
    return list(found.values())


def bare_arrays(slots: Iterable[Slot], given: Changes | None) -> list[Holder]:
    """The arrays that are no buffers and have no place for attributes, each with what `given` says of it."""
    bare = [Holder([slot], DEFAULT) for slot in slots if slot.attrs() is None and not _is_buffer(slot)]
    new = {} if given is None else changed(bare, given, "bare array")
    return [Holder(holder.slots, new.get(index, DEFAULT)) for index, holder in enumerate(bare)]


def _is_buffer(slot: Slot) -> bool:
    """A mutable model would have made a parameter of it. An immutable one, as in Equinox, has only arrays."""
    node = slot.home.place and slot.home.place.node
    return slot.is_statistic() or bool(node and node.mutable)


def changed(found: list[Holder], rules: Changes, noun: str) -> dict[int, Attrs]:
    """The new attributes, by position, of each parameter that a rule names. The first rule that does so wins."""
    if not isinstance(rules, Mapping):
        raise OptionError(f"expected a mapping from patterns to pk.Attrs or to dicts of changes, found {rules!r}")
    names = [holder.names() for holder in found]
    known = {name for own in names for name in own}
    ranks, idle = patterns.assign({pattern: rank for rank, pattern in enumerate(rules)}, known)
    if idle:
        raise OptionError(f"no {noun} matches {', '.join(map(repr, idle))}; buffers and statistics have no attributes")
    ordered = list(rules.items())
    for pattern, change in ordered:  # also a rule that earlier ones hide
        _revised(DEFAULT, pattern, change)
    revisions: dict[tuple[Attrs, int], Attrs] = {}
    new = {}
    for index, own in enumerate(names):
        if matched := [ranks[name] for name in own if name in ranks]:
            key = old, rank = found[index].attrs, min(matched)
            new[index] = revisions.get(key) or revisions.setdefault(key, _revised(old, *ordered[rank]))
    return new


def _revised(attrs: Attrs, pattern: str, change: Any) -> Attrs:
    if isinstance(change, Attrs):
        return change
    if not isinstance(change, Mapping) or not all(isinstance(field, str) for field in change):
        raise UnsupportedError(
            f"{pattern}: expected pk.Attrs or a dict such as {{'trainable': False}}, found {change!r}"
        )
    try:
        return attrs.replace(**change)
    except ParamkitError as error:
        raise type(error)(f"{pattern}: {error}") from None
