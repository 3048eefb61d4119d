"""Turns an unpickled graph into a plain tree. The makers are the allow-list: nothing else is interpreted."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

from paramkit.errors import FormatError, StorageError
from paramkit.formats.binary.passes import Passes
from paramkit.formats.binary.tensors import Fallible, Refusal, Refused
from paramkit.formats.contents import MAX_HEADER_BYTES, Budget, Placeholder
from paramkit.formats.pickles import objects
from paramkit.formats.pickles.graph import DICT, MISSHAPEN, PAYLOAD, Call, Global
from paramkit.formats.writing import nodes
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.values.dtypes import DType
from paramkit.values.names import dotted, printable, shown
from paramkit.values.regions import Shape

# Gives the value of one Call. What that value contains may still be Calls.
Maker: TypeAlias = Callable[[Call, "Builder"], Any]

_SCALARS = frozenset([str, int, float, bool, bytes, complex, type(None)])
_MAX_WRAPPERS = 8
_MAX_KEY_PARTS = 32


class Builder:
    """Builds the pickles of one file, which share its limits."""

    def __init__(self, file: File, convention: str | None, dtype_aliases: Mapping[str, str] | None = None) -> None:
        """`dtype_aliases` gives the dtype that a NumPy type code, such as `u2`, stands for in this file."""
        self.file, self.convention, self.dtype_aliases = file, convention, dtype_aliases or {}
        self.passes = Passes()
        self.budget = Budget(file)
        self._makers: Mapping[str, Maker] = {}
        self._finder = objects.TensorFinder(())
        self._failed_at: list[Hashable] = []
        self._has_fallible = False

    def tree(self, root: Any, tensor_makers: Mapping[str, Maker], path: tuple[Hashable, ...] = ()) -> Any:
        """`root` as a plain tree. `path` is its place in the checkpoint."""
        from paramkit.formats.pickles import arrays  # its makers take a Builder

        self._makers = {**_MAKERS, **arrays.SCALAR_MAKERS, **arrays.MAKERS, **tensor_makers}
        self._finder = objects.TensorFinder({*arrays.MAKERS, *tensor_makers})
        try:
            return self._with_names(self.build(root, len(path) + 1, 0), path)
        except (FormatError, StorageError):
            raise
        except Refusal as refusal:
            problem = str(refusal)
        except MISSHAPEN as error:
            problem = f"is malformed: {printable(str(error)[:200])}"
        raise self.file.damaged(f"{shown(dotted((*path, *reversed(self._failed_at))))} {problem}")

    def refused(self, shape: Shape, dtype: DType, problem: str) -> Fallible:
        """A torch tensor whose values cannot be given, which must not hide the others."""
        return self.named(Refused(self.file, shape, dtype, "torch", problem))

    def named(self, source: Fallible) -> Fallible:
        """`source`, which is told its name once the tree is built."""
        self._has_fallible = True
        return source

    def _with_names(self, tree: Any, path: tuple[Hashable, ...]) -> Any:
        for place, node in nodes(tree, path) if self._has_fallible else ():
            if isinstance(node, Fallible):
                node.name = node.name or dotted(place)
        return tree

    def holds_tensors(self, node: Any) -> bool:
        return self._finder.holds(node)

    def resolve(self, node: Any) -> Any:
        """The value of `node`, if a maker knows it. Its contents are not built yet."""
        for _ in range(_MAX_WRAPPERS):
            if type(node) is not Call or (maker := self._makers.get(node.name)) is None:
                return node
            if node.made is None:
                node.made = maker(node, self)
            node = node.made
        raise Refusal("is malformed: it wraps itself")

    def build(self, node: Any, depth: int, prefix: int) -> Any:
        """`prefix` is the length of the node's dotted name."""
        if type(node) is Call:
            node = self.resolve(node)
        kind = type(node)
        if kind in _SCALARS or isinstance(node, Source) or kind is Placeholder:
            return node
        if kind is dict:
            self.budget.spend(len(node), depth, len(node) * prefix)
            self.budget.spend(0, depth, sum(map(len, map(str, node))))
            return dict(zip(node, self._children(node.items(), depth, prefix), strict=True))
        if kind is list or kind is tuple:
            self.budget.spend(len(node), depth, len(node) * prefix)
            return kind(self._children(enumerate(node), depth, prefix))
        if kind is Global:
            return Placeholder(node.name)
        if node.made is None:
            node.made = objects.placeholder(node)  # also what a reference to it from inside it becomes
            if self.holds_tensors(node):
                self.budget.spend(0, depth)
                node.made = objects.expose(node, self, depth, prefix)
                return node.made
        return self.build(node.made, depth, prefix)

    def _children(self, entries: Iterable[tuple[Any, Any]], depth: int, prefix: int) -> list[Any]:
        built, key, build = [], None, self.build
        try:
            for key, child in entries:
                built.append(build(child, depth + 1, prefix + (len(key) if type(key) is str else 8)))
        except Exception:
            self._failed_at.append(key)
            raise
        return built

    def mapping(self, pairs: Iterable[tuple[Any, Any]]) -> dict[Hashable, Any]:
        return {
            key if type(key) is str else self._key(key, position): value for position, (key, value) in enumerate(pairs)
        }

    def _key(self, key: Any, position: int) -> Any:
        """A key that is not plain, such as an enum member or a tensor, is named after its position."""
        key = self.resolve(key)
        if type(key) is tuple and len(key) <= _MAX_KEY_PARTS:
            key = tuple(map(self.resolve, key))
            if all(type(part) in _SCALARS for part in key):
                self.budget.spend(0, 0, sum([len(str(part)) for part in key]))
                return key
        return key if type(key) in _SCALARS else f"<key {position}>"


def _dict(call: Call, builder: Builder) -> Any:
    return builder.mapping(call.pairs)


def _dict_from_argument(call: Call, builder: Builder) -> Any:
    """Python 2 pickled an OrderedDict as a list of pairs, and a Counter is pickled as a dict."""
    given = builder.resolve(call.args[0]) if call.args else ()
    builder.budget.spend(len(given))
    return builder.mapping([*(given.items() if type(given) is dict else given), *call.pairs])


def _payload(call: Call, builder: Builder) -> Any:
    span, encoding = call.args[0]
    if span.size > MAX_HEADER_BYTES:
        return Placeholder(f"{span.size} bytes")
    content = span.read(0, span.size)
    return content.decode(encoding, "surrogatepass") if encoding else content


def _bytes(call: Call, builder: Builder) -> Any:
    content = builder.resolve(call.args[0]) if call.args else b""
    if type(content) is str:
        builder.budget.spend(0, 0, len(content))
        return content.encode("latin1")
    return content if type(content) is bytes else Placeholder(call.name)


def first_argument(call: Call, builder: Builder) -> Any:
    return call.args[0]


_MAKERS: dict[str, Maker] = {
    DICT: _dict,
    PAYLOAD: _payload,
    "collections.OrderedDict": _dict_from_argument,
    "collections.Counter": _dict_from_argument,
    "collections.defaultdict": _dict,
    "builtins.set": first_argument,
    "builtins.frozenset": first_argument,
    "builtins.complex": lambda call, _: complex(*call.args),
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "_codecs.encode": _bytes,
    "torch.Size": first_argument,
}
