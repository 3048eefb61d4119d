"""Between MXNet arrays and host memory. Only the C API gives a writable view."""

import ctypes
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call

from paramkit.sources.memory import view_at
from paramkit.values.dtypes import Array, DType, as_dtype, dtype_named, name_of
from paramkit.values.regions import Shape

_BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
STORED = ("bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_HOST_KINDS = {kind for name, kind in mx.Context.devstr2type.items() if name.startswith("cpu")}


def numpy_dtype(dtype: Any) -> DType:
    return dtype_named("bfloat16") if isinstance(dtype, np.dtype) and dtype == _BFLOAT16 else as_dtype(dtype)


def mxnet_dtype(dtype: DType) -> Any:
    return _BFLOAT16 if name_of(dtype) == "bfloat16" else dtype.type


def real_sizes() -> Any:
    """A scope in which () is a scalar and 0 is a size; outside NumPy mode both mean unknown."""
    return mx.util.np_shape(True)


def empty(shape: Shape, dtype: DType, context: Any) -> Any:
    with real_sizes():
        array = mx.nd.empty(shape, context, mxnet_dtype(dtype))
    return array.as_np_ndarray() if mx.util.is_np_array() else array


def on_host(array: Any) -> bool:
    kind, index = ctypes.c_int(), ctypes.c_int()
    check_call(_LIB.MXNDArrayGetContext(array.handle, ctypes.byref(kind), ctypes.byref(index)))
    return kind.value in _HOST_KINDS and not isinstance(array, mx.nd.sparse.BaseSparseNDArray)


def address(array: Any) -> int:
    """Waits for queued writes, and puts a weight that oneDNN reordered back in plain order."""
    pointer = ctypes.c_void_p()
    check_call(_LIB.MXNDArrayWaitToRead(array.handle))
    check_call(_LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    return pointer.value or 0


def view(array: Any, shape: Shape, dtype: DType) -> Array:
    return view_at(0 if 0 in shape else address(array), shape, dtype, array)


def wait_to_write(array: Any) -> None:
    """Waits for queued reads too, which takes a trip through the engine. Fused graphs then drop their copy of it."""
    check_call(_LIB.MXNDArrayWaitToWrite(array.handle))
