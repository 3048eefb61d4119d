"""JAX's shardings as layouts and back, and messages between JAX processes."""

import itertools
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paramkit.backends.splits import check_even, padded
from paramkit.errors import LayoutError
from paramkit.sources.held import Gather, Job
from paramkit.values.layout import Layout, Mesh
from paramkit.values.regions import Shape

_TIMEOUT_MS = 30 * 60 * 1000  # for a process that lives and never calls; JAX notices a dead one by its heartbeat


def to_layout(sharding: Any, ndim: int) -> Layout:
    spec, mesh = sharding.spec, sharding.mesh
    if any(entry is PartitionSpec.UNCONSTRAINED for entry in spec.partitions):
        raise LayoutError(f"{spec} leaves an axis to the compiler, so it is no layout yet")
    groups = [() if entry is None else entry if isinstance(entry, tuple) else (entry,) for entry in spec.partitions]
    names = padded([tuple(map(str, group)) for group in groups], ndim)
    return Layout(Mesh(mesh.axis_sizes, map(str, mesh.axis_names)), names, map(str, spec.unreduced))


def from_layout(layout: Layout, shape: Shape | None, mesh: Any) -> Any:
    """Without a mesh: the active one if it fits, and otherwise the first devices in their order."""
    if layout.partial:
        raise LayoutError(f"a JAX parameter cannot hold the pending sum of {layout!r}")
    check_even(layout, shape, "JAX")
    wanted = layout.mesh.shape, layout.mesh.names
    if mesh is None:
        mesh = jax.sharding.get_mesh()
        if (mesh.axis_sizes, mesh.axis_names) != wanted:
            mesh = _first_devices(layout.mesh)
    if not isinstance(mesh, jax.sharding.Mesh) or (mesh.axis_sizes, mesh.axis_names) != wanted:
        raise LayoutError(f"expected a jax.sharding.Mesh with the shape and names of {layout.mesh!r}, found {mesh}")
    return NamedSharding(mesh, PartitionSpec(*layout.spec))


def _first_devices(mesh: Mesh) -> Any:
    devices = jax.devices()
    if len(devices) < mesh.size:
        raise LayoutError(f"{mesh!r} needs {mesh.size} devices, and JAX has {len(devices)}")
    return jax.sharding.Mesh(np.array(devices[: mesh.size]).reshape(mesh.shape), mesh.names)


def is_distributed() -> bool:
    return bool(jax.distributed.is_initialized() and jax.process_count() > 1)


def job() -> Job:
    return Job(jax.process_index(), _channel("main"), lambda: _channel("side"))


@cache
def _channel(name: str) -> Gather:
    """Through the coordination service: a collective on the devices would need compiling, and the main thread."""
    rounds = itertools.count()

    def gather(message: bytes) -> list[bytes]:
        from jax._src.distributed import global_state

        client, number, own = global_state.client, next(rounds), jax.process_index()
        folder = f"paramkit/{name}/{number}"
        client.key_value_set_bytes(f"{folder}/{own}", message)
        client.wait_at_barrier(folder, _TIMEOUT_MS)
        if number:  # everyone has read the round before
            client.key_value_delete(f"paramkit/{name}/{number - 1}/{own}")
        found = {int(key.rpartition("/")[2]): value for key, value in client.key_value_dir_get_bytes(folder)}
        return [found[process] for process in sorted(found)]

    return gather
