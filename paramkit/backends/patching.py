"""Replacing a framework's function while a model is built lazily, for the building thread only."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

_patching = threading.RLock()


@contextmanager
def intercepted(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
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


@contextmanager
def instances_created(cls: type) -> Iterator[WeakValueDictionary[int, Any]]:
    """The instances of `cls` that this thread constructs inside, for as long as something else holds them."""
    created: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def record(construct: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        construct(instance, *args, **kwargs)
        created[id(instance)] = instance

    with intercepted(cls, "__init__", record):
        yield created
