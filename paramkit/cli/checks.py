"""`paramkit diff` and `paramkit verify`."""

from typing import Any

import click

from paramkit.checkpoints import checkpoint as checkpoints
from paramkit.cli import options, output
from paramkit.errors import FormatError, ParamkitError
from paramkit.sources.engine import Meter, Sink, copy
from paramkit.values.names import printable


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--atol", type=float, default=0.0, help="The largest absolute difference that counts as equal.")
@click.option("--from", "convention", type=options.CONVENTION, metavar="CONVENTION", help="That of an unlabelled side.")
@options.ignore
@options.rename
@options.roles
@click.option("--all", "everything", is_flag=True, help="List equal tensors too.")
@options.verify
@options.as_json
def diff(a: str, b: str, everything: bool, as_json: bool, rename: dict[str, str], **settings: Any) -> int:
    """Compare two sources by name and role.

    Their formats and conventions may differ. --rename applies to A. Exits with 1 if they differ.
    """
    from paramkit.plans.diff import diff

    with output.progress("Comparing") as progress:
        found = diff(a, b, rename=rename or None, progress=progress, **settings)
    differences = {entry.name for entry in found.differences}
    if as_json:
        tensors = [
            entry._asdict() | {"max_abs": output.jsonable(entry.max_abs), "equal": entry.name not in differences}
            for entry in found.entries
        ]
        values = {name: list(map(output.jsonable, pair)) for name, pair in found.values.items()}
        sizes = {"atol": output.jsonable(found.atol), "max_abs": output.jsonable(found.max_abs)}
        names = {field: getattr(found, field) for field in ("only_a", "only_b", "bookkeeping", "assumed")}
        output.print_json({"equal": found.equal, **sizes, "tensors": tensors, "values": values, **names})
    else:
        equal = [str(entry) for entry in found.entries if everything and entry.name not in differences]
        summary = click.style(found.summary(), fg="green" if found.equal else "red", bold=True)
        output.print_lines([*equal, *found.lines(), summary])
    return 0 if found.equal else 1


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.as_json
def verify(sources: tuple[str, ...], as_json: bool) -> int:
    """Read files in full, and check their checksums.

    Exits with 1 if one is damaged or is no checkpoint.
    """
    reports, status = [], 0
    for source in sources:
        try:
            reports.append(report := _verified(source))
        except ParamkitError as error:
            status = max(status, 1 if isinstance(error, FormatError) else 2)
            reports.append({"path": source, "ok": False, "error": output.worded(error)})
            output.complain("error", output.worded(error))
            continue
        if not as_json:
            checked = "checksums match" if report["checksums"] else "readable, but it has no checksums"
            facts = f"{report['format']}, {output.count(report['tensors'], 'tensor')}, {output.size(report['bytes'])}"
            click.echo(f"{click.style('ok', fg='green', bold=True)} {printable(source)}: {facts}; {checked}")
    if as_json:
        output.print_json({"ok": not status, "files": reports})
    return status


def _verified(source: str) -> dict[str, Any]:
    with checkpoints.open(source) as checkpoint, output.progress("Verifying") as progress:
        checkpoint.verify()
        tensors = {checkpoint.tie_key(name): tensor for name, tensor in checkpoint.items()}.values()
        nbytes = sum(tensor.nbytes for tensor in tensors)
        discard = Sink(lambda region, values: None)
        copy([(tensor, discard) for tensor in tensors], Meter(progress, nbytes) if progress else None)
        facts = {"format": checkpoint.format, "tensors": len(checkpoint), "bytes": nbytes}
    return {"path": source, "ok": True, **facts, "checksums": checkpoint.has_checksums}
