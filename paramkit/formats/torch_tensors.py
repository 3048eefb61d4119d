"""The tensors in torch's pickles: views of storages that lie elsewhere in the file."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from paramkit.formats.binary import tensors
from paramkit.formats.binary.spans import Span
from paramkit.formats.binary.tensors import Recoded, Refusal
from paramkit.formats.pickles.builder import Builder, Maker, first_argument
from paramkit.formats.pickles.graph import PERSISTENT, Call, Global
from paramkit.formats.torch_sparse import Coordinates
from paramkit.sources.base import Source
from paramkit.sources.composite import cast
from paramkit.values.dtypes import NAMES, DType, dtype_named
from paramkit.values.names import printable
from paramkit.values.regions import Shape

STORAGE_DTYPES = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
_CARRIER_DTYPES = {
    **dict.fromkeys(["UntypedStorage", "_UntypedStorage", "QUInt8Storage", "QInt8Storage"], "uint8"),
    **dict.fromkeys(["QUInt4x2Storage", "QUInt2x4Storage"], "uint8"),
    "QInt32Storage": "int32",
}
_REFUSED = {
    "_rebuild_qtensor": "is a quantised tensor; save it after dequantize()",
    "_rebuild_sparse_tensor": "is a sparse tensor; save it after to_dense()",
    "_rebuild_sparse_csr_tensor": "is a sparse tensor; save it after to_dense()",
    "_rebuild_nested_tensor": "is a nested tensor; save its parts after unbind()",
    "_rebuild_meta_tensor_no_storage": "was saved from the meta device, and has no values",
    "_rebuild_wrapper_subclass": "is a tensor subclass that wraps other tensors; save it as a plain tensor",
}
_FLAGS = {"conj": tensors.conjugate, "neg": tensors.negate}
# Pickle protocol 0 writes a persistent id as its repr.
_ID_AS_TEXT = r"\('storage', <class '([\w.]+)'>, '(\w+)', '[\w:]+', (\d+)(?:, None)?\)"


@lru_cache(maxsize=32)
def storage_dtype(class_name: str) -> DType:
    name = class_name.rpartition(".")[2]
    if not (known := STORAGE_DTYPES.get(name) or _CARRIER_DTYPES.get(name)):
        raise Refusal(f"is kept in a {printable(class_name)}, which is not supported")
    return dtype_named(known)


def parse_storage_id(pid: Any) -> tuple[str, str, Any]:
    """The name of a storage's class, its key, and the part of it that a very old file may mean."""
    if type(pid) is tuple and len(pid) >= 5 and pid[0] == "storage":
        if type(pid[1]) is Global and type(pid[2]) is str:
            return pid[1].name, pid[2], pid[5] if len(pid) > 5 else None
    elif type(pid) is str and (match := re.fullmatch(_ID_AS_TEXT, pid[:256])):
        return match[1], match[2], None
    raise Refusal("is malformed: it refers to something outside the pickle that is not a storage")


class _Layout(NamedTuple):
    shape: Shape
    strides: Shape | None
    reach: int  # bytes from the first element to the end of the last


