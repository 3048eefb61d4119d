"""What every command prints. Text from a file reaches a terminal only through `printable`."""

import itertools
import json
import math
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from paramkit.sources.engine import Progress
from paramkit.values.names import printable

_ROLES = re.compile(r'roles=(\{"(?:[^"\\]|\\.)*": "[\w.]+"(?:, "(?:[^"\\]|\\.)*": "[\w.]+")*\})')
_FLAGS = {
    r'\bsource_convention="(\w+)"': r"--from \1",
    r"\bverify=False": "--no-verify",
    r"\bignore=": "--ignore",
    r"\bleave that out\b": "leave that out by --ignore",
    r"\bthe roles pattern": "the --role pattern",
    r"\bthe lists pattern": "the --list pattern",
    r"\bthe (select|ignore|rename) pattern": r"the --\1 pattern",
}


def worded(error: Exception) -> str:
    """An error's message, with flags in place of the keyword arguments that it recommends."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = _ROLES.sub(_role_flags, str(error))
    for keyword, flag in _FLAGS.items():
        message = re.sub(keyword, flag, message)
    return message


def _role_flags(found: re.Match[str]) -> str:
    roles = re.findall(r'"((?:[^"\\]|\\.)*)": "([\w.]+)"', found[1])
    return " ".join(f"--role {shlex.quote(f'{pattern}={role}')}" for pattern, role in roles)


def complain(level: str, message: str) -> None:
    line = printable(re.sub(r"\s*\n\s*", " ", message))
    click.echo(f"{click.style(level + ':', fg='red' if level == 'error' else 'yellow', bold=True)} {line}", err=True)


def print_lines(lines: Iterable[str]) -> None:
    """In batches, so that a long listing starts at once and a closed pipe ends it."""
    remaining = iter(lines)
    while batch := list(itertools.islice(remaining, 256)):
        click.echo("\n".join(batch))


def print_json(report: Any) -> None:
    click.echo(json.dumps(report, allow_nan=False))


def jsonable(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so those become text, as does anything else that it lacks."""
    if value is None or type(value) in (bool, str) or (type(value) is int and value.bit_length() <= 1024):
        return value
    if hasattr(value, "item"):
        return jsonable(value.item())
    return value if isinstance(value, float) and math.isfinite(value) else brief(value, 1000)


def brief(value: Any, most: int = 60) -> str:
    text = hex(value) if type(value) is int and value.bit_length() > 1024 else repr(value)
    return printable(text if len(text) <= most else text[: most - 3] + "...")


def size(nbytes: int) -> str:
    for unit, scale in ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def progress(action: str) -> Iterator[Progress | None]:
    """A bar on a terminal, which pulses until it is first told of progress, and is gone afterwards."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = action, bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(action, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
