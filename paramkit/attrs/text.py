"""Attributes as JSON text, which is how native parameters keep them. Many parameters share a few texts."""

from functools import lru_cache
from typing import Any

from paramkit.attrs.value import DEFAULT, Attrs

DEFAULT_TEXT = DEFAULT.to_json()


@lru_cache(maxsize=4096, typed=True)
def parsed(text: str | bytes, /, **changes: Any) -> Attrs:
    """The attributes in `text`, with `changes`. The default ones are `DEFAULT` itself."""
    attrs = parsed(text).replace(**changes) if changes else Attrs.from_json(text)
    return DEFAULT if attrs == DEFAULT else attrs
