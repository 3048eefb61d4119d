"""MindSpore's Layout as paramkit's, and back."""

from typing import Any

from mindspore.parallel import Layout as NativeLayout

from paramkit.backends.splits import check_even, padded
from paramkit.errors import LayoutError
from paramkit.sources.held import splitting_axes
from paramkit.values.layout import Layout, Mesh
from paramkit.values.regions import Shape

_WHOLE, _INTERLEAVED = "None", "interleaved_parallel"


def to_layout(native: Any, ndim: int) -> Layout | None:
    if not isinstance(native, NativeLayout):
        return None
    try:
        fields = native.to_dict()
    except ValueError:
        raise LayoutError('this Layout has no tensor map yet; call it first, as in layout("dp", "None")') from None
    if fields["interleaved_parallel"]:
        raise LayoutError(f"an {_INTERLEAVED} axis has no ranks of its own, so it is no mesh axis")
    tensor_map = fields["tensor_map"]
    mesh = Mesh(fields["device_matrix"], fields["alias_name"])
    return Layout.from_tensor_map(mesh, [*tensor_map, *[-1] * (ndim - len(tensor_map))])


def from_layout(layout: Layout, shape: Shape | None, mesh: Any) -> Any:
    if mesh is not None:
        raise LayoutError("MindSpore's Layout is its own mesh; leave out mesh=")
    if layout.partial:
        raise LayoutError(f"MindSpore cannot record the pending sum of {layout!r}")
    if reserved := {_WHOLE, _INTERLEAVED}.intersection(layout.mesh.names):
        raise LayoutError(f"MindSpore reserves the name {reserved.pop()!r}; give the mesh axis another")
    check_even(layout, shape, "MindSpore")
    groups = padded(splitting_axes(layout), len(shape or ()))
    spec = [group[0] if len(group) == 1 else group or _WHOLE for group in groups]
    return NativeLayout(layout.mesh.shape, layout.mesh.names)(*spec)
