"""A checkpoint in another convention, layer by layer from the tables. No tensor data is read."""

import warnings
from collections.abc import Collection, Mapping, Sequence

from paramkit.checkpoints import containers, labels
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.edits import Edited, Entry, entry_of, refuse_idle
from paramkit.checkpoints.readings import Reading, Readings, main_entry, stated_roles
from paramkit.checkpoints.steps import Step, steps
from paramkit.conventions.stated import AS_IS, restated
from paramkit.conventions.tables import CANONICAL, CONVENTIONS, CONVOLUTIONS, leaves_of
from paramkit.conventions.translate import layer_prefix
from paramkit.errors import FormatError
from paramkit.sources.array import zeros
from paramkit.values.dtypes import dtype_named
from paramkit.values.names import listed
from paramkit.values.regions import Shape
from paramkit.values.role import BOOKKEEPING, Role

_TURNED = "linear_in_out"
_COUNTER = "num_batches_tracked"


def converted(
    checkpoint: Checkpoint, target: str | None, roles: Mapping[str, str], plain_lists: Collection[str], *, trust: bool
) -> Checkpoint:
    """`checkpoint` in the convention `target`; None only records `roles`. For `trust`, see `unlabelled_convention`."""
    stated, idle = stated_roles(roles, checkpoint)
    refuse_idle("roles", idle, checkpoint)
    assumed = labels.unlabelled_convention(checkpoint, target or CANONICAL, stated, trust=trust)
    conversion = _Conversion(checkpoint, stated, plain_lists)
    for convention, found in labels.by_convention(checkpoint, checkpoint.sources, stated, assumed).items():
        if target in (None, convention):
            conversion.keep(found, convention)
        elif target:
            conversion.translate(found, convention, target)
    return conversion.result()


