"""Comparing any two sources of weights, entry by entry."""

import math
import numbers
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from paramkit.checkpoints.checkpoint import Checkpoint, as_checkpoint
from paramkit.checkpoints.sharded import check_whole
from paramkit.errors import OptionError
from paramkit.plans.counterparts import counterparts
from paramkit.sources import integrity
from paramkit.sources.distances import largest_differences
from paramkit.sources.engine import Progress
from paramkit.values.dtypes import name_of
from paramkit.values.names import listed, printable, shown
from paramkit.values.patterns import Patterns, Rename
from paramkit.values.regions import Shape


class Compared(NamedTuple):
    """Two tensors that mean the same. Their shapes are in one arrangement.

    `max_abs` is None if the shapes differ, an exact int for integers, and NaN if only one side has a NaN somewhere.
    """

    name: str
    other_name: str
    shapes: tuple[Shape, Shape]
    dtypes: tuple[str, str]
    max_abs: float | None

    def is_within(self, atol: float) -> bool:
        return self.max_abs is not None and self.max_abs <= atol

    def __str__(self) -> str:
        facts = [f"shape {self.shapes[0]} against {self.shapes[1]}"] * (self.max_abs is None)
        facts += [" against ".join(self.dtypes)] * (self.dtypes[0] != self.dtypes[1])
        if self.max_abs is not None:
            size = self.max_abs if isinstance(self.max_abs, int) else f"{self.max_abs:.3g}"
            facts.append("NaN on one side only" if self.max_abs != self.max_abs else f"differs by up to {size}")
        other = f" ~ {shown(self.other_name)}" if self.other_name != self.name else ""
        return f"{shown(self.name)}{other}: {', '.join(facts)}"


@dataclass(frozen=True, repr=False)
class Diff:
    """What `pk.diff` found. Bookkeeping that only one side has is listed, and is no difference."""

    labels: tuple[str, str]
    atol: float
    entries: list[Compared]
    only_a: list[str]
    only_b: list[str]
    values: dict[str, tuple[Any, Any]]  # those that are no tensors and differ
    bookkeeping: list[str]
    assumed: str | None  # the convention that an unlabelled side was read in, where that mattered

    @property
    def differences(self) -> list[Compared]:
        """Tensors of other shapes, or further apart than `atol`. Another dtype counts only if `atol` is zero."""
        exact = not self.atol
        return [e for e in self.entries if not e.is_within(self.atol) or (exact and e.dtypes[0] != e.dtypes[1])]

    @property
    def equal(self) -> bool:
        return not (self.only_a or self.only_b or self.values or self.differences)

    @property
    def max_abs(self) -> float:
        """The largest difference between any two tensors of one shape."""
        found = [entry.max_abs for entry in self.entries if entry.max_abs is not None]
        return math.nan if any(size != size for size in found) else max(found, default=0.0)

    def __bool__(self) -> bool:
        raise OptionError("a Diff is neither true nor false; ask for its .equal")

    def lines(self) -> list[str]:
        """One for each difference."""
        lines = list(map(str, self.differences))
        lines += [f"{shown(name)}: {printable(f'{a!r:.80} against {b!r:.80}')}" for name, (a, b) in self.values.items()]
        sides = zip(self.labels, (self.only_a, self.only_b), strict=True)
        return lines + [f"{shown(name)}: only in {label}" for label, names in sides for name in names]

    def summary(self) -> str:
        count = len(self.lines())
        verdict = f"{count:,} difference{'s' * (count > 1)}" if count else "equal"
        facts = [f"{verdict} within {self.atol:g}" if self.atol and not count else verdict]
        facts.append(f"{len(self.entries):,} tensor{'s' * (len(self.entries) != 1)} compared")
        facts += [f"largest difference {self.max_abs:.3g}"] * (self.max_abs != 0)
        facts += [f"assumed {self.assumed}"] * bool(self.assumed)
        facts += [f"bookkeeping left out: {listed(self.bookkeeping, 1)}"] * bool(self.bookkeeping)
        return "; ".join(facts)

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), self.summary()])


def diff(
    a: Any,
    b: Any,
    atol: float = 0.0,
    *,
    convention: str | None = None,
    rename: Rename | None = None,
    ignore: Patterns = (),
    roles: Mapping[str, str] | None = None,
    verify: bool = True,
    progress: Progress | None = None,
) -> Diff:
    """Compare two files, models or trees by name and role, whatever their conventions, in bounded memory.

    `convention` is that of unlabelled entries. `rename` applies to `a`, and `ignore` and `roles` to both.
    """
    if not isinstance(atol, numbers.Real) or not atol >= 0:
        raise OptionError(f"atol is a number that is not negative, found {atol!r}")
    with ExitStack() as opened:
        sides: list[Checkpoint] = []
        for given in a, b:
            checkpoint = as_checkpoint(given, verify=verify)
            sides.append(opened.enter_context(checkpoint) if isinstance(given, str | os.PathLike) else checkpoint)
        found = counterparts(sides[0], sides[1], convention, rename, ignore, roles or {})
        alike = [pair for pair in found.pairs if pair.a.shape == pair.b.shape]
        named = (side for pair in alike for side in zip(pair.names, (pair.a, pair.b), strict=True))
        check_whole(named, "pk.diff", "compare that")
        for side in sides if verify else ():
            side.verify_crcs()
        integrity.verify([pair.a for pair in alike], checksums=verify)
        integrity.verify([pair.b for pair in alike], checksums=verify)
        sizes = iter(largest_differences([(pair.a, pair.b) for pair in alike], progress))
    entries = [
        Compared(
            *names,
            (x.shape, y.shape),
            (name_of(x.dtype), name_of(y.dtype)),
            next(sizes) if x.shape == y.shape else None,
        )
        for names, x, y in found.pairs
    ]
    values = {name: pair for name, pair in found.constants.items() if not _same_value(*pair, atol)}
    labels = (sides[0].label, sides[1].label) if sides[0].label != sides[1].label else ("the first", "the second")
    return Diff(labels, atol, entries, found.only_a, found.only_b, values, found.bookkeeping, found.assumed)


def _same_value(a: Any, b: Any, atol: float) -> bool:
    if isinstance(a, float) and isinstance(b, float) and abs(a - b) <= atol:
        return True
    return bool(a == b or (a != a and b != b))
