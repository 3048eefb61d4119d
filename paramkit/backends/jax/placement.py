"""Moving JAX arrays, on one device or many, to and from the host."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from paramkit.backends.jax import accelerator
from paramkit.backends.jax import sharding as layouts
from paramkit.backends.protocol import Draft
from paramkit.backends.splits import check_summed
from paramkit.errors import OptionError
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.held import Held, Placement
from paramkit.sources.memory import allocate_aligned, part_of
from paramkit.values.dtypes import Array, DType, as_dtype
from paramkit.values.regions import Region, Shape, shape_of

Bounds = tuple[tuple[int, int], ...]  # a region that can be hashed

_SMALL_BYTES = 1 << 16  # such a tensor is read in one go, and JAX cuts it up
_USES_BEFORE_COMPILING = 150
_compiled_copy = jax.jit(jax.numpy.asarray)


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


def of(sharding: Any, shape: Shape) -> Placement:
    return _examined(sharding, shape)[0]


@lru_cache(maxsize=4096)
def _examined(sharding: Any, shape: Shape) -> tuple[Placement, dict[Any, int]]:
    """Also, for each local device, which of the regions it holds."""
    is_named = isinstance(sharding, jax.sharding.NamedSharding) and sharding.mesh.axis_names
    if layout := layouts.to_layout(sharding, len(shape)) if is_named else None:
        check_summed(layout)
    distinct: dict[Bounds, int] = {}
    held = {
        device: distinct.setdefault(_bounds(index, shape), len(distinct))
        for device, index in sharding.addressable_devices_indices_map(shape).items()
    }
    devices = list(sharding.mesh.devices.flat) if is_named else []
    placed = Placement(
        layout,
        [rank for rank, device in enumerate(devices) if device in held],
        list(map(_region, distinct)),
        sharding.is_fully_addressable or (sharding.is_fully_replicated and bool(held)),
        tuple([device.process_index for device in devices]),
        None if sharding.is_fully_addressable else layouts.job(),
    )
    return placed, held


def _bounds(index: Sequence[slice], shape: Shape) -> Bounds:
    return tuple([axis.indices(size)[:2] for axis, size in zip(index, shape, strict=True)])


def _region(bounds: Bounds) -> Region:
    return tuple([slice(*axis) for axis in bounds])


def allocate(shape: Shape, dtype: DType, sharding: Any) -> Draft:
    """On the CPU, JAX adopts aligned buffers without a copy. Nothing else keeps a reference to them."""
    if sharding is None or isinstance(sharding, jax.sharding.SingleDeviceSharding):
        if _is_streamed(shape, dtype, sharding):
            out, finish = accelerator.sink(shape, dtype, sharding)
            return Draft(((None, out),), finish)
        if sharding is None and math.prod(shape) * dtype.itemsize <= _SMALL_BYTES:
            small = np.empty(shape, dtype)
            return Draft(((None, small),), lambda: _put_small(small))
        array = allocate_aligned(shape, dtype)
        return Draft(((None, array),), lambda: _put(array, sharding))
    placed, held = _examined(sharding, shape)
    if _is_streamed(shape, dtype, sharding):
        return _streamed_pieces(shape, dtype, sharding, placed, held)
    if placed.complete and math.prod(shape) * dtype.itemsize <= _SMALL_BYTES:
        whole = np.empty(shape, dtype)
        return Draft(
            ((None, whole),), lambda: _assembled(shape, dtype, sharding, [part_of(whole, r) for r in placed.regions])
        )
    arrays = [allocate_aligned(shape_of(region), dtype) for region in placed.regions]
    return Draft(list(zip(placed.regions, arrays, strict=True)), lambda: _assembled(shape, dtype, sharding, arrays))


def _is_streamed(shape: Shape, dtype: DType, sharding: Any) -> bool:
    if math.prod(shape) * dtype.itemsize <= accelerator.STAGED_BYTES:
        return False
    if sharding is None:
        return bool(jax.default_backend() != "cpu")
    return bool(next(iter(sharding.device_set)).platform != "cpu" and sharding.memory_kind == "device")


def _put(array: Array, sharding: Any) -> Any:
    """Waiting keeps staged tensors from piling up behind a slow link."""
    return jax.device_put(array, sharding).block_until_ready()


def _put_small(array: Array) -> Any:
    """A compiled copy takes a fifth of the time of `device_put`, but compiling it for a shape takes that of 150."""
    if next(_uses(array.shape, array.dtype)) < _USES_BEFORE_COMPILING or not jax.sharding.get_abstract_mesh().empty:
        return jax.device_put(array)
    with jax.transfer_guard_host_to_device("allow"):
        return _compiled_copy(array)


@lru_cache(maxsize=1024)
def _uses(shape: Shape, dtype: DType) -> Iterator[int]:
    return itertools.count()


def _streamed_pieces(shape: Shape, dtype: DType, sharding: Any, placed: Placement, held: dict[Any, int]) -> Draft:
    """Each piece goes to one of the devices that hold it, and from there to its replicas."""
    homes = {index: jax.sharding.SingleDeviceSharding(device) for device, index in held.items()}
    sinks = [accelerator.sink(shape_of(region), dtype, homes[i]) for i, region in enumerate(placed.regions)]

    def finish() -> Any:
        shards = [jax.device_put(sinks[index][1](), device) for device, index in held.items()]
        return jax.make_array_from_single_device_arrays(shape, sharding, shards, dtype=dtype)

    return Draft([(region, out) for region, (out, _) in zip(placed.regions, sinks, strict=True)], finish)


def _assembled(shape: Shape, dtype: DType, sharding: Any, pieces: Sequence[Array]) -> Any:
    placed, _ = _examined(sharding, shape)
    by_bounds = {_bounds(region, shape): piece for region, piece in zip(placed.regions, pieces, strict=True)}
    return jax.make_array_from_callback(shape, sharding, lambda index: by_bounds[_bounds(index, shape)], dtype)


def source(array: Any) -> Source:
    if isinstance(array.sharding, jax.sharding.SingleDeviceSharding):
        return _on_one_device(array)
    placed, held = _examined(array.sharding, array.shape)
    shards = {held[shard.device]: shard.data for shard in array.addressable_shards}
    pieces = [_on_one_device(shards[index]) for index in range(len(shards))]
    return Held(array.shape, as_dtype(array.dtype), placed, pieces)


def _on_one_device(array: Any) -> Source:
    if next(iter(array.sharding.device_set)).platform == "cpu":
        return ArraySource(np.asarray(array))
    return accelerator.source(array)
