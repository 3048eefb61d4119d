"""MindSpore's `.ckpt`: protobuf records of a name and a tensor, and optionally a CRC after them."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from paramkit.formats import writing
from paramkit.formats.binary.blocks import check_crc
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.binary.tensors import Refusal, checked_shape, from_flat_pieces
from paramkit.formats.contents import Budget, Contents
from paramkit.sources import engine
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import DType, dtype_named, name_of
from paramkit.values.names import shown
from paramkit.values.regions import Shape, split

_TYPE_NAMES = {
    "bool": "Bool",
    **{f"int{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UInt{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"Float{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BFloat16",
}
_DTYPES = {
    **{type_name: name for name, type_name in _TYPE_NAMES.items()},
    # MindSpore writes these, but cannot load them.
    "Complex64": "complex64",
    "Complex128": "complex128",
    "Float8E4M3FN": "float8_e4m3fn",
    "Float8E5M2": "float8_e5m2",
}
_CRC_MARK, _CRC_BYTES = b"crc_num", 17
_RECORD_BYTES = 512 << 20
_LONGEST_HEADER = 512

# Protobuf writes fields in the order of their numbers, so a pattern can take a whole header at once.
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_match_record = re.compile(rb"\n(%b)\n(%b)" % (_VARINT, _VARINT)).match
_match_tensor = re.compile(rb"\x12%b((?:\x08%b)*)\x12[\x01-\x1f](\w+)\x1a(%b)" % (_VARINT, _VARINT, _VARINT)).match


class _Header(NamedTuple):
    shape: Shape
    dtype: DType | None  # None for a string
    nbytes: int  # in this record
    is_whole: bool


def read(file: File) -> Contents:
    span, deep_check = Span.of(file), None
    if file.size > _CRC_BYTES and (tail := span.read(file.size - _CRC_BYTES, _CRC_BYTES)).startswith(_CRC_MARK):
        span = span.part(0, file.size - _CRC_BYTES, "the records")
        deep_check = partial(check_crc, span, int.from_bytes(tail[len(_CRC_MARK) :], "big"), "the file")
    tree: dict[str, Any] = {}
    pieces: dict[str, tuple[Shape, list[Source]]] = {}
    name = previous = None
    try:
        for name, (shape, dtype, nbytes, is_whole), offset in _records(span):
            if name in tree and (name != previous or name not in pieces):
                raise Refusal("is malformed: two entries have this name")
            previous = name
            if dtype is None:
                tree[name] = span.read(offset, nbytes).decode("utf-32-le", "replace").rstrip("\0")
            elif is_whole and name not in pieces:
                tree[name] = FileSource(file, offset, shape, dtype, "mindspore")
            else:
                tree[name] = FileSource(file, offset, (nbytes // dtype.itemsize,), dtype, "mindspore")
                pieces.setdefault(name, (shape, []))[1].append(tree[name])
        for name, (shape, flat) in pieces.items():
            tree[name] = from_flat_pieces(flat, shape)
    except Refusal as refusal:
        raise file.damaged(f"{shown(name)} {refusal}") from None
    return Contents("mindspore", tree, [file], "mindspore", deep_check=deep_check)


def _records(span: Span) -> Iterator[tuple[str, _Header, int]]:
    """Each record's name, header and the offset of its data."""
    cursor, budget, damaged = Cursor(span), Budget(span.file), span.file.damaged
    headers: dict[bytes, _Header] = {}  # models repeat a few shapes many times
    while cursor.position < span.size:
        budget.spend(1)
        if not (record := _match_record(*cursor.window(_LONGEST_HEADER))):
            fault = "truncated" if span.size - cursor.position < _CRC_BYTES else "malformed"
            raise damaged(f"{fault}: no MindSpore record starts at byte {cursor.position}")
        end = cursor.position + 1 + len(record[1]) + _number(record[1])
        cursor.position += len(record[0])
        name = cursor.text(_number(record[2]))
        if end > span.size:
            raise span.overrun(end, shown(name))
        buffer, at = cursor.window(_LONGEST_HEADER)
        try:
            if not (tensor := _match_tensor(buffer, at)):
                is_map = buffer[at : at + 1] == b"\x1a"
                raise Refusal("is a MapParameter, which is not supported" if is_map else "is malformed")
            header = headers.get(tensor[0]) or headers.setdefault(tensor[0], _header(*tensor.groups()))
            offset = cursor.position + len(tensor[0])
            if offset + header.nbytes != end:
                raise Refusal("is malformed: its data does not fill its record")
        except Refusal as refusal:
            raise damaged(f"{shown(name)} {refusal}") from None
        cursor.position = end
        yield name, header, offset


def _number(varint: bytes) -> int:
    number = 0
    for byte in varint[::-1]:
        number = number << 7 | byte & 0x7F
    return number


def _header(dims: bytes, type_name: bytes, length: bytes) -> _Header:
    nbytes, kind = _number(length), type_name.decode()
    if kind == "str":
        return _Header((), None, nbytes, True)
    if kind not in _DTYPES:
        raise Refusal(f"has the dtype {kind}, which is not supported")
    dtype = dtype_named(_DTYPES[kind])
    if nbytes % dtype.itemsize:
        raise Refusal(f"is malformed: {nbytes} bytes are no whole number of {dtype} values")
    shape = checked_shape([_number(size) for size in re.findall(rb"\x08(%b)" % _VARINT, dims)])
    if shape == (0,) and nbytes:  # how scalars were once written
        shape = ()
    return _Header(shape, dtype, nbytes, math.prod(shape) * dtype.itemsize == nbytes)


def write(tree: Any, stream: BinaryIO) -> None:
    flat = writing.flattened(tree, "mindspore", _leaf_problem)
    writing.refuse("mindspore", [] if flat else ["it needs at least one entry"])
    for name, leaf in flat.items():
        if isinstance(leaf, str):
            text = (leaf or "\0").encode("utf-32-le")
            stream.write(_record_header(name, (0,), "str", len(text)) + text)
            continue
        source = leaf if isinstance(leaf, Source) else ArraySource(np.array(leaf))
        for region in split(source.shape, _RECORD_BYTES // source.dtype.itemsize):
            piece = source[region]
            stream.write(_record_header(name, source.shape, _TYPE_NAMES[name_of(source.dtype)], piece.nbytes))
            stream.writelines(slab.data for slab in engine.stream(piece))


def _leaf_problem(leaf: Any) -> str | None:
    if isinstance(leaf, Source):
        return "is empty" if 0 in leaf.shape else writing.dtype_problem(leaf, _TYPE_NAMES)
    return writing.scalar_problem(leaf, (int, float, str))


def _record_header(name: str, shape: Shape, type_name: str, nbytes: int) -> bytes:
    """Everything of a record but its data, which comes last."""
    tensor = b"".join([b"\x08" + _varint(size) for size in shape])
    tensor += _field(2, type_name.encode()) + _field(3, b"", nbytes)
    return _field(1, _field(1, name.encode()) + _field(2, tensor, nbytes), nbytes)


def _field(number: int, start: bytes, more: int = 0) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(start) + more) + start


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
