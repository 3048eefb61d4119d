"""Giving every entry a convention, and wording what only the caller can settle."""

import json
import re
from collections.abc import Mapping, Sequence

from paramkit.checkpoints import readings
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.readings import Readings
from paramkit.conventions.stated import ORIENTED
from paramkit.conventions.tables import CANONICAL, COMPOSITES, CONVENTIONS, holders, leaves_of
from paramkit.conventions.translate import same_arrangement
from paramkit.errors import OptionError, ParamkitError
from paramkit.sources.base import Source
from paramkit.values.names import listed, printable

_MOST_PATTERNS = 24
# Only for the option that an error suggests: a name never decides a role.
_HINTS = {
    "embedding": "emb|wte|wpe",
    "conv_transpose": "deconv|upconv|transp",
    "prelu": "relu|act",
    "layer_norm": "",
    "as_is": "[ih]2h_weight",
}


def by_convention(
    checkpoint: Checkpoint, sources: Mapping[str, Source], stated: Mapping[str, str], assumed: str
) -> dict[str, Readings]:
    """The readings of `sources`, for each convention among them. Unlabelled ones are in `assumed`."""
    parts: dict[str, dict[str, Source]] = {}
    for name, source in sources.items():
        parts.setdefault(source.convention or assumed, {})[name] = source
    roleless = {name for name in checkpoint.notes.attrs if name in sources and sources[name].convention}
    return {convention: readings.read(part, convention, stated, roleless) for convention, part in parts.items()}


def unlabelled_convention(checkpoint: Checkpoint, wanted: str, stated: Mapping[str, str], *, trust: bool) -> str:
    """The convention to read unlabelled entries in: that of the others, else `wanted` or torch's, whichever fits.

    Where both fit and differ, `trust` takes `wanted`, and otherwise that is an error.
    """
    bare = {name: source for name, source in checkpoint.items() if not source.convention}
    if len(labels := {source.convention for source in checkpoint.values()} - {None}) == 1:
        return str(labels.pop())
    chosen = wanted
    if wanted != CANONICAL:
        own, canonical = (_usual_names(bare, convention, stated) for convention in (wanted, CANONICAL))
        if len(canonical) > len(own):
            chosen = CANONICAL
        elif len(canonical) == len(own) and not trust and (moved := _rearranged(bare, stated, CANONICAL, wanted)):
            raise OptionError(
                f"{checkpoint.label} names no convention, and fits both {wanted} and {CANONICAL}, which store "
                f'{listed(moved, 4)} differently; say which it has, as in source_convention="{CANONICAL}"'
            )
    if not trust:
        _refuse_foreign_names(checkpoint.label, bare, chosen, stated)
    return chosen


def _usual_names(sources: Mapping[str, Source], convention: str, stated: Mapping[str, str]) -> set[str]:
    """The entries that make up layers of `convention`, under the names that it would itself give them."""
    try:
        groups = readings.read(sources, convention, stated).groups
    except ParamkitError:  # a stated role that it lacks
        return set()
    return {
        name
        for group in groups
        for reading in group
        for name, role in reading.items()
        if role.kind in COMPOSITES
        or any(f".{name}".endswith(f".{leaf}") for leaf, _ in holders(convention, role.kind, leaves_of(role)[0])[:1])
    }


def _rearranged(sources: Mapping[str, Source], stated: Mapping[str, str], given: str, wanted: str) -> list[str]:
    """The entries whose values, if they are in the convention `given`, `wanted` would store differently."""
    moved = {
        name: None
        for group in readings.read(sources, given, stated).groups
        for reading in group
        for name, role in reading.items()
        if stated.get(name) not in ORIENTED  # which says how it lies in any convention
        and not any(same_arrangement(role, held) for _, held in holders(wanted, role.kind, leaves_of(role)[0]))
    }
    return list(moved)


def _spelt_in(convention: str) -> set[str]:
    return {leaf for table in CONVENTIONS[convention].simple.values() for leaf in table}


def _refuse_foreign_names(label: str, sources: Mapping[str, Source], chosen: str, stated: Mapping[str, str]) -> None:
    strange = {name.rpartition(".")[2] for name in sources.keys() - stated.keys()} - _spelt_in(chosen)
    rivals = [convention for convention in CONVENTIONS if strange & _spelt_in(convention)]
    explained = _usual_names(sources, chosen, stated) if rivals else set()
    for rival in rivals:
        theirs = _usual_names(sources, rival, stated)
        gained = sorted(theirs - explained)
        telling = [name for name in gained if name.rpartition(".")[2] in strange]
        if not telling:
            continue
        misread = _rearranged(sources, stated, rival, chosen) + (gained if len(theirs) > len(explained) else [])
        if any(sources[name].ndim > 1 for name in misread):
            raise OptionError(
                f"{label} names no convention, and names such as {listed(telling, 3)} are not {chosen}'s; "
                f'say which it has, as in source_convention="{rival}"'
            )


def roles_needed(
    label: str, sources: Mapping[str, Source], undecided: Mapping[str, tuple[str, Sequence[str]]]
) -> OptionError:
    """`undecided` gives each entry what is unclear about it, and the roles to choose from."""
    causes: dict[str, list[str]] = {}
    guesses: dict[str, str] = {}
    for name, (cause, choices) in undecided.items():
        causes.setdefault(cause, []).append(name)
        hinted = (role for role, hint in _HINTS.items() if role in choices and re.search(hint, name.lower()))
        guesses[name] = next(hinted, choices[0])
    example = json.dumps(_as_patterns(guesses, sources), ensure_ascii=False)
    return OptionError(
        f"names and shapes do not tell the roles in {label}: "
        + "; ".join(f"{listed(names)}: {cause}" for cause, names in causes.items())
        + f". Check these guesses, and pass roles={printable(example)}"
    )


def _as_patterns(guesses: Mapping[str, str], sources: Mapping[str, Source]) -> dict[str, str]:
    """The widest patterns that give these roles, and no others."""
    option: dict[str, str] = {}
    covered: set[str] = set()
    for name, role in guesses.items():
        if name in covered or len(option) == _MOST_PATTERNS:
            continue
        for pattern in "**." + name.rpartition(".")[2], re.sub(r"\d+", "*", name), name:
            found = readings.stated_roles({pattern: role}, sources)[0] if "*" not in name else {}
            if len(found) > 2 and all(guesses.get(other) == role for other in found):
                covered.update(found)
                break
        option[pattern] = role
    return option
