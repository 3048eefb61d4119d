"""Building a torch model with meta parameters and real buffers, and filling those parameters later."""

import math
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.nn import Parameter
from torch.nn.parameter import UninitializedTensorMixin
from torch.overrides import TorchFunctionMode

from paramkit.backends.patching import intercepted

_HOME = "_paramkit_device"
_LARGE = 1 << 16  # elements; smaller tensors are simply computed
_FACTORIES = {torch.zeros, torch.ones, torch.rand, torch.randn}
_SCALING = {"mul", "div", "add", "sub", "__mul__", "__rmul__", "__truediv__", "__add__", "__sub__"}
_FILLING = {"normal_", "uniform_", "kaiming_uniform_", "constant_", "trunc_normal_", "fill_", "zero_", "erfinv_"}
_FILLING |= {"copy_", "mul_", "add_", "clamp_"}
_CONSTANT_LIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor"}
_MOVING = {"to", "cpu", "cuda"}
_LOOKING = {torch.Tensor.shape.__get__, torch.Tensor.dtype.__get__, torch.Tensor.size, torch.Tensor.dim}


def build_lazily(build: Callable[[], Any]) -> Any:
    """Plain `torch.device("meta")` would also leave position ids and rotary frequencies without values."""
    with _Postponing() as mode, intercepted(Parameter, "__new__", _meta_parameter):
        model = build()
    mode.compute_all()
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        for name, value in vars(module).items():
            if type(value) is torch.Tensor and value.is_meta and value.grad_fn:  # weight_norm's hook recomputes it
                vars(module)[name] = value.detach()
    return model


def _meta_parameter(create: Any, cls: type, data: Any = None, requires_grad: bool = True) -> Any:
    if type(data) not in (torch.Tensor, Parameter):
        return create(cls, data, requires_grad)
    with torch._C.DisableTorchFunction():
        parameter = create(cls, _on_meta(data), requires_grad)
        if not data.is_cpu and not data.is_meta:
            setattr(parameter, _HOME, data.device)
    return parameter


def _on_meta(data: Any) -> Any:
    """One that is there already keeps its storage, which may be a tie."""
    if data.is_meta:
        return data.detach()
    return torch.empty_strided(data.shape, data.stride(), dtype=data.dtype, device="meta")


def _moved(tensor: Any, name: str, args: Any, kwargs: Any) -> Any:
    """A lazy tensor only remembers where it should go."""
    if name == "to":
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    else:
        index = args[0] if args else kwargs.get("device") if name == "cuda" else None
        device, dtype = torch.device(name) if index is None else torch.device(index), None
    if device is not None and device.type != "meta":
        setattr(tensor, _HOME, device)
    return tensor if dtype is None else tensor.to(dtype)


class MetaPlace(NamedTuple):
    """Equal for meta tensors that will share their memory."""

    storage: int
    offset: int
    shape: Any
    strides: Any


def meta_place(tensor: Any) -> MetaPlace:
    return MetaPlace(tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride())


class _Postponing(TorchFunctionMode):  # type: ignore[misc]
    """Skips initialisation, and leaves `torch.randn(n, m) * 0.02` as untouched memory until something uses it.

    What only becomes a parameter is never computed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._waiting: dict[int, tuple[Any, Callable[[], Any]]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LOOKING:
            return func(*args, **kwargs)
        name, first = getattr(func, "__name__", ""), args[0] if args else kwargs.get("tensor")
        if isinstance(first, torch.Tensor) and first.is_meta:
            if name in _FILLING:
                return first
            if func == torch.Tensor.data.__set__:
                return func(first, _on_meta(args[1]))
            if name in _MOVING:
                return _moved(first, name, args[1:], kwargs)
            if name in _CONSTANT_LIKE and kwargs.get("device") is None:
                kwargs = kwargs | {"device": home(first) or "cpu"}
        elif str(kwargs.get("device")) == "meta" and name not in _MOVING:  # as in `device=self.weight.device`
            kwargs = kwargs | {"device": "cpu"}
        if func in _FACTORIES and set(kwargs) <= {"dtype", "device"} and _size(args) > _LARGE:
            return self._postpone(torch.empty(*args, **kwargs), lambda: func(*args, **kwargs))
        if id(first) in self._waiting and name in _SCALING and not kwargs and _is_scaled(*args):
            values = self._waiting[id(first)][1]
            return self._postpone(torch.empty_like(first), lambda: func(values(), args[1]))
        if self._waiting:
            for argument in torch.utils._pytree.tree_leaves((args, kwargs)):
                self._compute(id(argument))
        return func(*args, **kwargs)

    def _postpone(self, tensor: Any, values: Callable[[], Any]) -> Any:
        key = id(tensor)
        self._waiting[key] = weakref.ref(tensor, lambda _: self._waiting.pop(key, None)), cache(values)
        return tensor

    def _compute(self, key: int) -> None:
        if waiting := self._waiting.pop(key, None):
            waiting[0]().copy_(waiting[1]())

    def compute_all(self) -> None:
        for key in list(self._waiting):
            self._compute(key)


def _size(args: Any) -> int:
    shape = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    return math.prod(shape) if all(type(size) is int for size in shape) else 0


def _is_scaled(tensor: Any, other: Any) -> bool:
    return bool(tensor.is_floating_point()) and type(other) in (int, float)


def home(tensor: Any) -> Any:
    """The device that a lazy tensor was meant for."""
    return getattr(tensor, _HOME, None) or (None if tensor.device.type == "meta" else tensor.device)


def obstacle(tensor: Any) -> str | None:
    if isinstance(tensor, UninitializedTensorMixin):
        return None
    if type(tensor) not in (Parameter, torch.Tensor) and weakref.getweakrefs(tensor):
        return "torch cannot fill a tensor that a weak reference points to; fill it before compiling or tracking it"
    # The gradient accumulator is the one other user that `swap_tensors` allows.
    if (users := tensor._use_count()) > 1 and not (users == 2 and tensor.is_leaf and _only_accumulated(tensor)):
        return "torch cannot fill a tensor while a view of it or a graph that used it is alive; drop those first"
    return None


def _only_accumulated(tensor: Any) -> bool:
    accumulator = tensor.requires_grad and torch.autograd.graph.get_gradient_edge(tensor).node
    return bool(accumulator) and tensor._use_count() == 2


def fill(tensor: Any, values: Any) -> None:
    """Put `values` into the very object, so that ties and optimisers hold."""
    vars(tensor).pop(_HOME, None)
    trainable = tensor.requires_grad and (values.is_floating_point() or values.is_complex())
    if isinstance(tensor, UninitializedTensorMixin):
        tensor.requires_grad = trainable
        tensor.data = values
        tensor.__class__ = tensor.cls_to_become
        return
    with torch.inference_mode(False):
        successor = torch.Tensor._make_subclass(type(tensor), values.detach(), trainable)
    swap(tensor, successor)


def swap(tensor: Any, successor: Any) -> None:
    """`tensor` takes the contents of `successor`, and keeps its own attributes and hooks."""
    hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    if type(tensor) is type(successor) and type(tensor) in (Parameter, torch.Tensor):
        # All that differs. swap_tensors would refuse the weak references that an LSTM keeps to its weights.
        torch._C._swap_tensor_impl(tensor, successor)
    else:
        vars(successor).update(vars(tensor))
        torch.utils.swap_tensors(tensor, successor)
    if hooks[0]:
        tensor._backward_hooks = hooks[0]
    if hooks[1]:
        tensor._post_accumulate_grad_hooks = hooks[1]
