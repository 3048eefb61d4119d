"""Writing torch's zip format, so that `torch.load` takes it with `weights_only` and with `mmap`."""

import math
import pickle as op
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any, BinaryIO

from paramkit.formats import writing
from paramkit.formats.binary import zips
from paramkit.formats.pickles import emit
from paramkit.formats.torch_tensors import STORAGE_DTYPES
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.values.dtypes import DType, name_of
from paramkit.values.regions import Shape, dense_strides

_STORAGE_CLASSES = {dtype: name for name, dtype in STORAGE_DTYPES.items()}
_NO_HOOKS = emit.call(emit.global_named("collections", "OrderedDict"))


def write(tree: Any, stream: BinaryIO) -> None:
    writing.refuse("torch", writing.problems_in(tree, _leaf_problem, emit.plain_problem))
    storages: dict[Hashable, tuple[str, Source]] = {}

    def tensor(source: Source) -> Iterator[bytes]:
        key, _ = storages.setdefault(source.identity(), (str(len(storages)), source))
        yield _tensor(source, key)

    program = op.PROTO + b"\2" + b"".join(emit.tree(tree, tensor)) + op.STOP
    records = {"data.pkl": program, "byteorder": b"little", "version": b"3\n"}
    members: list[tuple[str, int, Iterable[Any]]] = [
        (f"archive/{name}", len(record), [record]) for name, record in records.items()
    ]
    members += [(f"archive/data/{key}", s.nbytes, engine.stream(s)) for key, s in storages.values()]
    zips.write(stream, members)


def _leaf_problem(leaf: Any) -> str | None:
    return None if isinstance(leaf, Source) else emit.plain_problem(leaf)


def _tensor(source: Source, key: str) -> bytes:
    before, after = _around_key(source.dtype, source.shape)
    return before + emit.plain(key) + after


@lru_cache(maxsize=1024)
def _around_key(dtype: DType, shape: Shape) -> tuple[bytes, bytes]:
    """The call that rebuilds a tensor, before and after the key of its storage. Models repeat a few shapes."""
    name, count = name_of(dtype), math.prod(shape)
    if name in _STORAGE_CLASSES:
        version, storage, stated = 2, ("torch", _STORAGE_CLASSES[name]), b""
    else:
        version, storage, count = 3, ("torch.storage", "UntypedStorage"), count * dtype.itemsize
        stated = emit.global_named("torch", name)
    steps = dense_strides(tuple([max(size, 1) for size in shape]), 1)
    before = [emit.global_named("torch._utils", f"_rebuild_tensor_v{version}"), op.MARK]
    before += [op.MARK, emit.plain("storage"), emit.global_named(*storage)]
    after = [emit.plain("cpu"), emit.plain(count), op.TUPLE, op.BINPERSID]
    after += [*map(emit.plain, (0, shape, steps, False)), _NO_HOOKS, stated, op.TUPLE, op.REDUCE]
    return b"".join(before), b"".join(after)
