"""Between torch tensors and host arrays."""

from functools import cache
from typing import Any

import torch

from paramkit.errors import DTypeError
from paramkit.sources.engine import Sink
from paramkit.sources.memory import address_of, view_at
from paramkit.values.dtypes import Array, DType, bits_dtype, dtype_named, is_numpy_native, name_of
from paramkit.values.regions import Region, Shape

_DEVICE_CHUNK_BYTES = 4 << 20
_FEW = 4096  # elements, which NumPy has cast before torch has started


@cache
def numpy_dtype(dtype: Any) -> DType:
    return dtype_named(str(dtype).removeprefix("torch."))


@cache
def torch_dtype(dtype: DType) -> Any:
    if not hasattr(torch, name_of(dtype)):
        raise DTypeError(f"torch {torch.__version__} has no {dtype}")
    return getattr(torch, name_of(dtype))


def byte_strides(tensor: Any) -> Shape:
    return tuple([stride * tensor.itemsize for stride in tensor.stride()])


def view(tensor: Any) -> Array:
    """A CPU tensor's memory. Unlike `.numpy()` this takes every dtype, and leaves the storage resizable."""
    strides = None if tensor.is_contiguous() else byte_strides(tensor)
    return view_at(tensor.data_ptr(), tensor.shape, numpy_dtype(tensor.dtype), tensor, strides)


def wrap(array: Array) -> Any:
    if array.flags.c_contiguous:
        # torch warns of a read-only array even if it only reads, and refuses odd strides on axes of size 1.
        array = view_at(address_of(array), array.shape, array.dtype, array)
    if is_numpy_native(array.dtype):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(bits_dtype(array.dtype))).view(torch_dtype(array.dtype))


def _stage(tensor: Any, shape: Shape) -> Any:
    return torch.empty(shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)


def _wait_for(tensor: Any) -> None:
    """The engine's threads use the default stream, so work that is queued on any other has to end first."""
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)


def sink(tensor: Any) -> Sink:
    """Writes a tensor on any device in chunks: while one thread copies, the others read."""
    target = tensor.detach()
    _wait_for(target)

    def put(region: Region, values: Array) -> None:
        with torch.inference_mode():  # the only mode in which both normal and inference tensors take writes
            target[region].copy_(wrap(values))

    return Sink(put, lambda shape, _: view(_stage(target, shape)), _DEVICE_CHUNK_BYTES)


def fetcher(tensor: Any) -> Any:
    def fetch(region: Region) -> Array:
        _wait_for(tensor)
        part = tensor[region]
        return view(_stage(part, part.shape).copy_(part))

    return fetch


def cast(out: Array, values: Array) -> bool:
    """torch's conversions between float32 and the 16-bit floats are vectorised, and NumPy's are not."""
    pair = {name_of(out.dtype), name_of(values.dtype)}
    if pair not in ({"float32", "bfloat16"}, {"float32", "float16"}) or out.size < _FEW or min(out.strides) < 0:
        return False
    wrap(out).copy_(wrap(values))
    return True
