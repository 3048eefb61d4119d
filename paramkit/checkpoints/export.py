"""Bringing a checkpoint into the convention that it is to be written in."""

from collections.abc import Mapping

from paramkit.checkpoints import containers
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.convert import converted
from paramkit.checkpoints.edits import relabelled, renamed
from paramkit.conventions.tables import CONVENTIONS, check_convention
from paramkit.errors import OptionError
from paramkit.formats.writers import WRITERS
from paramkit.values.patterns import Patterns, Rename


def prepared(
    checkpoint: Checkpoint,
    foreign: str | None,
    convention: str | None = None,
    source_convention: str | None = None,
    rename: Rename | None = None,
    roles: Mapping[str, str] | None = None,
    lists: Patterns = (),
) -> Checkpoint:
    """`checkpoint` as it is to be written."""
    check_convention(convention)
    check_convention(source_convention)
    # Arrays in hand are whatever the caller says they are. Roles for a foreign format ask for a conversion, though.
    trust = bool(convention) and checkpoint.format == "live" and not (foreign and roles)
    known_lists = containers.known_lists(checkpoint)
    if source_convention:
        checkpoint = relabelled(checkpoint, source_convention)
    if rename is not None:
        checkpoint = renamed(checkpoint, rename)
    labels = {source.convention for source in checkpoint.values()}
    target = _target(foreign, convention, labels)
    if roles or (target and labels != {target}):
        plain = containers.plain_lists(checkpoint, lists) | known_lists
        checkpoint = converted(checkpoint, target, roles or {}, plain, trust=trust)
    if foreign and convention and convention == WRITERS[foreign].convention and CONVENTIONS[convention].has_collections:
        return containers.in_collections(checkpoint, convention)
    return checkpoint


def _target(foreign: str | None, convention: str | None, labels: set[str | None]) -> str | None:
    implied = WRITERS[foreign].convention if foreign else None
    if not foreign or not implied:
        return convention
    also = WRITERS[foreign].also_holds or implied
    if convention not in (None, implied, also):
        raise OptionError(
            f"a {foreign} file is always in the {implied} convention, so it cannot be written in {convention}'s. "
            f'If that is what the weights have now, pass source_convention="{convention}" instead'
        )
    return convention or (also if labels - {None} == {also} else implied)
