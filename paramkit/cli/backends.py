"""`paramkit backends`."""

import sys
from typing import Any

import click

from paramkit.backends import registry
from paramkit.cli import options, output
from paramkit.formats.writers import WRITERS
from paramkit.values.names import printable

_PROBE = """
import sys, paramkit
try:
    paramkit.backends.get(sys.argv[1])
except Exception as error:
    sys.exit(" ".join(str(error).split()))
"""


@click.command()
@click.option("--check", is_flag=True, help="Import each installed framework, and exit with 1 if one fails.")
@options.as_json
def backends(check: bool, as_json: bool) -> int:
    """List installed frameworks, and formats.

    Reading and writing files needs none of the frameworks.
    """
    from importlib import metadata

    installed, distributions = registry.installed(), metadata.packages_distributions()
    rows: list[dict[str, Any]] = []
    for name in registry.names():
        version = next(map(metadata.version, distributions.get(name, ())), None)
        rows.append({"name": name, "installed": name in installed, "version": version})
        if check and name in installed:
            rows[-1]["error"] = _import_error(name)
    formats: list[dict[str, Any]] = [{"name": "safetensors", "suffixes": (".safetensors",), "convention": None}]
    formats += [{"name": name, "suffixes": w.suffixes, "convention": w.convention} for name, w in WRITERS.items()]
    if as_json:
        output.print_json({"backends": rows, "formats": formats})
    else:
        click.secho(f"{'backend':13}installed", bold=True)
        for row in rows:
            state = row["version"] or "yes" if row["installed"] else "no"
            if "error" in row:
                state += f", but does not import: {row['error']}" if row["error"] else ", imports"
            click.secho(printable(f"{row['name']:12} {state}"), dim=not row["installed"])
        click.secho(f"\n{'format':13}{'convention':12}suffixes", bold=True)
        for row in formats:
            click.echo(f"{row['name']:13}{row['convention'] or 'any':12}{' '.join(row['suffixes'])}")
    return int(any(row.get("error") for row in rows))


def _import_error(name: str) -> str | None:
    """In a process of its own, since frameworks print, crash, and clash with each other."""
    import subprocess

    done = subprocess.run([sys.executable, "-c", _PROBE, name], capture_output=True, text=True, errors="replace")
    return [f"exit status {done.returncode}", *done.stderr.splitlines()][-1] if done.returncode else None
