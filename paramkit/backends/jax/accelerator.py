"""Moving arrays to and from an accelerator in bounded pieces, so that host memory stays small."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np

from paramkit.sources.array import FetchedSource
from paramkit.sources.base import Source
from paramkit.sources.engine import Sink
from paramkit.values.dtypes import Array, DType, as_dtype
from paramkit.values.regions import Region, Shape, shape_of

STAGED_BYTES = 64 << 20  # a smaller tensor goes in one piece, which needs nothing compiled
_CHUNK_BYTES = 16 << 20


@partial(jax.jit, donate_argnums=0)
def _updated(array: Any, chunk: Any, corner: Any) -> Any:
    return jax.lax.dynamic_update_slice(array, chunk, corner)


@contextmanager
def _on(device: Any, dtype: DType) -> Iterator[None]:
    """JAX's settings are local to a thread, and under a mesh it refuses work on one device."""
    with (
        jax.enable_x64(dtype.itemsize >= 8),
        jax.default_device(device),
        jax.set_mesh(None),
        jax.transfer_guard("allow"),
    ):
        yield


def sink(shape: Shape, dtype: DType, sharding: Any) -> tuple[Sink, Callable[[], Any]]:
    """Fills a new array on one device. While one thread copies, the others read."""
    with jax.set_mesh(None):
        array, updating = jax.numpy.zeros(shape, dtype, device=sharding), threading.Lock()
    device = array.device if sharding is None else next(iter(sharding.device_set))

    def put(region: Region, values: Array) -> None:
        nonlocal array
        with _on(device, dtype):
            chunk = jax.device_put(values, sharding).block_until_ready()
            with updating:
                # Waiting keeps chunks from piling up on the device.
                array = _updated(array, chunk, [np.uint32(axis.start) for axis in region]).block_until_ready()

    return Sink(put, chunk_bytes=_CHUNK_BYTES), lambda: array


def source(array: Any) -> Source:
    def fetch(region: Region) -> Array:
        with _on(next(iter(array.devices())), array.dtype):
            part = jax.lax.dynamic_slice(array, [np.uint32(axis.start) for axis in region], shape_of(region))
            # Always a new array: JAX would cache the host copy of `array` itself for as long as it lives.
            return np.asarray(array.copy() if part is array else part)

    return FetchedSource(array.shape, as_dtype(array.dtype), fetch)