class _Conversion:
    def __init__(self, checkpoint: Checkpoint, stated: Mapping[str, str], plain_lists: Collection[str]) -> None:
        self._checkpoint, self._sources = checkpoint, checkpoint.sources
        self._stated, self._plain_lists = stated, plain_lists
        self._changes: dict[str, list[Entry]] = {name: [] for name in checkpoint}
        self._undecided: dict[str, tuple[str, Sequence[str]]] = {}
        self._lost_layouts: list[str] = []
        self._is_translated = False

    def result(self) -> Checkpoint:
        checkpoint = self._checkpoint
        if self._undecided:
            raise labels.roles_needed(checkpoint.label, self._sources, self._undecided)
        if self._lost_layouts:
            lost = listed(self._lost_layouts)
            warnings.warn(f"the layouts of {lost} are left out, as their tensors are joined or split", stacklevel=2)
        return Edited(checkpoint, self._changes, flat=self._is_translated and _is_nested_by_layer(checkpoint))

    def keep(self, found: Readings, convention: str) -> None:
        roles = {name: role for group in found.groups for name, role in group[0].items()}
        for name in (*roles, *found.bookkeeping, *found.unknown):
            self._carry(name, name, convention, None if name in found.guessed else roles.get(name))

    def _carry(self, name: str, new_name: str, convention: str, role: Role | None) -> None:
        entry = entry_of(self._checkpoint, name)
        role = role or (BOOKKEEPING if entry.value.role == BOOKKEEPING else None)
        self._changes[name].append(entry._replace(name=new_name, value=entry.value.labelled(convention, role)))

    def translate(self, found: Readings, convention: str, target: str) -> None:
        self._is_translated = True
        misfits = any(self._is_turned_linear(name, convention) for name in found.unknown if name not in self._stated)
        has_turned = misfits or _TURNED in self._stated.values()
        rearranged: set[Shape] = set()
        for group in found.groups:
            for step in self._agreed_steps(group, convention, target, has_turned and group[0].keys() <= found.guessed):
                self._take(step, target, is_sure=len(group) == 1)
                rearranged.update(self._sources[name].shape for name in step.inputs if step.recipe)
        self._check_unknown(found, convention, target, rearranged)
        for name in found.unknown:
            self._carry(name, name, target, None)
        names = [*found.unknown, *(name for group in found.groups for name in group[0])]
        entries = [entry.name for name in names for entry in self._changes[name]]
        new_names = containers.respelt(entries, convention, target, self._plain_lists)
        for name in names:
            self._changes[name] = [entry._replace(name=new_names[entry.name]) for entry in self._changes[name]]

    def _agreed_steps(self, group: list[Reading], convention: str, target: str, may_be_turned: bool) -> list[Step]:
        """No steps, if the readings give different results."""
        outcomes = [steps(reading, self._sources, convention, target) for reading in group]
        possible = [outcome for outcome in outcomes if not isinstance(outcome, str)]
        if not possible:
            raise FormatError(f"cannot convert {listed(group[0])}: {outcomes[0]}")
        main = main_entry(group[0], self._sources)
        kinds, shape = list(dict.fromkeys(reading[main].kind for reading in group)), self._sources[main].shape
        if len(possible) < len(group) or len({frozenset(step[:3] for step in found) for found in possible}) > 1:
            self._undecided[main] = f"may be {' or '.join(kinds)}", kinds
        elif may_be_turned and "linear" in kinds and shape[0] == shape[1]:
            self._undecided[main] = "square, beside linear weights that are stored as (in, out)", [_TURNED]
        return [] if main in self._undecided else possible[0]

    def _take(self, step: Step, target: str, is_sure: bool) -> None:
        first, role, leaves = step.inputs[0], step.role if is_sure else None, leaves_of(step.role)
        prefix, name = layer_prefix(step.name, step.role), step.name
        if role and not role.spelling and (leaf := CONVENTIONS[target].respelt.get((role.kind, leaves[0]))):
            name = prefix + leaf
        if step.recipe:
            notes = self._checkpoint.notes
            layout = step.layout(notes.layouts[first], self._sources[first]) if first in notes.layouts else None
            self._lost_layouts += [first] * (first in notes.layouts and layout is None)
            tie = tuple(map(self._checkpoint.tie_key, step.inputs)), step.recipe
            source = step.source(self._sources, notes.settings).labelled(target, role)
            self._changes[first].append(Entry(name, source, tie, layout))
        else:
            self._carry(first, name, target, role)
        if name == prefix + "running_var" and target == CANONICAL:  # no other convention needs a counter in its files
            counter = self._sources.get(prefix + _COUNTER) or zeros((), dtype_named("int64"))
            self._changes[first].append(Entry(prefix + _COUNTER, counter.labelled(target, BOOKKEEPING), object()))

    def _is_turned_linear(self, name: str, convention: str) -> bool:
        """transformers' Conv1D looks like a Linear, but its bias suits the other axis."""
        source, bias = self._sources[name], self._sources.get(name.removesuffix("weight") + "bias")
        is_matrix = source.ndim == 2 and source.shape[0] != source.shape[1]
        return is_matrix and not CONVENTIONS[convention].inputs_first and getattr(bias, "shape", 0) == source.shape[1:]

    def _joined_weight_kinds(self, name: str, convention: str, target: str) -> Sequence[str]:
        """What a weight with a joined name may belong to, if `target` would rearrange it for one of those."""
        ending = CONVENTIONS[convention].joined_weight
        if not ending or not name.endswith(ending):
            return ()
        ndim = self._sources[name].ndim
        kinds = CONVOLUTIONS if ndim > 2 else ("linear", "embedding")
        readings = [{name: restated(kind, name, ndim, convention, None)} for kind in kinds]
        outcomes = [steps(reading, self._sources, convention, target) for reading in readings]
        return kinds if any(isinstance(outcome, str) or outcome[0].recipe for outcome in outcomes) else ()

    def _check_unknown(self, found: Readings, convention: str, target: str, rearranged: Collection[Shape]) -> None:
        """Entries of unknown layers stay as they are, unless something suggests that their axes should move."""
        theirs = CONVENTIONS[convention]
        orientation_differs = theirs.inputs_first != CONVENTIONS[target].inputs_first
        for name in found.unknown:
            source, leaf = self._sources[name], name.rpartition(".")[2]
            if name in self._stated or source.ndim < 2:
                continue
            is_parameter = source.convention and name in self._checkpoint.notes.attrs
            kind = CONVOLUTIONS[0] if source.ndim > 2 else "linear"
            if leaf != "bias" and leaf in theirs.simple[kind] and (orientation_differs or not is_parameter):
                choices = [_TURNED] if self._is_turned_linear(name, convention) else [kind, AS_IS]
                self._undecided[name] = f"named like a weight, but in no layer that {convention} has", choices
            elif not is_parameter and (kinds := self._joined_weight_kinds(name, convention, target)):
                self._undecided[name] = "a weight whose name does not tell its layer", [*kinds, AS_IS]
            elif orientation_differs and source.ndim == 2 and source.shape[0] == source.shape[1] > 1:
                self._undecided[name] = "a square matrix, which may be linear or stay as_is", [AS_IS]
            elif source.shape in rearranged and not is_parameter:
                cause = "shaped like a weight whose axes move; optimiser state is of no use there, so leave that out"
                self._undecided[name] = cause, [AS_IS]


def _is_nested_by_layer(checkpoint: Checkpoint) -> bool:
    """Flax nests a dict for each layer, where the others expect one dict of dotted names."""
    if checkpoint.constants or checkpoint.tree is checkpoint.sources or not isinstance(checkpoint.tree, dict):
        return False
    walk = checkpoint.walk
    return not walk.models and not any("." in str(key) for slot in walk.leaves for key in slot.path)
