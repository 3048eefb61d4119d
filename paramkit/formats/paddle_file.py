"""Paddle's `.pdparams`: one pickle of NumPy arrays, each with the internal name of its tensor."""

import pickle as op
import struct
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, BinaryIO

import numpy as np

from paramkit.formats import writing
from paramkit.formats.binary.tensors import Refusal, from_flat_pieces
from paramkit.formats.contents import Contents, Placeholder
from paramkit.formats.pickles import emit
from paramkit.formats.pickles.builder import Builder, Maker
from paramkit.formats.pickles.graph import Call, Graph
from paramkit.formats.torch_file import parsing
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.sources.views import View
from paramkit.values.dtypes import Array, DType, name_of
from paramkit.values.names import shown
from paramkit.values.regions import Region, Shape

_NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"
_SUFFIXES = (".pdparams", ".pdopt", ".pdema", ".pdstates", ".pdtensor")
_DTYPE_ALIASES = {"u2": "bfloat16"}  # Paddle has no uint16, and NumPy no bfloat16
_DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


def recognises(graph: Graph, file: File) -> bool:
    """Given bare NumPy arrays, `paddle.save` leaves no mark in the pickle, and only the suffix tells."""
    keys = [key for key, _ in graph.root.pairs] if type(graph.root) is Call else []
    marked = _NAME_TABLE in keys or _SPLIT_TABLE in keys or {"builtins.tuple", "builtins.eval"} & graph.names
    return bool(marked) or file.path.endswith(_SUFFIXES)


def read(graph: Graph, file: File) -> Contents:
    first_named: dict[str, Source] = {}

    def named(name: Any, source: Any) -> Any:
        if type(name) is not str or not isinstance(source, Source):
            return source
        first = first_named.setdefault(name, source)
        if first is source or (first.shape, first.dtype) != (source.shape, source.dtype):
            return source
        return _Namesake(source, first)

    def tensor(call: Call, builder: Builder) -> Any:
        pair = call.args[0] if call.args else ()
        if type(pair) is tuple and len(pair) == 2 and type(pair[0]) is str:
            return named(pair[0], builder.resolve(pair[1]))
        return pair

    makers: dict[str, Maker] = {"builtins.tuple": tensor, "builtins.eval": _dense_tensor}
    tree = Builder(file, "paddle", _DTYPE_ALIASES).tree(graph.root, makers)
    if type(tree) is dict:
        with parsing(file, "Paddle's table of names"):
            split, names = tree.pop(_SPLIT_TABLE, {}).items(), tree.pop(_NAME_TABLE, {}).items()
        for key, entry in split:
            with parsing(file, shown(str(key))):
                tree[key] = from_flat_pieces([tree.pop(part) for part in entry["slices"]], entry["OriginShape"])
        tree.update({key: named(name, tree[key]) for key, name in names if key in tree})
    return Contents("paddle", tree, [file], "paddle")


def _dense_tensor(call: Call, builder: Builder) -> Any:
    """Paddle pickles a DenseTensor as `eval("data", {"data": array})`."""
    if len(call.args) == 2 and call.args[0] == "data":
        return builder.resolve(call.args[1])["data"]
    if builder.holds_tensors(call.args):
        raise Refusal("is computed by code in the file, which paramkit never runs")
    return Placeholder(call.name)


class _Namesake(View):
    """A tensor with the internal name of an earlier one. Paddle stores ties so, once for each name.

    But models that were loaded or built apart repeat names too, so it is a tie only if the bytes agree. They
    are compared when that is first asked.
    """

    __slots__ = ("_first", "_agrees")

    def __init__(self, base: Source, first: Source) -> None:
        super().__init__(base, base.shape)
        self._first = first
        self._agrees = cache(partial(_same_bytes, base, first))

    def read(self, region: Region, out: Array) -> None:
        self.base.read(region, out)

    def inputs(self, region: Region) -> Iterable[tuple[Source, Region]]:
        return [(self.base, region)]

    def identity(self) -> Hashable:
        return (self._first if self._agrees() else self.base).identity()


def _same_bytes(a: Source, b: Source) -> bool:
    return all(map(np.array_equal, engine.stream(a), engine.stream(b)))


def write(tree: Any, stream: BinaryIO) -> None:
    writing.refuse("paddle", writing.problems_in(tree, _leaf_problem, _key_problem))
    is_state_dict = isinstance(tree, dict) and all(isinstance(leaf, Source) for leaf in tree.values())
    numbers: dict[Hashable, int] = {}
    for _, node in writing.nodes(tree):
        if isinstance(node, Source):
            numbers.setdefault(node.identity(), len(numbers))
    written: set[int] = set()

    def internal_name(source: Source) -> str:
        return f"paramkit_tensor_{numbers[source.identity()]}"

    def array(source: Source) -> Iterator[Any]:
        number = numbers[source.identity()]
        if number in written:
            yield op.LONG_BINGET + struct.pack("<I", number)
            return
        written.add(number)
        yield from _array(source)
        yield op.LONG_BINPUT + struct.pack("<I", number)

    def named_array(source: Source) -> Iterator[Any]:
        yield emit.global_named("builtins", "tuple") + emit.plain(internal_name(source))
        yield from array(source)
        yield op.TUPLE2 + op.TUPLE1 + op.REDUCE

    if is_state_dict:
        tree = {**tree, _NAME_TABLE: {key: internal_name(source) for key, source in tree.items()}}
    stream.write(op.PROTO + b"\4")
    stream.writelines(emit.tree(tree, array if is_state_dict else named_array))
    stream.write(op.STOP)


def _leaf_problem(leaf: Any) -> str | None:
    return writing.dtype_problem(leaf, _DTYPES) if isinstance(leaf, Source) else emit.plain_problem(leaf)


def _key_problem(key: Any) -> str | None:
    return "Paddle reserves" if key in (_NAME_TABLE, _SPLIT_TABLE) else emit.plain_problem(key)


def _array(source: Source) -> Iterator[Any]:
    yield _before_bytes(source.dtype, source.shape) + op.BINBYTES8 + struct.pack("<Q", source.nbytes)
    yield from engine.stream(source)
    yield op.TUPLE + op.BUILD


@lru_cache(maxsize=1024)
def _before_bytes(dtype: DType, shape: Shape) -> bytes:
    """As NumPy pickles an array, under the module name that both NumPy 1 and 2 know. Models repeat a few shapes."""
    typestring = "<u2" if name_of(dtype) == "bfloat16" else dtype.str
    stated = emit.call(emit.global_named("numpy", "dtype"), *map(emit.plain, (typestring[1:], False, True)))
    stated += emit.plain((3, typestring[0], None, None, None, -1, -1, 0)) + op.BUILD
    blank = emit.call(
        emit.global_named("numpy.core.multiarray", "_reconstruct"),
        emit.global_named("numpy", "ndarray"),
        emit.plain((0,)),
        op.SHORT_BINBYTES + b"\1b",
    )
    return blank + op.MARK + emit.plain(1) + emit.plain(shape) + stated + emit.plain(False)
