"""Reading and writing the local piece of a DTensor."""

import sys
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import torch

from paramkit.backends.protocol import Backend, Draft
from paramkit.backends.torch import fsdp, host, lazy
from paramkit.sources.held import Held, Job, Placement
from paramkit.values.dtypes import DType
from paramkit.values.regions import Shape

_MODULE = "torch.distributed.tensor"


@cache
def sharding() -> Any:
    """torch.distributed.tensor is slow to import, and most programs never use it."""
    from paramkit.backends.torch import sharding

    return sharding


def is_dtensor(tensor: Any) -> bool:
    return _MODULE in sys.modules and isinstance(tensor, sys.modules[_MODULE].DTensor)


def placement(tensor: Any) -> Placement:
    found: Placement = sharding().placement(tensor)
    return found


def job(tensors: Iterable[Any]) -> Job | None:
    if _MODULE not in sys.modules:
        return None
    found: Job | None = sharding().job(tensor.device_mesh for tensor in tensors if is_dtensor(tensor))
    return found


def source(backend: Backend, tensor: Any) -> Held:
    placed = placement(tensor)
    pieces = [backend.source(tensor._local_tensor) for _ in placed.regions]
    return Held(tuple(tensor.shape), host.numpy_dtype(tensor.dtype), placed, pieces)


def identity(backend: Backend, tensor: Any) -> Hashable:
    """The piece's own, so that a state dict keeps its ties, also on a rank whose piece is empty."""
    local = tensor._local_tensor
    found, whole = backend.identity(local), (tensor._spec.placements, tensor.shape)
    if type(found) is tuple:  # a footprint
        return (*found[:4], (found[4], whole))
    return id(tensor) if local.is_meta else frozenset({local.untyped_storage()._cdata, local.storage_offset(), whole})


def draft(backend: Backend, tensor: Any, dtype: DType, device: Any) -> Draft:
    local, regions = tensor._local_tensor, placement(tensor).regions
    if not local.is_meta:
        fsdp.reshard_owners(tensor)
        memory = backend.memory(local)
        backend.wrote([tensor, local])
        return Draft([(region, host.sink(local) if memory is None else memory) for region in regions], lambda: tensor)
    shape: Shape = tuple(local.shape)
    with torch.inference_mode(False):
        ((_, out),), finish = backend.allocate(shape, dtype, device or tensor.device_mesh.device_type)

    def install() -> Any:
        with torch.inference_mode(False):
            lazy.swap(tensor, sharding().around(finish(), tensor, tensor.requires_grad))
        return tensor

    return Draft([(region, out) for region in regions], install)


def successor(tensor: Any, sharded: Any) -> Any:
    """A plain tensor cannot become a DTensor, so a new object takes over what the old one carried."""
    with torch.inference_mode(False):
        made = sharding().around(sharded._local_tensor, sharded, tensor.requires_grad)
    made._is_param = isinstance(tensor, torch.nn.Parameter)  # all that Parameter() does to a DTensor
    vars(made).update(vars(tensor))
    for hook in (tensor._backward_hooks or {}).values():
        made.register_hook(hook)
    for hook in (tensor._post_accumulate_grad_hooks or {}).values():
        made.register_post_accumulate_grad_hook(hook)
    return made
