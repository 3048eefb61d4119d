"""Finding the parameters of a model, and those that a pattern names."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from paramkit.attrs import DEFAULT, Attrs
from paramkit.backends.training import TrainsBareArrays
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
    if slot.is_statistic():
        return True
    if not ((place := slot.home.place) and place.node and place.node.mutable):
        return False
    backend: Any = slot.backend
    return not (_trains_bare_arrays(backend) and backend.holds_parameters(place.model, place.path))


@cache
def _trains_bare_arrays(backend: Any) -> bool:
    return isinstance(backend, TrainsBareArrays)


def changed(found: list[Holder], rules: Changes, noun: str) -> dict[int, Attrs]:
    """The new attributes, by position, of each parameter that a rule names. Each field follows its first rule."""
    if not isinstance(rules, Mapping):
        raise OptionError(f"expected a mapping from patterns to pk.Attrs or to dicts of changes, found {rules!r}")
    matches = _matches(found, rules, noun)
    for pattern, change in rules.items():
        _revised(DEFAULT, pattern, change)
    followed: set[str] = set()

    @cache
    def merged(old: Attrs, matched: tuple[str, ...]) -> Attrs:
        fields: dict[str, Any] = {}
        for pattern in matched:
            change = rules[pattern]
            if isinstance(change, Attrs):  # it sets every field that is left
                followed.add(pattern)
                old = change
                break
            if change.keys() - fields.keys():
                followed.add(pattern)
            fields = {**change, **fields}
        new = old.replace(**fields) if fields else old
        # A rule that only repeats an earlier one, as for the names of a tied parameter, is followed too.
        followed.update(p for p in matched if p not in followed and rules[p] and _revised(new, p, rules[p]) == new)
        return new

    new = {index: merged(found[index].attrs, tuple(matched)) for index, matched in matches.items()}
    if hidden := [pattern for pattern in rules if pattern not in followed]:
        raise OptionError(
            f"{', '.join(map(repr, hidden))} would set nothing, since each field follows the first rule that names it; "
            "name some fields, and put narrow patterns before wide ones"
        )
    return new


def _matches(found: list[Holder], rules: Changes, noun: str) -> dict[int, list[str]]:
    """The patterns, in order, that match the parameter at each position."""
    positions: dict[str, list[int]] = {}
    for index, holder in enumerate(found):
        for name in holder.names():
            positions.setdefault(name, []).append(index)
    matches: dict[int, list[str]] = {}
    idle = []
    for pattern in patterns.as_patterns(rules):
        names, unmatched = patterns.select(pattern, positions)
        idle += unmatched
        for index in {index for name in names for index in positions[name]}:
            matches.setdefault(index, []).append(pattern)
    if idle:
        raise OptionError(f"no {noun} matches {', '.join(map(repr, idle))}; buffers and statistics have no attributes")
    return matches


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
