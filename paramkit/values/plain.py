"""Nested plain data as strict JSON and back, with every class and value kept.

None, bools, text, finite floats, 64-bit integers and lists stand for themselves. Anything else is an object
with one key that names its class, such as `{"tuple": [1, 2]}` or `{"dict": [[key, value], ...]}`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paramkit.errors import FormatError, TreeError, UnsupportedError
from paramkit.values.dtypes import NAMES, dtype_named, name_of
from paramkit.values.names import printable

MAX_DEPTH = 64

_INT64 = 2**63
_JSON_SCALARS = frozenset([type(None), bool, int, float, str])


class _NotPlain(Exception):
    """Holds the offending class, and gathers the keys that lead to it while the stack unwinds."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.keys: list[Any] = []


def encode(value: Any, name: str = "the value") -> Any:
    """`value` in a form that any JSON library writes exactly. It shares no container with `value`."""
    try:
        return _encode(value, MAX_DEPTH)
    except _NotPlain as found:
        place = "".join(f"[{key!r}]" for key in reversed(found.keys))
        raise UnsupportedError(
            f"{printable(name + place)}: expected plain data (None, numbers, text, bytes, and lists, tuples "
            f"and dicts of them), found {found.kind.__name__}; convert it first"
        ) from None
    except RecursionError:
        raise TreeError(f"{printable(name)} contains itself or nests more than {MAX_DEPTH} deep; flatten it") from None


def _encode(value: Any, room: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() or _is_unicode(value) else {"str": _text_to_hex(value)}
    if kind is int:
        return value if -_INT64 <= value < _INT64 else {"int": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if value is None or kind is bool:
        return value
    if kind is not dict and kind is not list and kind is not tuple:
        return _encode_rare(value)
    if not room:
        raise RecursionError
    room -= 1
    items: list[Any] = []
    try:
        if kind is dict:
            for key, item in value.items():
                items.append([_encode(key, room), _encode(item, room)])
            return {"dict": items}
        for item in value:
            items.append(_encode(item, room))
    except _NotPlain as found:
        found.keys.append(key if kind is dict else len(items))
        raise
    return items if kind is list else {"tuple": items}


def _encode_rare(value: Any) -> Any:
    kind = type(value)
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is complex:
        return {"complex": repr(value)}
    if kind is np.str_:
        return {"numpy_str": _text_to_hex(value)}
    if kind is np.bytes_:
        return {"numpy_bytes": value.hex()}
    if isinstance(value, np.generic) and name_of(value.dtype) in NAMES:
        return {"numpy": [name_of(value.dtype), np.asarray(value).tobytes().hex()]}
    raise _NotPlain(kind)


def _is_unicode(text: str) -> bool:
    """False for lone surrogates, which Python uses for undecodable file names and JSON cannot carry."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _text_to_hex(text: str) -> str:
    return text.encode(errors="surrogatepass").hex()


def _text_from_hex(digits: str) -> str:
    return bytes.fromhex(digits).decode(errors="surrogatepass")


def _numpy_scalar(body: Any) -> Any:
    name, digits = body
    (value,) = np.frombuffer(bytes.fromhex(digits), dtype_named(name))
    return value


_SCALAR_READERS: dict[str, Callable[[Any], Any]] = {
    "str": _text_from_hex,
    "int": lambda digits: int(digits, 16),
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "numpy": _numpy_scalar,
    "numpy_str": lambda digits: np.str_(_text_from_hex(digits)),
    "numpy_bytes": lambda digits: np.bytes_(bytes.fromhex(digits)),
}


def decode(jsonable: Any, name: str = "the value") -> Any:
    """What `encode` was given, in new containers. Nothing is evaluated or imported."""
    try:
        return _decode(jsonable, MAX_DEPTH)
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"{printable(name)} is damaged: {printable(str(error)[:200])}") from None


def _decode(node: Any, room: int) -> Any:
    kind = type(node)
    if kind in _JSON_SCALARS:
        return node
    if kind is list:
        tag, body = None, node
    elif kind is dict and len(node) == 1:
        ((tag, body),) = node.items()
        if tag != "dict" and tag != "tuple":
            if tag not in _SCALAR_READERS:
                raise ValueError(f"unknown kind {tag!r}")
            return _SCALAR_READERS[tag](body)
    else:
        raise ValueError("expected a JSON scalar, an array, or an object with one key")
    if type(body) is not list:
        raise ValueError(f"expected an array under {tag!r}")
    if not room:
        raise ValueError(f"it nests more than {MAX_DEPTH} deep")
    room -= 1
    if tag != "dict":
        items = []
        for item in body:
            items.append(_decode(item, room))
        return tuple(items) if tag else items
    mapping = {}
    for pair in body:
        if type(pair) is not list or len(pair) != 2:
            raise ValueError("expected a dict as [key, value] pairs")
        mapping[_decode(pair[0], room)] = _decode(pair[1], room)
    if len(mapping) != len(body):
        raise ValueError("a dict has the same key twice")
    return mapping
