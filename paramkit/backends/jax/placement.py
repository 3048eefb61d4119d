"""Moving JAX arrays, on one device or many, to and from the host."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from paramkit.backends.protocol import Draft
from paramkit.errors import OptionError
from paramkit.sources.array import ArraySource, FetchedSource
from paramkit.sources.base import Source
from paramkit.sources.composite import Pieces
from paramkit.sources.memory import allocate_aligned
from paramkit.values.dtypes import Array, DType, as_dtype
from paramkit.values.regions import Region, Shape, shape_of

Bounds = tuple[tuple[int, int], ...]  # a region that can be hashed


def sharding_of(value: Any) -> Any:
    """Where a successor of `value` belongs. None leaves it uncommitted, as `value` is."""
    sharding = getattr(value, "sharding", None)
    if isinstance(sharding, jax.sharding.NamedSharding) and isinstance(sharding.mesh, jax.sharding.AbstractMesh):
        mesh = jax.sharding.get_mesh()
        return None if mesh.empty else jax.sharding.NamedSharding(mesh, sharding.spec)
    if isinstance(sharding, jax.sharding.SingleDeviceSharding) and not getattr(value, "committed", True):
        return None if sharding.device_set == {jax.local_devices()[0]} else sharding
    return sharding


def as_sharding(device: Any) -> Any:
    if device is None or isinstance(device, jax.sharding.Sharding):
        return device
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        try:
            device = jax.local_devices(backend=platform)[int(index or 0)]
        except (RuntimeError, ValueError, IndexError) as error:
            raise OptionError(f"JAX cannot use the device {device!r}: {error}") from None
    if not isinstance(device, jax.Device):
        raise OptionError(f"expected a JAX device, a sharding or a name such as 'gpu:0', found {device!r}")
    return jax.sharding.SingleDeviceSharding(device)


def local_regions(sharding: Any, shape: Shape) -> Sequence[Region]:
    return [_region(bounds) for bounds in _holders(sharding, shape)]


def _holders(sharding: Any, shape: Shape) -> dict[Bounds, list[Any]]:
    holders: dict[Bounds, list[Any]] = {}
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        holders.setdefault(_bounds(index, shape), []).append(device)
    return holders


def _bounds(index: Sequence[slice], shape: Shape) -> Bounds:
    return tuple([axis.indices(size)[:2] for axis, size in zip(index, shape, strict=True)])


def _region(bounds: Bounds) -> Region:
    return tuple([slice(*axis) for axis in bounds])


def allocate(shape: Shape, dtype: DType, sharding: Any) -> Draft:
    """On the CPU, JAX adopts aligned buffers without a copy. Nothing else keeps a reference to them."""
    if sharding is None or isinstance(sharding, jax.sharding.SingleDeviceSharding):
        array = allocate_aligned(shape, dtype)
        return Draft(((None, array),), lambda: jax.device_put(array, sharding))
    holders = _holders(sharding, shape)
    arrays = {bounds: allocate_aligned(shape_of(_region(bounds)), dtype) for bounds in holders}

    def finish() -> Any:
        return jax.make_array_from_callback(shape, sharding, lambda index: arrays[_bounds(index, shape)], dtype)

    return Draft([(_region(bounds), array) for bounds, array in arrays.items()], finish)


def source(array: Any) -> Source:
    if isinstance(array.sharding, jax.sharding.SingleDeviceSharding):
        return _on_one_device(array)
    shards = {_bounds(shard.index, array.shape): shard.data for shard in array.addressable_shards}
    pieces = [(_region(bounds), _on_one_device(data)) for bounds, data in shards.items()]
    return Pieces(array.shape, as_dtype(array.dtype), pieces)


def _on_one_device(array: Any) -> Source:
    if next(iter(array.sharding.device_set)).platform == "cpu":
        return ArraySource(np.asarray(array))

    def fetch(region: Region) -> Array:
        # Always a new array: JAX would cache the host copy of `array` itself for as long as it lives.
        part = jax.lax.dynamic_slice(array, [axis.start for axis in region], shape_of(region))
        return np.asarray(array.copy() if part is array else part)

    return FetchedSource(array.shape, as_dtype(array.dtype), fetch)
