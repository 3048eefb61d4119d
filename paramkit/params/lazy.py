"""Building a model without parameter memory, and keeping it from running until it is filled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from paramkit.backends import registry
from paramkit.errors import LazyError, UnsupportedError
from paramkit.params.given import slot_of
from paramkit.trees.walk import Walk
from paramkit.values.names import dotted, listed

Model = TypeVar("Model")


def lazy(build: Callable[[], Model], backend: str = "numpy") -> Model:
    """What `build()` returns, with lazy parameters and real computed buffers. `load` or `initialize` fills it."""
    adapter = registry.get(backend)
    if not callable(build) or (not isinstance(build, type) and adapter.node(type(build))):
        raise UnsupportedError("pk.lazy takes a function that builds the model, as in pk.lazy(lambda: Net(), ...)")
    model = adapter.build_lazily(build)
    walk = Walk(model, anything=True)
    others = {slot.backend.name for slot in walk.tensors if slot.convention}
    if others and backend not in others:
        raise UnsupportedError(
            f"the model is of the {others.pop()} backend, not {backend}; pass its backend to pk.lazy"
        )
    guard(walk)
    return cast(Model, model)


def guard(walk: Walk) -> None:
    """Make each model that holds a lazy tensor refuse to run, and release all others."""
    lazy_paths = [slot.path for slot in walk.tensors if not slot.describe()[2]]
    holding = {path[:depth] for path in lazy_paths for depth in range(len(path))}
    for place in walk.models:
        if place.node and place.node.guard:
            place.node.guard(place.model, _refuse_if_lazy if place.path in holding else None)


def _refuse_if_lazy(model: Any, *_: Any) -> None:
    """torch would run meta tensors and return garbage."""
    walk = Walk(model)
    if names := [slot.name for slot in walk.tensors if not slot.describe()[2]]:
        raise LazyError(
            f"the model cannot run: there are no values in {listed(names)}; fill it with pk.initialize(model)"
        )
    guard(walk)  # it was filled in some other way


def uncomputed(walk: Walk) -> list[str]:
    """Problems with computed buffers that have no values. No checkpoint could supply them."""
    names = [
        dotted((*place.path, key))
        for place in walk.models
        if place.node and place.node.computed
        for key, value in place.node.computed(place.model).items()
        if (slot := slot_of(value)) and not slot.describe()[2] and not any(value is t.tensor for t in walk.tensors)
    ]
    advice = "a computed buffer has no values, and no checkpoint holds it; build the model with pk.lazy, "
    advice += "and compute no buffer from a parameter's values"
    return [f"{listed(names, len(names))}: {advice}"] if names else []
