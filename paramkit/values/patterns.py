"""Dotted globs over whole names: `*` stays within a segment, and `**` spans zero or more segments."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias, TypeVar

from paramkit.errors import OptionError

Patterns: TypeAlias = str | Iterable[str]
Rename: TypeAlias = Mapping[str, str] | Callable[[str], str]
Value = TypeVar("Value")

_WILDCARD = re.compile(r"\*\*|\*")
_INDEX = re.compile(r"(?<![^._])[0-9]{1,9}(?![^.])")  # as in h.0.bias and blocks_0.bias


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Matches a name with a dot appended, so that `**` can take its dot with it or vanish."""
    parts = []
    for segment in pattern.split("."):
        if segment == "**":
            parts.append(r"(|.*?\.)")
        elif "**" in segment:
            raise OptionError(f"in the pattern {pattern!r}, ** must be a whole segment, as in 'encoder.**.bias'")
        else:
            parts.append("([^.]*)".join(map(re.escape, segment.split("*"))) + r"\.")
    return re.compile("".join(parts), re.DOTALL)


def as_patterns(patterns: Patterns | None) -> tuple[str, ...]:
    listed = tuple(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else (patterns,)
    if patterns is None:
        return ()
    if not all(isinstance(pattern, str) for pattern in listed):
        raise OptionError(f"expected a pattern or a list of patterns, found {patterns!r}")
    return tuple(map(str, listed))


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    match = _compiled(pattern).fullmatch
    return [name for name in names if match(name + ".")]


def assign(rules: Mapping[str, Value], names: Collection[str]) -> tuple[dict[str, Value], list[str]]:
    """The value of the first rule that matches each name, and the patterns that match no name."""
    if not isinstance(rules, Mapping):
        raise OptionError(f"expected a mapping from patterns to values, found {rules!r}")
    chosen: dict[str, Value] = {}
    idle = []
    for pattern in as_patterns(rules):
        literal = "*" not in pattern  # a table of thousands of plain names must not cost names x rules
        found = [pattern] * (pattern in names) if literal else matching(pattern, names)
        for name in found:
            chosen.setdefault(name, rules[pattern])
        if not found:
            idle.append(pattern)
    return chosen, idle


def select(patterns: Patterns | None, names: Collection[str]) -> tuple[Collection[str], list[str]]:
    """The names that any pattern matches, and the patterns that match none."""
    return assign(dict.fromkeys(as_patterns(patterns)), names)


def renamed(rename: Rename, names: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Each name's new name, and the patterns that match no name."""
    if callable(rename):
        new = {name: rename(name) for name in names}
        for name, result in new.items():
            if not isinstance(result, str):
                raise OptionError(f"rename gave {result!r} for {name!r}; return a name, and drop entries by ignore=")
        return new, []
    if not isinstance(rename, Mapping):
        raise OptionError(f"rename is a function or a mapping from patterns to replacements, not {rename!r}")
    for pattern, replacement in zip(as_patterns(rename), as_patterns(rename.values()), strict=True):
        if _compiled(replacement).groups > _compiled(pattern).groups:
            raise OptionError(f"the replacement {replacement!r} has more wildcards than its pattern {pattern!r}")
    chosen, idle = assign({pattern: pattern for pattern in rename}, names)
    return {name: _replace(name, chosen[name], rename) if name in chosen else name for name in names}, idle


def captures(pattern: str, name: str) -> list[str]:
    """What each wildcard stands for."""
    match = _compiled(pattern).fullmatch(name + ".")
    return [capture.removesuffix(".") for capture in (match.groups() if match else ())]


def _replace(name: str, pattern: str, rename: Mapping[str, str]) -> str:
    found = iter(captures(pattern, name))
    segments = []
    for segment in rename[pattern].split("."):
        filled = _WILDCARD.sub(lambda _: next(found), segment)
        if filled or segment != "**":
            segments.append(filled)
    return ".".join(segments)


def generalised(name: str) -> str:
    """The pattern that also matches this name in the other repeats of its layer: each index becomes `*`."""
    return _INDEX.sub("*", name)


def indices(name: str) -> list[str]:
    return _INDEX.findall(name)


def compact(names: Iterable[str]) -> list[str]:
    """For people: names that differ only in their indices become one, as in `h.{0..11}.bias`."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        groups.setdefault(tuple(_INDEX.split(name)), []).append(name)
    found = []
    for fixed, group in groups.items():
        choices = [list(dict.fromkeys(column)) for column in zip(*map(indices, group), strict=True)]
        merged = "".join(text + span for text, span in zip(fixed, [*map(_span, choices), ""], strict=True))
        found += [merged] if math.prod(map(len, choices)) == len(set(group)) else group
    return found


def _span(numbers: list[str]) -> str:
    ordered = sorted(numbers, key=int)
    if len(ordered) > 2 and ordered == list(map(str, range(int(ordered[0]), int(ordered[0]) + len(ordered)))):
        return f"{{{ordered[0]}..{ordered[-1]}}}"
    return f"{{{','.join(ordered)}}}" if len(ordered) > 1 else ordered[0]
