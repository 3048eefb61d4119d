"""What the entries of a checkpoint may mean: by their recorded roles, by stated ones, or by names and shapes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from paramkit.conventions.recurrent import GATES
from paramkit.conventions.stated import AS_IS, ORIENTED, check_stated, restated
from paramkit.conventions.tables import (
    CANONICAL,
    COMPOSITES,
    CONVENTIONS,
    CONVOLUTIONS,
    NORMS,
    forms,
    leaves_of,
    spellings,
)
from paramkit.conventions.translate import canonical_leaves, layer_prefix, same_arrangement
from paramkit.errors import OptionError, ShapeError
from paramkit.sources.base import Source
from paramkit.values import patterns
from paramkit.values.names import shown
from paramkit.values.regions import Shape
from paramkit.values.role import BOOKKEEPING, Role

Reading: TypeAlias = dict[str, Role]  # entry name -> role

_WEIGHT_RANKS: dict[str, Collection[int]] = {
    **dict.fromkeys(("linear", "embedding", *ORIENTED), (2,)),
    **dict.fromkeys(CONVOLUTIONS, (3, 4, 5)),
    **dict.fromkeys(("prelu", *NORMS), (1,)),
}


@dataclass
class Readings:
    """Every entry is in one of the lists. The readings of a group are alternatives, for the same entries."""

    groups: list[list[Reading]] = field(default_factory=list)
    bookkeeping: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # of no layer in the tables, or stated to stay as they are
    guessed: set[str] = field(default_factory=set)  # in groups, by names and shapes alone


def read(
    sources: Mapping[str, Source], convention: str, stated: Mapping[str, str], roleless: Collection[str] = ()
) -> Readings:
    """`roleless` entries came from a model, so their having no role is a fact and not an omission."""
    found = Readings()
    counters = CONVENTIONS[convention].bookkeeping
    known: Reading = {}
    rest: dict[str, Source] = {}
    for name, source in sources.items():
        if stated.get(name) == AS_IS:
            found.unknown.append(name)
        elif source.role == BOOKKEEPING or (counters and counters.search(name)):
            found.bookkeeping.append(name)
        elif name in stated:
            known[name] = restated(stated[name], name, source.ndim, convention, source.role)
        elif source.role:
            known[name] = source.role
        else:
            rest[name] = source
    for (prefix, kind), layer in layers_of(known).items():
        if rest and not stated.keys().isdisjoint(layer):  # stating a weight's kind settles its bias too
            siblings = {prefix + leaf: role for leaf, role in spellings(convention, kind).items() if role.parts}
            layer |= {name: role for name, role in siblings.items() if rest.pop(name, None) is not None}
        found.groups.append([layer])
    candidates = {name: source for name, source in rest.items() if name not in roleless}
    for group in _guesses(candidates, convention, sources.keys() - found.bookkeeping) if candidates else ():
        found.groups.append(group)
        found.guessed.update(group[0])
    found.unknown += [name for name in rest if name not in found.guessed]
    return found


def layers_of(reading: Reading) -> dict[tuple[str, str], Reading]:
    """By each layer's prefix and kind."""
    layers: dict[tuple[str, str], Reading] = {}
    for name, role in reading.items():
        layers.setdefault((layer_prefix(name, role), role.kind), {})[name] = role
    return layers


def own_names(layer: Reading, prefix: str, kind: str, convention: str) -> list[str]:
    """The entries that the user named: the convention has no such name, or a more usual one holds that leaf."""
    if kind in COMPOSITES:
        return []
    usual = [prefix + leaf for leaf in spellings(convention, kind) if prefix + leaf in layer]
    holder = {layer[name].parts: name for name in reversed(usual)}
    return [name for name, role in layer.items() if holder.get(role.parts) != name]


def check_distinct(layer: Reading) -> None:
    """No leaf has two holders, but for the second name that a recurrent stack may give it inside a cell."""
    holder: dict[str, str] = {}
    for name, role in layer.items():
        for leaf in leaves_of(role):
            if (first := holder.setdefault(leaf, name)) == name:
                continue
            other = layer[first]
            is_alias = role.kind in GATES and role.depth != other.depth and not (role.spelling or other.spelling)
            if not (is_alias and same_arrangement(role, other)):
                raise ShapeError(
                    f"{shown(first)} and {shown(name)} are both the {shown(leaf)} of one {shown(role.kind)}; "
                    "state another role for one of them, or leave it out"
                )


def leaves_in(layer: Reading, sources: Mapping[str, Source]) -> dict[str, Source]:
    """The canonical tensors of one layer."""
    check_distinct(layer)
    return {leaf: part for name, role in layer.items() for leaf, part in canonical_leaves(sources[name], role).items()}


