"""Writing a tree as a pickle, with only the opcodes that torch's `weights_only` loader takes."""

import pickle as op
import struct
from collections.abc import Callable, Iterator
from typing import Any

from paramkit.formats import writing
from paramkit.sources.base import Source

_MAX_INT_BITS = 8 * 255 - 1  # LONG1


def global_named(module: str, name: str) -> bytes:
    return op.GLOBAL + f"{module}\n{name}\n".encode()


def call(function: bytes, *arguments: bytes) -> bytes:
    return function + op.MARK + b"".join(arguments) + op.TUPLE + op.REDUCE


def plain(value: Any) -> bytes:
    """Nothing is memoised, so the bytes depend on the value alone."""
    if value is None or isinstance(value, bool):
        return {None: op.NONE, True: op.NEWTRUE, False: op.NEWFALSE}[value]
    if isinstance(value, int):
        return op.dumps(int(value), 2)[2:-1]
    if isinstance(value, float):
        return op.BINFLOAT + struct.pack(">d", value)
    if isinstance(value, str):
        encoded = value.encode()
        return op.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
    if isinstance(value, bytes):
        return call(global_named("_codecs", "encode"), plain(value.decode("latin1")), plain("latin1"))
    if isinstance(value, complex):
        return call(global_named("builtins", "complex"), plain(value.real), plain(value.imag))
    return op.MARK + b"".join(map(plain, value)) + op.TUPLE


def plain_problem(value: Any) -> str | None:
    """Why `plain` cannot write this leaf or key."""
    if isinstance(value, tuple):
        return next(filter(None, map(plain_problem, value)), None)
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        return "is too large an integer"
    return writing.plain_problem(value, (type(None), int, float, complex, str, bytes))


def tree(node: Any, tensor: Callable[[Source], Iterator[Any]]) -> Iterator[Any]:
    """The buffers that make up `node`. `tensor` gives those of one Source."""
    if isinstance(node, Source):
        yield from tensor(node)
    elif isinstance(node, dict):
        yield op.EMPTY_DICT + op.MARK
        for key, child in node.items():
            yield plain(key)
            yield from tree(child, tensor)
        yield op.SETITEMS
    elif isinstance(node, list | tuple):
        yield op.EMPTY_LIST + op.MARK if isinstance(node, list) else op.MARK
        for child in node:
            yield from tree(child, tensor)
        yield op.APPENDS if isinstance(node, list) else op.TUPLE
    else:
        yield plain(node)
