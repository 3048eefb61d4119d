"""NumPy's `.npy`, and `.npz`, which is a zip of them."""

import math
import re
import struct
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from paramkit.formats import writing
from paramkit.formats.binary import typestrings, zips
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.binary.tensors import Refusal, checked_shape
from paramkit.formats.contents import Contents, Placeholder
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.values.dtypes import NAMES, is_numpy_native, name_of
from paramkit.values.names import printable, shown
from paramkit.values.regions import Shape

MAGIC = b"\x93NUMPY"
_USUAL_HEADER = 128
_MAX_HEADER = 1 << 16
_MAX_NAME_BYTES = 0xFFFF - len(".npy")


def read(file: File) -> Contents:
    tree = _Arrays(file).read(Span.of(file), "")
    if isinstance(tree, Placeholder):
        raise file.damaged(f"it holds a {printable(tree.kind)} and no tensors")
    return Contents("npy", tree, [file])


def read_zip(archive: zips.Archive, members: Iterable[str]) -> Contents:
    file = archive.span.file
    arrays = _Arrays(file)
    tree = {member[:-4]: arrays.read(archive.open(member), member[:-4]) for member in members}
    return Contents("npz", tree, [file], deep_check=archive.check_crcs)


class _Arrays:
    def __init__(self, file: File) -> None:
        self._file = file
        self._builder: Any = None

    def read(self, span: Span, name: str) -> Any:
        head = span.read(0, min(span.size, _USUAL_HEADER))
        skip = 10 if head[6:7] == b"\1" else 12
        start = skip + int.from_bytes(head[8:skip], "little")
        try:
            if not MAGIC.startswith(head[: len(MAGIC)]) or start > _MAX_HEADER:
                raise Refusal("is malformed: it does not start as a .npy file does")
            header = head[:start] if start <= len(head) else span.read(0, start)
            typestring, fortran, shape, nbytes = _parse(header[skip:])
            data = span.part(start, span.size - start if nbytes is None else nbytes, "the array's data")
            if typestring[1:2] == "O":
                return self._unpickled(data, name)
            return typestrings.array(data, typestring, shape, fortran, None)
        except Refusal as refusal:
            raise self._file.damaged(f"{shown(name)} {refusal}") from None

    def _unpickled(self, span: Span, name: str) -> Any:
        """`np.save` pickles whatever is not an array, such as a dict of them."""
        from paramkit.formats.pickles.builder import Builder
        from paramkit.formats.pickles.graph import Graph
        from paramkit.formats.torch_file import embedded_makers

        self._builder = self._builder or Builder(self._file, None)
        return self._builder.tree(Graph(Cursor(span)).root, embedded_makers(), (name,) if name else ())


@lru_cache(maxsize=256)
def _parse(header: bytes) -> tuple[str, bool, Shape, int | None]:
    """The header is a dict literal. Patterns read it faster than Python's parser, and within any limit."""
    text = header.decode("latin1").replace('"', "'").replace(" ", "")
    descr = re.search(r"'descr':(?:'([<>|=]?)([\w\[\]]{1,32})'|\[\('(\w+)','[<|]u[12]'\)\]|\[)", text)
    order = re.search(r"'fortran_order':(True|False)", text)
    sizes = re.search(r"'shape':\(((?:[0-9]{1,20}L?,){0,64}(?:[0-9]{1,20}L?)?)\)", text)
    if not (descr and order and sizes):
        raise Refusal("is malformed: its .npy header cannot be parsed")
    if descr[2]:
        typestring = (descr[1] or "=") + descr[2]
    else:
        typestring = f"<{descr[3]}" if descr[3] in NAMES else typestrings.RECORD
    shape = checked_shape([int(size) for size in re.findall("[0-9]+", sizes[1])])
    dtype = typestrings.numeric(typestring)
    return typestring, order[1] == "True", shape, None if dtype is None else math.prod(shape) * dtype.itemsize


def write(tree: Any, stream: BinaryIO) -> None:
    flat = writing.flattened(tree, "npz", _leaf_problem)
    long = [name for name in flat if len(name.encode()) > _MAX_NAME_BYTES]
    writing.refuse("npz", [f"{shown(name[:40])}... is too long a name" for name in long])
    zips.write(stream, (_member(name, leaf) for name, leaf in flat.items()))


def _leaf_problem(leaf: Any) -> str | None:
    return writing.scalar_problem(leaf, (Source, int, float, complex, str))


def _member(name: str, leaf: Any) -> tuple[str, int, Iterable[Any]]:
    array = leaf if isinstance(leaf, Source) else np.array(leaf)
    descr: Any = array.dtype.str
    if isinstance(leaf, Source) and not is_numpy_native(leaf.dtype):
        # NumPy's own header would forget the dtype. A record of one field keeps it, and loads anywhere.
        descr = [(name_of(leaf.dtype), np.dtype(f"u{leaf.dtype.itemsize}").str)]
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {tuple(map(int, array.shape))}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    header = MAGIC + struct.pack("<2BH", 1, 0, len(text)) + text.encode()
    data: Iterable[Any] = engine.stream(array) if isinstance(array, Source) else [array.tobytes()]
    return f"{name}.npy", len(header) + array.nbytes, chain([header], data)
