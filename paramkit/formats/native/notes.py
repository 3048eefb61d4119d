"""What a live model or paramkit's own format knows about entries, beyond their values and roles."""

from dataclasses import dataclass, field
from typing import Any

from paramkit.attrs import Attrs
from paramkit.errors import FormatError
from paramkit.formats.contents import Contents
from paramkit.values.layout import Layout


@dataclass
class Notes:
    """Each table is keyed by entry name."""

    attrs: dict[str, Attrs] = field(default_factory=dict)  # bare arrays are absent
    layouts: dict[str, Layout] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)  # see Backend.tag
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # of the entry's layer; see Layer.settings
    members: dict[str, list[str]] = field(default_factory=dict)  # per optimiser, the names of its parameters in order


@dataclass
class NotedContents(Contents):
    notes: Notes = field(default_factory=Notes)
    damage: FormatError | None = None  # why it may only be opened with verify=False
