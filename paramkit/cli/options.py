"""Options that several commands have, and the parsing of their values."""

import re
from typing import Any

import click

from paramkit.conventions.tables import CONVENTIONS

CONVENTION = click.Choice(list(CONVENTIONS))
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?")


def pairs(_: Any, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Repeated KEY=VALUE, in which the first of equal keys wins."""
    found: dict[str, str] = {}
    for text in values:
        key, equals, value = text.rpartition("=")
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}, found {text!r}")
        found.setdefault(key, value)
    return found


def byte_count(_: Any, __: Any, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := _SIZE.fullmatch(text.upper())):
        raise click.BadParameter(f"expected a size such as 500MB or 2GiB, found {text!r}")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
verify = click.option(
    "--no-verify", "verify", flag_value=False, default=True, help="Skip checksums, to salvage a file."
)
select = click.option("--select", metavar="PATTERN", multiple=True, help="Only the entries that match.")
ignore = click.option("--ignore", metavar="PATTERN", multiple=True, help="Leave out the entries that match.")
rename = click.option(
    "--rename", metavar="OLD=NEW", multiple=True, callback=pairs, help="Rename entries, as in 'module.**=**'."
)
roles = click.option(
    "--role",
    "roles",
    metavar="PATTERN=ROLE",
    multiple=True,
    callback=pairs,
    help="Say what entries are: linear, embedding, conv, as_is and so on.",
)
