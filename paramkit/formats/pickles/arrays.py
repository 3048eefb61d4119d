"""NumPy arrays and scalars inside pickles, and JAX arrays, which pickle as NumPy's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from paramkit.formats.binary import typestrings
from paramkit.formats.binary.blocks import utf8_to_latin1
from paramkit.formats.binary.decoded import Decoded
from paramkit.formats.binary.spans import Span
from paramkit.formats.binary.tensors import Refusal, checked_shape
from paramkit.formats.pickles.graph import PAYLOAD, Call, Global
from paramkit.formats.pickles.screen import Payload
from paramkit.sources.base import Source
from paramkit.sources.views import transposed

if TYPE_CHECKING:
    from paramkit.formats.pickles.builder import Builder, Maker


def bytes_in(node: Any, builder: Builder, size: int | None = None) -> Span:
    """Where the bytes of `node` are. Those written as text stay in the file if their `size` is known."""
    inner = node
    for wrapper in "builtins.bytearray", "_codecs.encode":
        if type(inner) is Call and inner.name == wrapper and inner.args:
            inner = inner.args[0]
    if type(inner) is Call and inner.name == PAYLOAD:
        payload: Payload = inner.args[0]
        span, encoding = payload
        if encoding != "utf-8":
            return span
        if size is not None and size <= span.size <= 2 * size:
            return Decoded(span, utf8_to_latin1, size, "an array in the pickle", builder.passes).span()
    content = builder.resolve(Call("builtins.bytes", node))
    if type(content) is not bytes:
        raise Refusal("is malformed: its data is not bytes")
    return Span(builder.file, content, 0, len(content))


def _typestring(dtype: Call, builder: Builder) -> str:
    code, order, fields = dtype.args[0], dtype.state[1], dtype.state[3]
    if type(code) is Global:  # a class of ml_dtypes
        code = code.name.rpartition(".")[2]
    if dtype.name != "numpy.dtype" or type(code) is not str or order not in ("<", ">", "|", "="):
        raise Refusal("is malformed: its dtype is not one")
    code = builder.dtype_aliases.get(code, code)
    return typestrings.RECORD if fields else f"{order}{code[:32]}"


def _stored(data: Any, dtype: Call, shape: Any, fortran: bool, builder: Builder) -> Any:
    typestring, shape = _typestring(dtype, builder), checked_shape(shape)
    if type(data) is list:  # an array of objects
        return data if shape else data[0]
    known = typestrings.numeric(typestring)
    span = bytes_in(data, builder, math.prod(shape) * known.itemsize if known is not None else None)
    return typestrings.array(span, typestring, shape, fortran, builder.convention)


def _reconstruct(call: Call, builder: Builder) -> Any:
    shape, dtype, fortran, data = call.state[-4:]
    return _stored(data, dtype, shape, bool(fortran), builder)


def _from_buffer(call: Call, builder: Builder) -> Any:
    data, dtype, shape, order = call.args[:4]
    array = _stored(data, dtype, shape, order == "F", builder)
    return transposed(array, checked_shape(call.args[4])) if order == "K" else array


def _jax_array(call: Call, builder: Builder) -> Any:
    inner = Call(call.args[0].name, *call.args[1])
    inner.state = call.args[2]
    return inner


def _scalar(call: Call, builder: Builder) -> Any:
    value = _stored(call.args[1], call.args[0], (), False, builder)
    return np.asarray(value).item() if isinstance(value, Source) else value


MAKERS: dict[str, Maker] = {
    "numpy._core.multiarray._reconstruct": _reconstruct,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "jax._src.array._reconstruct_array": _jax_array,
}
SCALAR_MAKERS: dict[str, Maker] = {"numpy._core.multiarray.scalar": _scalar}
