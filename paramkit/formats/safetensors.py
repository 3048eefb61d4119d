"""Reading safetensors: a u64 header length, a JSON header, then every tensor's bytes with no gaps."""

import math
from collections import Counter
from typing import Annotated

import msgspec

from paramkit.formats.contents import MAX_ENTRIES, MAX_HEADER_BYTES, Contents, shape_problem
from paramkit.formats.native import reader as native
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import DType, dtype_named
from paramkit.values.names import listed, printable, shown
from paramkit.values.regions import Shape

DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# The "format" metadata that Hugging Face libraries write.
CONVENTIONS = {"pt": "torch", "flax": "linen", "paddle": "paddle", "ms": "mindspore"}
METADATA_KEY = "__metadata__"

_Offset = Annotated[int, msgspec.Meta(ge=0)]


class Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[_Offset, _Offset]


_decode_header = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_entry = msgspec.json.Decoder(Entry).decode
_decode_metadata = msgspec.json.Decoder(dict[str, str] | None).decode


def recognises(head: bytes) -> bool:
    return head[8:].lstrip()[:1] == b"{"


def read(file: File) -> Contents:
    length = int.from_bytes(file.read(0, 8, "the header's length"), "little")
    if length > MAX_HEADER_BYTES:
        raise file.damaged(f"malformed: the header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    text = file.read(8, length, "the header")
    try:
        header = _decode_header(text)
        metadata = _decode_metadata(header.pop(METADATA_KEY, b"null")) or {}
        if text.count(b'"data_offsets"') > len(header) or text.count(b'"__metadata__"') > 1:
            _refuse_repeats(text)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise file.damaged(f"malformed safetensors header: {printable(str(error))}") from None
    if len(header) > MAX_ENTRIES:
        raise file.damaged(f"it lists {len(header)} entries, and the limit is {MAX_ENTRIES}")
    convention = CONVENTIONS.get(metadata.get("format", ""))
    sources = _sources(file, 8 + length, header, convention)
    contents = Contents("safetensors", sources, [file], convention, metadata)
    return contents if native.MARKS.isdisjoint(metadata) else native.read(contents, bytes(text))


def _refuse_repeats(text: bytearray) -> None:
    """The quick decoder keeps the last of two equal keys without a word."""
    import json

    names = Counter(name for name, _ in json.loads(text, object_pairs_hook=list))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"the name {listed(repeated)} is repeated")


def _sources(file: File, start: int, header: dict[str, msgspec.Raw], convention: str | None) -> dict[str, FileSource]:
    sources: dict[str, FileSource] = {}
    spans: list[tuple[int, int]] = []
    problems: list[str] = []
    specs: dict[tuple[str, Shape], tuple[DType, int]] = {}  # models repeat a few shapes many times
    for name, raw in header.items():
        try:
            entry = _decode_entry(raw)
            key = entry.dtype, entry.shape
            dtype, nbytes = specs.get(key) or specs.setdefault(key, _spec(*key))
            begin, end = span = entry.data_offsets
            if end - begin != nbytes:
                raise ValueError(f"{dtype}{list(entry.shape)} needs {nbytes} bytes, but has {end - begin}")
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            problems.append(f"{shown(name)}: {printable(str(error))}")
            continue
        spans.append(span)
        sources[name] = FileSource(file, start + begin, entry.shape, dtype, convention)
    if problems:
        raise file.damaged("malformed safetensors header: " + "; ".join(problems))
    _check_spans(file, start, spans, sources)
    return sources


def _spec(code: str, shape: Shape) -> tuple[DType, int]:
    if code not in DTYPE_NAMES:
        raise ValueError(f"dtype {code!r} is not supported")
    if problem := shape_problem(shape):
        raise ValueError(problem)
    dtype = dtype_named(DTYPE_NAMES[code])
    return dtype, math.prod(shape) * dtype.itemsize


def _check_spans(file: File, start: int, spans: list[tuple[int, int]], sources: dict[str, FileSource]) -> None:
    """The format allows no gap or overlap."""
    reached = 0
    for begin, end in sorted(spans):
        if begin != reached:
            names = [name for name, source in sources.items() if source.offset == start + begin]
            fault = "overlaps the entry before it" if begin < reached else "follows a gap"
            raise file.damaged(f"malformed: the data of {listed(names)} {fault}")
        reached = end
    if start + reached > file.size:
        cut = [name for name, source in sources.items() if source.offset + source.nbytes > file.size]
        file.check_range(start, reached, f"the data of {listed(cut)}")
    if spare := file.size - start - reached:
        raise file.damaged(f"malformed: {spare} bytes follow the last entry")
