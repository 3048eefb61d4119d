"""Finding backends. One is imported only when it is named, or when its framework is already imported."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache

from paramkit.backends.protocol import Backend
from paramkit.errors import BackendError, OptionError

ENTRY_POINTS = "paramkit.backends"
# A backend has the name of its framework's top-level module.
_BUILT_IN = {
    "numpy": "paramkit.backends.numpy:NumpyBackend",
    "torch": "paramkit.backends.torch:TorchBackend",
    "jax": "paramkit.backends.jax:JaxBackend",
    "mindspore": "paramkit.backends.mindspore:MindSporeBackend",
    "paddle": "paramkit.backends.paddle:PaddleBackend",
    "mxnet": "paramkit.backends.mxnet:MXNetBackend",
}
_loaded: dict[str, Backend] = {}


def names() -> list[str]:
    """Every backend, built in or registered by entry point."""
    return list(_BUILT_IN | _plugins())


def installed() -> list[str]:
    """The backends whose framework can be found. Nothing is imported."""
    return [name for name in names() if name not in _BUILT_IN or importlib.util.find_spec(name)]


def get(name: str) -> Backend:
    if isinstance(name, str) and name in _loaded:
        return _loaded[name]
    target = isinstance(name, str) and (_BUILT_IN.get(name) or _plugins().get(name))
    if not target:
        raise OptionError(f"unknown backend {name!r}; use one of {', '.join(names())}")
    module, _, attribute = target.partition(":")
    try:
        backend: Backend = getattr(importlib.import_module(module), attribute)()
    except (ImportError, OSError, AttributeError) as error:
        raise BackendError(f"the {name} backend does not import: {error}. {_advice(name)}") from error
    return _loaded.setdefault(name, backend)


def _advice(name: str) -> str:
    if name == "mindspore" and "paddle" in sys.modules and importlib.util.find_spec(name):
        return "Import MindSpore before Paddle: their copies of oneDNN clash in the other order."
    if name in _BUILT_IN:
        return f'In a clone of paramkit, run: pip install ".[{name}]"'
    return "Reinstall the package that provides it."


def active() -> Iterator[Backend]:
    """The backends whose framework is imported. Entry points are slow to list, so they come last."""
    yield from [get(name) for name in _BUILT_IN if sys.modules.get(name)]
    yield from [get(name) for name in _plugins() if name in _loaded or sys.modules.get(name)]


def _plugins() -> dict[str, str]:
    return _plugins_on(tuple(sys.path))


@cache
def _plugins_on(path: tuple[str, ...]) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS) if point.name not in _BUILT_IN}
