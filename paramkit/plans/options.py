"""The options of `load` and `plan`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paramkit.conventions.stated import check_stated
from paramkit.conventions.tables import check_convention
from paramkit.errors import OptionError
from paramkit.sources.engine import Progress
from paramkit.values.casting import Casting, check_casting
from paramkit.values.patterns import Patterns, Rename, as_patterns


@dataclass
class Options:
    rename: Rename | None = None
    ignore: Patterns = ()
    allow_missing: Patterns = ()
    skip_mismatched: Patterns = ()
    convention: str | None = None
    roles: Mapping[str, str] | None = None
    casting: Casting = "same_kind"
    attrs: bool = False
    verify: bool = True
    device: Any = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check_casting(self.casting)
        check_convention(self.convention)
        self.ignore = as_patterns(self.ignore)
        self.allow_missing = as_patterns(self.allow_missing)
        self.skip_mismatched = as_patterns(self.skip_mismatched)
        if not isinstance(self.roles, Mapping | None):
            raise OptionError(f"roles maps patterns to roles, found {self.roles!r}")
        for stated in (self.roles or {}).values():
            check_stated(stated)
        if self.progress is not None and not callable(self.progress):
            raise OptionError(f"progress is a function of (bytes done, bytes in all), not {self.progress!r}")
