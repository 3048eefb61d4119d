"""Converting between a Layout and each framework's own description of a sharding."""

from typing import Any

from paramkit.backends import registry
from paramkit.errors import LayoutError, UnsupportedError
from paramkit.values.layout import Layout
from paramkit.values.regions import as_shape

__all__ = ["from_native", "to_native"]


def to_native(layout: Layout, backend: str, *, shape: Any = None, mesh: Any = None) -> Any:
    """JAX's NamedSharding, torch's or Paddle's `(mesh, placements)`, or MindSpore's Layout.

    With `shape`, a split that the framework cannot make of such a tensor is an error. `mesh` is the framework's own
    mesh to use; without it, ranks are its devices or processes in their order.
    """
    if not isinstance(layout, Layout):
        raise LayoutError(f"expected a pk.Layout, found a {type(layout).__qualname__}")
    sizes: Any = None if shape is None else as_shape(shape)
    return registry.get(backend).from_layout(layout, sizes, mesh)


def from_native(sharding: Any, placements: Any = None, *, ndim: int = 0) -> Layout:
    """The Layout of what `to_native` gives. A mesh and its placements may also be two arguments.

    `ndim` pads the spec to a tensor's number of axes.
    """
    native = sharding if placements is None else (sharding, placements)
    for backend in registry.active():
        if layout := backend.to_layout(native, ndim):
            return layout
    raise UnsupportedError(
        "expected a NamedSharding, a DeviceMesh or ProcessMesh with its placements, or MindSpore's Layout, "
        f"found a {type(sharding).__qualname__}; for a tensor's layout, use pk.wrap(tensor).layout"
    )
