"""Seeing the outputs of NNX and Equinox modules, which have no hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from paramkit.backends.patching import intercepted


@contextmanager
def watch(models: Sequence[Any], record: Callable[[Any, Any], None]) -> Iterator[None]:
    """Modules that a transformation such as `nnx.scan` copies are not seen."""
    idle = set(map(id, models))

    def call(original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(model) not in idle:  # another model, or a call of `super().__call__`
            return original(model, *args, **kwargs)
        idle.remove(id(model))
        try:
            output = original(model, *args, **kwargs)
        finally:
            idle.add(id(model))
        record(model, output)
        return output

    classes = {base for cls in set(map(type, models)) for base in cls.__mro__ if "__call__" in vars(base)}
    with ExitStack() as patches:
        for cls in classes:
            patches.enter_context(intercepted(cls, "__call__", call))
        yield
