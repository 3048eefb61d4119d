"""`paramkit inspect`."""

import itertools
import json
import shutil
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from paramkit.attrs import Attrs
from paramkit.checkpoints import checkpoint as checkpoints
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.cli import options, output, table
from paramkit.formats.binary.tensors import Refused
from paramkit.sources import integrity
from paramkit.values.collector import collector_paused
from paramkit.values.dtypes import name_of
from paramkit.values.layout import Layout
from paramkit.values.names import listed, printable

if TYPE_CHECKING:
    from paramkit.sources.statistics import Statistics

_BARS = "▁▂▃▄▅▆▇█"


@click.command()
@click.argument("source")
@click.option("--stats", is_flag=True, help="Read the values: range, mean, NaN, infinity and a histogram.")
@options.select
@click.option("--tree/--flat", "as_tree", default=None, help="The default is a tree on a terminal only.")
@click.option("--all", "everything", is_flag=True, help="Spell out layers that repeat.")
@options.verify
@options.as_json
def inspect(
    source: str,
    stats: bool,
    select: tuple[str, ...],
    as_tree: bool | None,
    everything: bool,
    verify: bool,
    as_json: bool,
) -> None:
    """List what a checkpoint holds.

    Only headers are read, unless you ask for --stats.
    """
    with collector_paused(), checkpoints.open(source, verify=verify) as checkpoint:
        if select:
            from paramkit.checkpoints.edits import selected

            checkpoint = selected(checkpoint, select, ())
        statistics = _statistics(checkpoint) if stats else {}
        if as_json:
            output.print_json(_report(checkpoint, source, statistics))
            return
        rows = _rows(checkpoint, statistics)
        if sys.stdout.isatty() if as_tree is None else as_tree:
            lines = table.tree(rows, shutil.get_terminal_size().columns, collapse=not everything)
        else:
            lines = table.flat(rows)
        output.print_lines(itertools.chain(_heading(checkpoint), lines, [_totals(checkpoint)]))


def _statistics(checkpoint: Checkpoint) -> dict[str, "Statistics"]:
    from paramkit.sources.statistics import statistics

    distinct = {checkpoint.tie_key(name): source for name, source in checkpoint.items()}
    with output.progress("Reading") as progress:
        integrity.verify(distinct.values())
        found = dict(zip(distinct, statistics(list(distinct.values()), progress), strict=True))
    return {name: found[checkpoint.tie_key(name)] for name in checkpoint}


def _repeats(checkpoint: Checkpoint) -> dict[str, str]:
    """The first name of each tied entry that has another."""
    return {name: ties[0] for ties in checkpoint.ties for name in ties[1:]}


def _amounts(checkpoint: Checkpoint) -> tuple[int, Counter[str]]:
    """The number of values, and the bytes of each dtype. Ties count once."""
    repeats, nbytes, size = _repeats(checkpoint), Counter[str](), 0
    for name, source in checkpoint.sources.items():
        if name not in repeats:
            nbytes[name_of(source.dtype)] += source.nbytes
            size += source.size
    return size, nbytes


def _report(checkpoint: Checkpoint, path: str, statistics: dict[str, "Statistics"]) -> dict[str, Any]:
    notes, tensors = checkpoint.notes, []
    for name, source in checkpoint.sources.items():
        entry = {"name": name, "dtype": name_of(source.dtype), "shape": source.shape, "bytes": source.nbytes}
        if source.role:
            entry["role"] = source.role.kind
        if isinstance(source, Refused):
            entry["unreadable"] = source.problem
        if name in notes.layouts:
            entry["layout"] = json.loads(notes.layouts[name].to_json())
        if name in notes.attrs:
            entry["attrs"] = json.loads(notes.attrs[name].to_json(), parse_constant=str)
        if found := statistics.get(name):
            entry["stats"] = found._asdict() | {k: output.jsonable(getattr(found, k)) for k in ("min", "max", "mean")}
        tensors.append(entry)
    size, nbytes = _amounts(checkpoint)
    return {
        "path": path,
        "format": checkpoint.format,
        "convention": checkpoint.convention,
        "metadata": checkpoint.metadata,
        "elements": size,
        "bytes": nbytes.total(),
        "tensors": tensors,
        "ties": checkpoint.ties,
        "values": {name: output.jsonable(value) for name, value in checkpoint.constants.items()},
    }


def _heading(checkpoint: Checkpoint) -> list[str]:
    labels = {source.convention or "no" for source in checkpoint.sources.values()}
    convention = f"{checkpoint.convention or ' and '.join(sorted(labels)) or 'no'} convention"
    lines = [f"{click.style(checkpoint.label, bold=True)}: {checkpoint.format} format, {convention}"]
    return lines + [f"  {printable(key[:60])}: {output.brief(value)}" for key, value in checkpoint.metadata.items()]


def _totals(checkpoint: Checkpoint) -> str:
    size, nbytes = _amounts(checkpoint)
    facts = f"{output.count(len(checkpoint), 'tensor')}, {output.count(size, 'value')}, {output.size(nbytes.total())}"
    dtypes = listed([dtype for dtype, _ in nbytes.most_common()])
    return click.style(facts, bold=True) + (f" ({dtypes})" if dtypes else "")


def _rows(checkpoint: Checkpoint, statistics: dict[str, "Statistics"]) -> dict[str, table.Row]:
    notes, repeats, usual = checkpoint.notes, _repeats(checkpoint), Attrs()
    rows = {}
    for name, source in checkpoint.sources.items():
        remarks = [_described(statistics[name])] if name in statistics else []
        if source.role:
            remarks.append(source.role.kind)
        if isinstance(source, Refused):
            remarks.append(f"unreadable: it {source.problem}")
        if name in repeats:
            remarks.append(f"tied to {repeats[name]}")
        if name in notes.layouts:
            remarks.append(_split(notes.layouts[name]))
        if notes.attrs.get(name, usual) != usual:
            remarks.append(repr(notes.attrs[name]).removeprefix("Attrs(").removesuffix(")"))
        if name in notes.tags:
            remarks.append(notes.tags[name])
        is_suspect = name in statistics and bool(statistics[name].nan or statistics[name].inf)
        spec = f"{name_of(source.dtype)} {list(source.shape)}"
        rows[name] = table.Row(spec, source.nbytes, printable("; ".join(remarks)), is_suspect)
    rows |= {name: table.Row("", None, f"= {output.brief(value)}") for name, value in checkpoint.constants.items()}
    return {slot.name: rows[slot.name] for slot in checkpoint.walk.leaves} if checkpoint.constants else rows


def _split(layout: Layout) -> str:
    mesh = ",".join(f"{name}={size}" for name, size in zip(layout.mesh.names, layout.mesh.shape, strict=True))
    axes = ",".join(axes if isinstance(axes, str) else "+".join(axes or "-") for axes in layout.spec)
    return f"split {axes} over {mesh}" if any(layout.spec) else f"replicated over {mesh}"


def _described(found: "Statistics") -> str:
    facts = [f"{number:,} {word}" for number, word in ((found.nan, "NaN"), (found.inf, "inf")) if number]
    if found.min is None:
        return ", ".join(facts) or "empty"
    low, high = (f"{value:.3g}" if isinstance(value, float) else str(value) for value in (found.min, found.max))
    if found.min == found.max:
        return ", ".join([*facts, f"{'otherwise' if facts else 'all'} {low}"])
    tallest = max(found.histogram)
    bars = "".join(_BARS[(len(_BARS) - 1) * number // tallest] if number else " " for number in found.histogram)
    return ", ".join([f"{bars} {low} to {high}", f"mean {found.mean:.3g}", *facts])
