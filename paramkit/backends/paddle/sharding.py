"""Paddle's distributed tensors: their placements as layouts and back, and messages between Paddle's ranks."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.base.framework import EagerParamBase

from paramkit.backends.splits import Split, check_piece, check_summed, counts_by_axis, layout_of, splits_of
from paramkit.errors import LayoutError
from paramkit.sources.held import Gather, Job, Placement
from paramkit.values.layout import Layout, Mesh
from paramkit.values.regions import Shape


def is_mesh(value: Any) -> bool:
    return isinstance(value, paddle.base.core.ProcessMesh)


def to_layout(mesh: Any, placements: Sequence[Any], ndim: int) -> Layout:
    return layout_of(Mesh(mesh.shape, mesh.dim_names), _splits(placements), ndim)


def _splits(placements: Sequence[Any]) -> tuple[Split, ...]:
    splits = tuple(map(_split, placements))
    orders = [(p.get_dim(), p.get_co_shard_order()) for p in placements if p.is_shard()]
    if sorted(orders) != sorted(orders, key=lambda order: order[0]):
        raise LayoutError(f"{placements} splits an axis against the mesh's order; reshard it first")
    return splits


def _split(placement: Any) -> Split:
    if not isinstance(placement, dist.Placement):
        raise LayoutError(f"expected Shard, Replicate or Partial, found {placement!r}")
    if not placement.is_shard():
        return Split(partial=placement.is_partial())
    if placement.get_split_factor() != 1:
        raise LayoutError(f"{placement} gives each rank several strips, not one region; reshard it first")
    return Split(placement.get_dim())


def from_layout(layout: Layout, shape: Shape | None, mesh: Any) -> tuple[Any, list[Any]]:
    splits = splits_of(layout)
    if any(split.factor > 1 for split in splits):
        raise LayoutError(f"Paddle splits an axis over several mesh axes only in the mesh's order, unlike {layout!r}")
    if shape is not None:
        _check_sizes(layout, shape)
    if mesh is None:
        mesh = dist.ProcessMesh(np.arange(layout.mesh.size).reshape(layout.mesh.shape), list(layout.mesh.names))
    if not is_mesh(mesh) or tuple(mesh.shape) != layout.mesh.shape:
        raise LayoutError(f"expected a ProcessMesh of shape {layout.mesh.shape}, found {mesh}")
    return mesh, [
        dist.Shard(axis) if axis is not None else dist.Partial() if is_partial else dist.Replicate()
        for axis, _, is_partial in splits
    ]


def _check_sizes(layout: Layout, shape: Shape) -> None:
    """Paddle itself would fail on the last rank only."""
    for axis, counts in enumerate(counts_by_axis(layout, shape)):
        size, count = shape[axis], math.prod(counts)
        if size % count and (count not in counts or -(-size // count) * (count - 1) > size):
            raise LayoutError(f"Paddle cannot split axis {axis} of shape {shape} in {count}; pad it, or split another")


def placement(tensor: Any) -> Placement:
    mesh = tensor.process_mesh
    grid = tuple(mesh.shape), tuple(mesh.dim_names), tuple(mesh.process_ids)
    found = _examined(*grid, _splits(tensor.placements), tuple(tensor.shape), dist.is_initialized())
    if tensor._is_initialized():
        check_piece(tensor._local_shape, found.regions)
    return found


@lru_cache(maxsize=4096)
def _examined(
    grid: Shape, names: tuple[str, ...], processes: Shape, splits: tuple[Split, ...], shape: Shape, joined: bool
) -> Placement:
    layout = layout_of(Mesh(grid, names), splits, len(shape))
    check_summed(layout)
    _check_sizes(layout, shape)
    rank = processes.index(dist.get_rank()) if dist.get_rank() in processes else None
    return Placement.of_rank(layout, shape, rank, processes, _job() if joined and len(processes) > 1 else None)


def holds_nothing(tensor: Any) -> bool:
    return 0 in tensor._local_shape or dist.get_rank() not in tensor.process_mesh.process_ids


def stand_in(layout: Layout, shape: Shape, dtype: Any) -> Any:
    """A distributed tensor with no allocation."""
    mesh, placements = from_layout(layout, shape, None)
    if dist.get_world_size() != layout.mesh.size:
        raise LayoutError(
            f"{layout.mesh!r} needs {layout.mesh.size} ranks, and paddle.distributed has {dist.get_world_size()}; "
            "start one process for each, or hold one piece with pk.Parameter(layout=, rank=)"
        )
    return paddle.Tensor(EagerParamBase(list(shape), dtype), process_mesh=mesh, placements=placements)


def around(local: Any, like: Any) -> Any:
    """A tensor that is placed as `like` is, and shares the memory of `local`."""
    return paddle.Tensor(
        local, dims=like.shape, process_mesh=like.process_mesh, placements=like.placements, place=local.place
    )


def job(tensors: Iterable[Any]) -> Job | None:
    is_shared = dist.is_initialized() and any(t.is_dist() and len(t.process_mesh.process_ids) > 1 for t in tensors)
    return _job() if is_shared else None


def _job() -> Job:
    return Job(dist.get_rank(), partial(_gather, None), _side_channel)


def _gather(group: Any, message: bytes) -> list[bytes]:
    answers: list[bytes] = []
    dist.all_gather_object(answers, message, group)
    return answers


@cache
def _side_channel() -> Gather:
    return partial(_gather, dist.new_group(list(range(dist.get_world_size()))))
