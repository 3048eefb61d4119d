"""Entries as aligned lines: flat, or as a tree in which layers that repeat are shown once."""

import itertools
import textwrap
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import click

from paramkit.cli import output
from paramkit.values.names import printable

_DEEPEST = 16  # further dots stay in the leaf's name
_WIDEST = 64  # of a column; a longer cell only pushes its own line out


class Row(NamedTuple):
    spec: str = ""
    nbytes: int | None = None
    remarks: str = ""
    is_suspect: bool = False


class _Line(NamedTuple):
    name: str
    row: Row
    guide: str = ""  # what continues the tree under this line


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.row: Row | None = None

    @cached_property
    def outline(self) -> Hashable:
        return self.row, tuple([(key, child.outline) for key, child in self.children.items()])

    @cached_property
    def nbytes(self) -> int:
        return ((self.row and self.row.nbytes) or 0) + sum(child.nbytes for child in self.children.values())


def flat(rows: Mapping[str, Row]) -> Iterator[str]:
    return _aligned([_Line(printable(name) or "(unnamed)", row) for name, row in rows.items()], None)


def tree(rows: Mapping[str, Row], width: int, *, collapse: bool) -> Iterator[str]:
    root = _Node()
    for name, row in rows.items():
        node = root
        for key in name.split(".", _DEEPEST):
            node = node.children.get(key) or node.children.setdefault(key, _Node())
        node.row = row
    return _aligned(list(_branches(root, "", collapse)), width)


def _branches(node: _Node, indent: str, collapse: bool) -> Iterator[_Line]:
    runs = _runs(node.children, collapse)
    for place, (keys, child) in enumerate(runs, 1):
        fork, guide = ("└─ ", "   ") if place == len(runs) else ("├─ ", "│  ")
        label = keys[0] if len(keys) == 1 else f"{{{keys[0]}..{keys[-1]}}}"
        while not child.row and len(child.children) == 1:
            ((key, child),) = child.children.items()
            label += f".{key}"
        row = child.row or Row("", child.nbytes or None)
        if len(keys) > 1:
            row = row._replace(remarks="; ".join(filter(None, [f"each of {len(keys)}", row.remarks])))
        yield _Line(indent + fork + (printable(label) or "(unnamed)"), row, indent + guide)
        yield from _branches(child, indent + guide, collapse)


def _runs(children: Mapping[str, _Node], collapse: bool) -> list[tuple[list[str], _Node]]:
    """Numbered children in their order, with consecutive ones that look alike together."""
    numbers = sorted((int(key), key) for key in children if key.isdecimal() and len(key) < 10)
    numbered, runs = {key for _, key in numbers}, []
    for _, run in itertools.groupby(
        enumerate(numbers), lambda item: (item[1][0] - item[0], children[item[1][1]].outline) if collapse else item
    ):
        keys = [key for _, (_, key) in run]
        runs.append((keys, children[keys[0]]))
    return [([key], child) for key, child in children.items() if key not in numbered] + runs


def _cells(text: str) -> int:
    if text.isascii() or max(text) < "\u2600":
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _aligned(lines: list[_Line], width: int | None) -> Iterator[str]:
    """Remarks that do not fit in `width` go underneath."""
    specs = min(_WIDEST, max((len(line.row.spec) for line in lines), default=0))
    names = min(_WIDEST, max((_cells(line.name) for line in lines), default=0))
    names = max(0, min(names, width - specs - 12)) if width else names
    for name, (spec, nbytes, remarks, is_suspect), guide in lines:
        text = name + " " * (names - _cells(name))
        if nbytes is not None:
            text += f"  {spec:{specs}}  {output.size(nbytes):>8}"
        if not remarks:
            yield text.rstrip() if spec or not width else click.style(text.rstrip(), bold=True)
        elif not width or _cells(text) + 2 + len(remarks) <= width:
            yield f"{text}  {click.style(remarks, fg='red' if is_suspect else 'cyan')}"
        else:
            yield text.rstrip()
            for part in textwrap.wrap(remarks, max(20, width - len(guide) - 2)):
                yield f"{guide}  {click.style(part, fg='red' if is_suspect else 'cyan')}"