class Tensors:
    """`locate(call, builder)` gives the bytes and dtype of the storage that a Call stands for."""

    def __init__(self, locate: Callable[[Call, Builder], tuple[Span, DType]], big_endian: bool = False) -> None:
        self._locate, self._big_endian = locate, big_endian
        self._layouts: dict[tuple[Any, Any, int], _Layout] = {}  # models repeat a few shapes many times

    def makers(self, storage_name: str = PERSISTENT) -> dict[str, Maker]:
        return {
            storage_name: self._storage,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor,
            **WRAPPERS,
        }

    def view(self, storage: Span, dtype: DType, offset: int, shape: Shape, steps: Shape) -> Source:
        if type(offset) is not int or type(sum(shape + steps)) is not int:  # only then are they safe to hash
            raise Refusal("is malformed: its offset, shape and strides are not all integers")
        key = shape, steps, dtype.itemsize
        shape, strides, reach = self._layouts.get(key) or self._layouts.setdefault(key, _layout(dtype, *key[:2]))
        offset = offset * key[2] if reach else 0
        if offset < 0 or offset + reach > storage.size:
            raise Refusal(f"is malformed: it reaches outside its storage of {storage.size} bytes")
        source = storage.tensor(offset, shape, dtype, "torch", strides)
        return Recoded(source, tensors.swap_bytes) if self._big_endian else source

    def _storage(self, call: Call, builder: Builder) -> Source:
        storage, dtype = self._locate(call, builder)
        return self.view(storage, dtype, 0, (storage.size // dtype.itemsize,), (1,))

    def _tensor(self, call: Call, builder: Builder) -> Source:
        args = call.args
        storage, dtype = self._locate(args[0], builder)
        if len(args) <= 6:
            return self.view(storage, dtype, args[1], args[2], args[3])
        flags = args[6:]
        if call.name.endswith("v3"):
            dtype, flags = dtype_of(flags[0]), flags[1:]
        source = self.view(storage, dtype, args[1], args[2], args[3])
        for flag, is_set in ((flags and builder.resolve(flags[0])) or {}).items():
            if flag not in _FLAGS or (is_set and dtype.kind == "b"):
                raise Refusal(f"has the flag {printable(str(flag))}, which is not supported")
            source = Recoded(source, _FLAGS[flag]) if is_set else source
        return source


def dtype_of(node: Global) -> DType:
    if (name := node.name.removeprefix("torch.")) not in NAMES:
        raise Refusal(f"has the dtype {printable(node.name)}, which is not supported")
    return dtype_named(name)


def _layout(dtype: DType, shape: Shape, steps: Shape) -> _Layout:
    shape = tensors.checked_shape(shape)
    if len(steps) != len(shape) or min(steps, default=0) < 0:
        raise Refusal("is malformed: its strides do not suit its shape")
    count = 0 if 0 in shape else 1 + sum([(size - 1) * step for size, step in zip(shape, steps, strict=True)])
    if count < math.prod(shape):
        tensors.check_unstored(shape, dtype)
    return _Layout(shape, tensors.byte_strides(shape, steps, dtype.itemsize), count * dtype.itemsize)


def _subclass(call: Call, builder: Builder) -> Any:
    rebuild, kind, args, state = call.args
    tensor = Call(rebuild.name, *args)
    if kind.name not in ("torch.Tensor", "torch.nn.parameter.Parameter") and builder.holds_tensors(state):
        problem = f"is a {printable(kind.name)} made of several tensors; save it as a plain tensor"
        if not isinstance(outer := builder.resolve(tensor), Source):
            raise Refusal(problem)
        return builder.refused(outer.shape, outer.dtype, problem)
    return tensor


def _variable(call: Call, builder: Builder) -> Any:
    """Before torch 0.4 the tensor was the first part of the state."""
    return call.state[0] if type(call.state) is tuple else call.args[0]


def _from_device(call: Call, builder: Builder) -> Source:
    source = builder.resolve(call.args[0])
    if not isinstance(source, Source):
        raise Refusal("is malformed: it has no data")
    return cast(source, dtype_of(call.args[1]))


def _refuse(call: Call, builder: Builder) -> Source:
    """Listed with the shape and dtype of its dense form. A nested tensor has none, and is listed as its buffer."""
    name, args = call.name.rpartition(".")[2], call.args
    if name == "_rebuild_qtensor":
        shape, dtype = args[2], dtype_named("float32")
    elif name == "_rebuild_nested_tensor":
        shape, dtype = builder.resolve(args[0]).shape, builder.resolve(args[0]).dtype
    elif name.startswith("_rebuild_sparse"):
        parts = [builder.resolve(part) for part in args[1][:4]]
        values, shape = parts[2:] if isinstance(parts[2], Source) else parts[1:3]  # compressed, or COO
        dtype = values.dtype
    else:
        kind, shape = args[1:3] if name == "_rebuild_wrapper_subclass" else args[:2]
        dtype = dtype_of(kind)
    return builder.refused(tensors.checked_shape(builder.resolve(shape)), dtype, _REFUSED[name])


def _sparse(call: Call, builder: Builder) -> Source:
    indices, values, shape = (builder.resolve(part) for part in call.args[1][:3])
    if isinstance(shape, Source):  # a compressed layout, which has two tensors of indices
        return _refuse(call, builder)
    shape = tensors.checked_shape(shape)
    if not Coordinates.can_hold(shape, indices, values):
        return _refuse(call, builder)
    return builder.named(Coordinates(builder.file, shape, indices, values))


WRAPPERS: dict[str, Maker] = {
    "torch._utils._rebuild_parameter": first_argument,
    "torch._utils._rebuild_parameter_with_state": first_argument,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_device,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_device,
    "torch._utils._rebuild_xla_tensor": _from_device,
    "torch._tensor._rebuild_from_type": _subclass,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.nn.parameter.Parameter": _variable,
    "torch.autograd.variable.Variable": _variable,
    **{f"torch._utils.{name}": _refuse for name in _REFUSED},
    "torch._utils._rebuild_sparse_tensor": _sparse,
}
