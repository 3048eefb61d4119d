"""Keeping Python's cycle collector out of loops that make many small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A few thousand new objects start a full collection, which with a framework imported outlasts a whole load.

    As a decorator it is best: the function's objects are then gone before the collector could look at them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
