"""Writing Flax's msgpack: maps nested by the dots in the names, as `from_bytes` expects."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from msgspec.msgpack import Ext, encode

from paramkit.formats import writing
from paramkit.formats.contents import MAX_NESTING
from paramkit.formats.flax_file import ARRAY, CHUNKED, COMPLEX
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.values.dtypes import name_of
from paramkit.values.names import dotted, shown
from paramkit.values.regions import Shape, split

_CHUNK_BYTES = 1 << 30


def write(tree: Any, stream: BinaryIO) -> None:
    problems = writing.problems_in(tree, _leaf_problem, _key_problem)
    nested = tree if writing.is_leaf(tree) else _nested(tree, problems)
    writing.refuse("flax", problems)
    stream.writelines(_encoded(nested))


def _leaf_problem(leaf: Any) -> str | None:
    if isinstance(leaf, int) and not -(2**63) <= leaf < 2**64:
        return "does not fit 64 bits"
    return writing.plain_problem(leaf, (Source, type(None), int, float, complex, str, bytes))


def _key_problem(key: Any) -> str | None:
    return "Flax reserves" if CHUNKED in str(key).split(".") else writing.plain_problem(key, (str, int))


def _nested(tree: Any, problems: list[str]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for path, node in writing.nodes(tree):
        if not path:
            continue
        *parents, last = dotted(path).split(".")
        if len(parents) >= MAX_NESTING:
            problems.append(f"{shown(dotted(path))} has more parts than the limit of {MAX_NESTING}")
        branch = root
        for key in parents:
            branch = branch.setdefault(key, {}) if isinstance(branch, dict) else branch
        if not isinstance(branch, dict) or (
            last in branch and (writing.is_leaf(node) or writing.is_leaf(branch[last]))
        ):
            problems.append(f"{shown(dotted(path))} clashes with another entry once names are nested")
        else:
            branch.setdefault(last, node if writing.is_leaf(node) else {})
    return root


def _encoded(node: Any) -> Iterator[Any]:
    if isinstance(node, dict):
        yield bytes([0x80 + len(node)]) if 0 < len(node) < 16 else struct.pack(">BI", 0xDF, len(node))
        for key, child in node.items():
            yield encode(key)
            yield from _encoded(child)
    elif isinstance(node, Source):
        yield from _array(node, node.shape) if node.nbytes <= _CHUNK_BYTES else _chunked(node)
    elif isinstance(node, complex):
        yield encode(Ext(COMPLEX, encode((float(node.real), float(node.imag)))))
    else:  # msgspec takes no subclass, such as NumPy's float64
        yield encode(next((kind(node) for kind in (bool, int, float) if isinstance(node, kind)), node))


def _array(source: Source, shape: Shape) -> Iterator[Any]:
    header = b"\x93" + encode(shape) + encode(name_of(source.dtype)) + struct.pack(">BI", 0xC6, source.nbytes)
    yield struct.pack(">BIB", 0xC9, len(header) + source.nbytes, ARRAY) + header
    yield from engine.stream(source)


def _chunked(source: Source) -> Iterator[Any]:
    regions = list(split(source.shape, _CHUNK_BYTES // source.dtype.itemsize))
    shape = {str(axis): size for axis, size in enumerate(source.shape)}
    yield b"\x83" + b"".join(map(encode, (CHUNKED, True, "shape", shape, "chunks")))
    yield struct.pack(">BI", 0xDF, len(regions))
    for index, region in enumerate(regions):
        yield encode(str(index))
        yield from _array(source[region], (source[region].size,))
