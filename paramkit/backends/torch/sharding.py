"""DTensors: their placements as layouts and back, and messages between torch's ranks."""

import math
import weakref
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

from paramkit.backends.splits import Split, check_piece, check_summed, counts_by_axis, layout_of, splits_of
from paramkit.errors import LayoutError
from paramkit.sources.held import Gather, Job, Placement, splitting_axes
from paramkit.values.layout import Layout, Mesh
from paramkit.values.regions import Shape, dense_strides, shape_of

# By the identity of a DeviceMesh, and then by rank too: under fake process groups, one process takes each in turn.
_placements: dict[int, dict[Hashable, tuple[Placement, Shape | None]]] = {}
# What has been built on each default process group. Building is a collective, and is slow.
_built: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


def to_layout(mesh: Any, placements: Sequence[Any], ndim: int) -> Layout:
    names = mesh.mesh_dim_names or [f"d{index}" for index in range(mesh.ndim)]
    return layout_of(Mesh(mesh.shape, names), list(map(_split, placements)), ndim)


def _split(placement: Any) -> Split:
    if isinstance(placement, Shard | _StridedShard):
        return Split(placement.dim, getattr(placement, "split_factor", 1))
    if not isinstance(placement, Replicate | Partial):
        raise LayoutError(f"expected Shard, Replicate or Partial, found {placement!r}")
    return Split(partial=placement.is_partial())


def from_layout(layout: Layout, shape: Shape | None, mesh: Any) -> tuple[Any, tuple[Any, ...]]:
    if shape is not None:
        _check_strided(layout, shape)
    mesh = _device_mesh(layout.mesh) if mesh is None else mesh
    if not isinstance(mesh, DeviceMesh) or tuple(mesh.shape) != layout.mesh.shape:
        raise LayoutError(f"expected a DeviceMesh of shape {layout.mesh.shape}, found {mesh}")
    return mesh, tuple(map(_placement, splits_of(layout)))


def _placement(split: Split) -> Any:
    if split.axis is None:
        return Partial() if split.partial else Replicate()
    return Shard(split.axis) if split.factor == 1 else _StridedShard(split.axis, split_factor=split.factor)


def _check_strided(layout: Layout, shape: Shape) -> None:
    strided = {split.axis for split in splits_of(layout) if split.factor > 1}
    for axis, counts in enumerate(counts_by_axis(layout, shape)):
        if axis in strided and shape[axis] % math.prod(counts[:-1]):
            raise LayoutError(
                f"torch splits an axis over {splitting_axes(layout)[axis]}, against the mesh's order, into regions "
                f"only if it divides by {math.prod(counts[:-1])}, and axis {axis} of shape {shape} does not"
            )


def _device_mesh(mesh: Mesh) -> Any:
    if not dist.is_initialized() or dist.get_world_size() != mesh.size:
        found = f"{dist.get_world_size()}" if dist.is_initialized() else "no process group"
        raise LayoutError(
            f"{mesh!r} needs {mesh.size} ranks, and torch.distributed has {found}; "
            "call init_process_group in each, or hold one piece with pk.Parameter(layout=, rank=)"
        )
    built = _built.setdefault(dist.group.WORLD, {})
    if mesh not in built:
        accelerator = dist.get_backend() not in ("gloo", "fake") and torch.accelerator.current_accelerator(True)
        built[mesh] = init_device_mesh(
            accelerator.type if accelerator else "cpu", mesh.shape, mesh_dim_names=mesh.names
        )
    return built[mesh]


def placement(tensor: Any) -> Placement:
    spec = tensor._spec
    if (known := _placements.get(id(spec.mesh))) is None:
        known = _placements[id(spec.mesh)] = {}
        weakref.finalize(spec.mesh, _placements.pop, id(spec.mesh))
    key = spec.placements, spec.tensor_meta.shape, spec.shard_order, dist.get_rank()
    found, piece = known.get(key) or known.setdefault(key, _examined(spec))
    if tensor._local_tensor.shape != piece:
        check_piece(tensor._local_tensor.shape, found.regions)
    return found


def _examined(spec: Any) -> tuple[Placement, Shape | None]:
    mesh, shape = spec.mesh, tuple(spec.shape)
    layout = to_layout(mesh, spec.placements, len(shape))
    check_summed(layout)
    _check_strided(layout, shape)
    if any(list(entry.mesh_dims) != sorted(entry.mesh_dims) for entry in spec.shard_order or ()):
        raise LayoutError(f"it has a shard order of its own, {spec.shard_order}; redistribute it first")
    processes = tuple(mesh.mesh.flatten().tolist())
    rank = processes.index(mesh.get_rank()) if mesh.get_rank() in processes else None
    found = Placement.of_rank(layout, shape, rank, processes, job([mesh]))
    return found, shape_of(found.regions[0]) if found.regions else None


def stand_in(layout: Layout, shape: Shape, dtype: Any) -> Any:
    """A DTensor on the meta device."""
    mesh, placements = from_layout(layout, shape, None)
    spec = DTensorSpec(mesh, placements, TensorMeta(torch.Size(shape), dense_strides(shape, 1), dtype))
    local = torch.empty(layout.local_shape(shape, mesh.get_rank()), dtype=dtype, device="meta")
    return DTensor(local, spec, requires_grad=False)


def around(local: Any, like: Any, requires_grad: bool = False) -> Any:
    """A DTensor that is placed as `like` is. `from_local` would move or check the piece, and communicate."""
    return DTensor(local, like._spec, requires_grad=requires_grad)


def job(meshes: Any) -> Job | None:
    """The default group, if one of `meshes` spans several ranks. A fake group's collectives give wrong answers."""
    if not dist.is_initialized() or dist.get_backend() == "fake" or not any(mesh.size() > 1 for mesh in meshes):
        return None
    return Job(dist.get_rank(), partial(_gather, None), _side_channel)


def _gather(group: Any, message: bytes) -> list[bytes]:
    answers = [b""] * dist.get_world_size()
    dist.all_gather_object(answers, message, group)
    return answers


def _side_channel() -> Gather:
    built = _built.setdefault(dist.group.WORLD, {})
    if "side" not in built:
        built["side"] = dist.new_group(backend="gloo")
    return partial(_gather, built["side"])
