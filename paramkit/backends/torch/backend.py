"""torch tensors and parameters. A lazy one is on the meta device, or an UninitializedParameter."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch.nn import Parameter, UninitializedParameter
from torch.nn.parameter import UninitializedTensorMixin

from paramkit.backends.node import Node, Stateful
from paramkit.backends.protocol import Backend, Draft, Spec, footprint
from paramkit.backends.torch import dtensors, fsdp, host, lazy, modules
from paramkit.backends.torch.attributes import TorchAttributes
from paramkit.backends.torch.dtensors import is_dtensor
from paramkit.errors import OptionError, UnsupportedError
from paramkit.sources.array import ArraySource, FetchedSource
from paramkit.sources.base import Source
from paramkit.sources.held import Job, Placement
from paramkit.sources.memory import prefer_huge_pages
from paramkit.values.dtypes import Array, DType
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Shape

_PLAIN = (Parameter, torch.Tensor)


class TorchBackend(TorchAttributes, Backend):
    name = "torch"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def describe(self, tensor: Any) -> Spec:
        dtype = host.numpy_dtype(tensor.dtype)
        if type(tensor) not in _PLAIN and isinstance(tensor, UninitializedTensorMixin):
            return None, dtype, False
        return tuple(tensor.shape), dtype, not tensor.is_meta

    def source(self, tensor: Any) -> Source:
        if problem := _opaque(tensor):
            if is_dtensor(tensor):
                return dtensors.source(self, tensor)
            raise UnsupportedError(problem)
        tensor = tensor.detach()
        if tensor.is_cpu:
            return ArraySource(host.view(tensor.resolve_conj().resolve_neg() if _has_sign_bit(tensor) else tensor))
        place = self.identity(tensor)
        extent = place[:2] if type(place) is tuple else None
        return FetchedSource(tuple(tensor.shape), host.numpy_dtype(tensor.dtype), host.fetcher(tensor), extent)

    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        native = host.torch_dtype(dtype)
        trainable = native.is_floating_point or native.is_complex
        if shape is None or None in shape:
            return UninitializedParameter(trainable, dtype=native)
        with torch.inference_mode(False):
            return Parameter(torch.empty(shape, dtype=native, device="meta"), trainable)

    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        tensor = torch.empty(shape, dtype=host.torch_dtype(dtype), device=_device(device))
        if not tensor.is_cpu:
            return Draft(((None, host.sink(tensor)),), lambda: tensor)
        prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return Draft(((None, host.view(tensor)),), lambda: tensor)

    def draft(self, tensor: Any, shape: Shape, dtype: DType, device: Any) -> Draft:
        if is_dtensor(tensor):
            return dtensors.draft(self, tensor, dtype, device)
        held, _, filled = self.describe(tensor)
        if filled and held == shape:
            return Draft(((None, host.sink(tensor)),), lambda: tensor)
        with torch.inference_mode(False):  # or the parameter could never be trained
            return super().draft(tensor, shape, dtype, tensor.device if filled else device or lazy.home(tensor))

    def install(self, tensor: Any, values: Any) -> Any:
        lazy.fill(tensor, values)
        return tensor

    def obstacle(self, tensor: Any, renewing: bool) -> str | None:
        problem = _opaque(tensor)
        if problem and is_dtensor(tensor):
            problem = _opaque(tensor._local_tensor)
        if fsdp.MODULE in sys.modules and isinstance(tensor, Parameter):
            problem = problem or fsdp.obstacle(tensor)
        return problem or (lazy.obstacle(tensor) if renewing else None)

    def identity(self, tensor: Any) -> Hashable:
        if type(tensor) not in _PLAIN and (isinstance(tensor, UninitializedTensorMixin) or _opaque(tensor)):
            return dtensors.identity(self, tensor) if is_dtensor(tensor) else id(tensor)
        if tensor.layout is not torch.strided:
            return id(tensor)
        if tensor.is_meta or not (address := tensor.data_ptr()):
            return lazy.meta_place(tensor) if tensor.is_meta else id(tensor)
        kind = (tensor.dtype, tensor.is_conj(), tensor.is_neg()) if _has_sign_bit(tensor) else tensor.dtype
        if tensor.is_contiguous():
            return address, address + tensor.nbytes, tensor.shape, None, kind
        return footprint(address, tensor.shape, host.byte_strides(tensor), tensor.itemsize, kind)

    def memory(self, tensor: Any) -> Array | None:
        if type(tensor) not in _PLAIN and is_dtensor(tensor):
            return None
        return host.view(tensor) if tensor.is_cpu and not _has_sign_bit(tensor) else None

    def wrote(self, tensors: Sequence[Any]) -> None:
        torch.autograd.graph.increment_version(tensors)

    def cast(self, out: Array, values: Array) -> None:
        if not host.cast(out, values):
            super().cast(out, values)

    def is_constant(self, cls: type) -> bool:
        return issubclass(cls, torch.dtype | torch.device | torch.layout | torch.memory_format)

    def node(self, cls: type) -> Node | Stateful | None:
        return modules.node(cls)

    def placement(self, tensor: Any) -> Placement | None:
        return dtensors.placement(tensor) if type(tensor) not in _PLAIN and is_dtensor(tensor) else None

    def job(self, tensors: Iterable[Any]) -> Job | None:
        return dtensors.job(tensors)

    def stand_in(self, tensor: Any, layout: Layout, shape: Shape, dtype: DType) -> Any:
        return dtensors.sharding().stand_in(layout, shape, host.torch_dtype(dtype))

    def adopt(self, tensor: Any, sharded: Any) -> Any:
        return dtensors.successor(tensor, sharded)

    def to_layout(self, native: Any, ndim: int) -> Layout | None:
        if not (isinstance(native, tuple) and len(native) == 2 and isinstance(native[0], torch.distributed.DeviceMesh)):
            return None
        layout: Layout = dtensors.sharding().to_layout(*native, ndim)
        return layout

    def from_layout(self, layout: Layout, shape: Shape | None, mesh: Any) -> Any:
        return dtensors.sharding().from_layout(layout, shape, mesh)

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        return lazy.build_lazily(build)


def _has_sign_bit(tensor: Any) -> bool:
    """Conjugation and negation can be flags on a view, with the memory left as it was."""
    return bool(tensor.is_conj() or tensor.is_neg())


def _opaque(tensor: Any) -> str | None:
    """Why a tensor's values are not simply its memory."""
    cls: Any = type(tensor)
    if cls not in _PLAIN and cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"{cls.__name__} keeps its values in its own way; convert it to a plain tensor"
    if tensor.layout is not torch.strided:
        return f"the tensor's layout is {tensor.layout}; convert it with to_dense()"
    return None


def _device(device: Any) -> Any:
    if device is None:
        return "cpu"
    try:
        found = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise OptionError(f"torch cannot use the device {device!r}: {error}") from None
    if found.type == "meta":
        raise OptionError("the meta device holds no values; name another device")
    return found