def main_entry(reading: Reading, sources: Mapping[str, Source]) -> str:
    """The one to name in a message, or in `roles=`."""
    return max(reading, key=lambda name: (sources[name].ndim, "weight" in reading[name].parts[0][0]))


def prefixes_of(name: str) -> Iterator[str]:
    """From the root's, which is empty, to that of the entry's parent. Each ends with its dot."""
    end = 0
    while True:
        yield name[:end]
        if not (end := name.find(".", end) + 1):
            return


def _guesses(sources: Mapping[str, Source], convention: str, everything: Collection[str]) -> list[list[Reading]]:
    """A layer holds nothing but its own leaves: a block with sub-layers and a `gamma` is no norm."""
    under: dict[str, list[str]] = {}
    for name in everything:
        for prefix in prefixes_of(name):
            under.setdefault(prefix, []).append(name)
    tables = CONVENTIONS[convention].layers.values()
    largest = max(map(len, tables))
    judged: dict[tuple[tuple[str, Shape], ...], list[Reading]] = {}  # models repeat a few layers many times
    groups: dict[str, list[Reading]] = {}  # by entry
    for prefix in sorted(under, key=len, reverse=True):
        names = sorted(under[prefix])
        if len(names) > largest or not all(name in sources for name in names):
            continue
        leaves = {name[len(prefix) :]: sources[name] for name in names}
        key = tuple([(leaf, source.shape) for leaf, source in leaves.items()])
        if key not in judged:
            spelt = [{leaf: table[leaf] for leaf in leaves} for table in tables if leaves.keys() <= table.keys()]
            judged[key] = [layer for layer in spelt if _fits(layer, leaves)]
        group = [{prefix + leaf: role for leaf, role in layer.items()} for layer in judged[key]]
        if group and group[0][names[0]].kind == "attention" and all(name in groups for name in names):
            linears = {name: groups[name][0][name] for name in names}
            if {role.kind for role in linears.values()} == {"linear"}:  # it may as well be the user's own module
                is_usual = leaves.keys() <= forms(convention, "attention")[0].keys()
                group = [*group, linears] if is_usual else []
        groups |= dict.fromkeys(names if group else (), group)
    return list({id(groups[name]): groups[name] for name in sources if name in groups}.values())


def _fits(layer: Reading, sources: Mapping[str, Source]) -> bool:
    try:
        shapes = {leaf: source.shape for leaf, source in leaves_in(layer, sources).items()}
    except ShapeError:
        return False
    kind = next(iter(layer.values())).kind
    if not shapes or all("bias" in leaf for leaf in shapes) or not all(role.parts for role in layer.values()):
        return False
    if kind in COMPOSITES:
        weights = {leaf: shape for leaf, shape in shapes.items() if "weight" in leaf}
        needed = sum("weight" in leaf for role in forms(CANONICAL, kind)[0].values() for leaf in leaves_of(role))
        # A gate's hidden weight is square only if the rows are cut into the right number of gates.
        fit = (len(shape) == 2 and ("_hh" not in leaf or shape[0] == shape[1]) for leaf, shape in weights.items())
        return len(weights) >= needed and all(fit)
    if kind in NORMS:
        shape = next(iter(shapes.values()))
        return set(shapes.values()) == {shape} and (len(shape) == 1 or (len(shape) > 1 and "bias" in shapes))
    weight, bias = shapes.get("weight"), shapes.get("bias")
    if weight is None or len(weight) not in _WEIGHT_RANKS[kind] or 0 in weight:
        return False
    if bias is not None and len(bias) == 1 and kind == "conv_transpose":
        groups, spare = divmod(bias[0], weight[1])
        return bool(groups) and not spare and not weight[0] % groups
    return bias is None or bias == weight[:1]


def stated_roles(roles: Mapping[str, str], sources: Mapping[str, Source]) -> tuple[dict[str, str], list[str]]:
    """Each entry's stated role, and the patterns that match nothing.

    A pattern passes over entries of the wrong rank if it also finds some of the right one, so `**.weight` can
    mean every remaining matrix.
    """
    if not isinstance(roles, Mapping):
        raise OptionError(f"roles maps patterns to roles, found {roles!r}")
    stated: dict[str, str] = {}
    idle = []
    for pattern in patterns.as_patterns(roles):
        check_stated(roles[pattern])
        names, unmatched = patterns.select(pattern, sources)
        ranks = _WEIGHT_RANKS.get(roles[pattern], ())
        for name in [name for name in names if sources[name].ndim in ranks] or names:
            stated.setdefault(name, roles[pattern])
        idle += unmatched
    return stated, idle
