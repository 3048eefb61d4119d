"""What a source offers, once `ignore`, `rename` and `convention` are applied."""

from collections.abc import Iterable
from typing import Any

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.plans.options import Options
from paramkit.sources.base import Source
from paramkit.trees.flatten import get
from paramkit.values import patterns
from paramkit.values.names import dotted, listed, printable


class Offer:
    """Tensors and constants under their new names."""

    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        self.checkpoint = checkpoint
        self.sources: dict[str, Source] = checkpoint.sources
        self.constants: dict[str, Any] = checkpoint.constants
        self.ignored: list[str] = []
        self.problems: list[str] = []
        self._originals: dict[str, str] = {}
        if options.ignore or options.rename is not None:
            self._select(options)
        if label := options.convention:  # a recorded role overrides it, and is spelt in its own convention
            self.sources = {
                name: s if s.convention == label or (s.role and s.convention) else s.labelled(label, s.role)
                for name, s in self.sources.items()
            }

    def _select(self, options: Options) -> None:
        names = dict.fromkeys([*self.sources, *self.constants])
        ignored, idle = patterns.select(options.ignore, names)
        self.ignored = [name for name in names if name in ignored]
        self.problems += idle_problems("ignore", idle, "the source")
        new_names = {name: name for name in names if name not in ignored}
        if options.rename is not None:
            new_names, idle = patterns.renamed(options.rename, new_names)
            self.problems += idle_problems("rename", idle, "the source")
        claims: dict[str, list[str]] = {}
        for name, new in new_names.items():
            claims.setdefault(new, []).append(name)
        for new, olds in claims.items():
            if len(olds) > 1:
                self.problems.append(f"rename sends {listed(olds, len(olds))} to one name, {printable(new)}")
        self._originals = {new: olds[0] for new, olds in claims.items()}
        self.sources = {new: self.sources[old] for new, old in self._originals.items() if old in self.sources}
        self.constants = {new: self.constants[old] for new, old in self._originals.items() if old in self.constants}

    def original(self, name: str) -> str:
        return self._originals.get(name, name)

    def subtree(self, name: str) -> tuple[str, Any]:
        """The stored structure that now goes by `name`, and its original name. None if there is none."""
        prefix = name and name + "."
        paths = {slot.name: slot.path for slot in self.checkpoint.walk.leaves}
        for new in (*self.constants, *self.sources):
            if new.startswith(prefix):
                path = paths[self.original(new)]
                for depth in range(len(path)):
                    if dotted(path[depth:]) == new[len(prefix) :]:
                        try:
                            return dotted(path[:depth]), get(self.checkpoint.tree, path[:depth])
                        except KeyError:  # it lies inside a live model, whose names are flat
                            break
        return name, None


def idle_problems(option: str, idle: Iterable[str], side: str) -> list[str]:
    return [f"the {option} pattern {pattern!r} matches no name in {side}; correct or remove it" for pattern in idle]
