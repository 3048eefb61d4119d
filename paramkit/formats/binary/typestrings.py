"""Arrays described in NumPy's way, as in .npy files and pickles: a byte order, then a code such as `f4`."""

from functools import lru_cache
from typing import Any

from paramkit.formats.binary.spans import Span
from paramkit.formats.binary.tensors import Recoded, Refusal, byte_strides, check_nbytes, swap_bytes
from paramkit.formats.contents import Placeholder
from paramkit.values.dtypes import NAMES, DType, dtype_named
from paramkit.values.names import printable
from paramkit.values.regions import Shape, dense_strides

RECORD = "|record"

_NAMES = {
    "b1": "bool",
    **{f"i{size}": f"int{8 * size}" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"uint{8 * size}" for size in (1, 2, 4, 8)},
    **{f"f{size}": f"float{8 * size}" for size in (2, 4, 8)},
    **{f"c{size}": f"complex{8 * size}" for size in (8, 16)},
    # What np.save makes of two types of ml_dtypes. All its other types become V1, which cannot be told apart.
    "V2": "bfloat16",
    "f1": "float8_e5m2",
    **{name: name for name in NAMES},
}
_MAX_TEXT_BYTES = 1 << 22


@lru_cache(maxsize=64)
def numeric(typestring: str) -> DType | None:
    """None for text, dates, objects and records, which are not tensors."""
    code = typestring[1:]
    if code in _NAMES:
        return dtype_named(_NAMES[code])
    if typestring == RECORD or code.startswith(tuple("USOMm")):
        return None
    raise Refusal(f"has the dtype {printable(typestring)}, which is not supported; save it as another")


def array(span: Span, typestring: str, shape: Shape, fortran: bool, convention: str | None) -> Any:
    """The array that fills `span`: a Source, a single string, or a placeholder for what is neither."""
    dtype, big_endian = numeric(typestring), typestring[0] == ">"
    if dtype is None:
        if typestring[1] == "U" and not shape and span.size <= _MAX_TEXT_BYTES:
            text = span.read(0, span.size).decode("utf-32-be" if big_endian else "utf-32-le", "replace")
            return text.rstrip("\0")
        return Placeholder(f"numpy.ndarray of {typestring.lstrip('<>|=')}{list(shape)}")
    check_nbytes(shape, dtype, span.size)
    strides = byte_strides(shape, dense_strides(shape[::-1], 1)[::-1], dtype.itemsize) if fortran else None
    source = span.tensor(0, shape, dtype, convention, strides)
    return Recoded(source, swap_bytes) if big_endian else source
