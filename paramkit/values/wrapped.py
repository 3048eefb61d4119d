"""An instance of a registered class, as a checkpoint holds it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any


@dataclass
class Wrapped:
    """`name` is only ever looked up among the classes that this process registered, never imported."""

    name: str
    aux: Any
    children: dict[Hashable, Any]
