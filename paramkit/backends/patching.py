"""Replacing a framework's function while a model is built lazily, for the building thread only."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_patching = threading.RLock()


@contextmanager
def intercepted(owner: type, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Inside, this thread's calls go to `replacement(original, *arguments)`."""
    with _patching:
        stored, original = inspect.getattr_static(owner, name), getattr(owner, name)
        builder = threading.get_ident()

        def patched(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != builder:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        setattr(owner, name, staticmethod(patched) if isinstance(stored, staticmethod) else patched)
        try:
            yield
        finally:
            setattr(owner, name, stored)
