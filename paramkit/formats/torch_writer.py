"""Writing torch's zip format, so that `torch.load` takes it with `weights_only` and with `mmap`."""

import pickle as op
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, BinaryIO

from paramkit.formats import writing
from paramkit.formats.binary import zips
from paramkit.formats.pickles import emit
from paramkit.formats.torch_tensors import STORAGE_DTYPES
from paramkit.sources import engine
from paramkit.sources.base import Source
from paramkit.values.dtypes import name_of
from paramkit.values.regions import dense_strides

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
    name = name_of(source.dtype)
    if name in _STORAGE_CLASSES:
        version, storage, count, dtype = 2, ("torch", _STORAGE_CLASSES[name]), source.size, b""
    else:
        version, storage, count = 3, ("torch.storage", "UntypedStorage"), source.nbytes
        dtype = emit.global_named("torch", name)
    pid = [emit.plain("storage"), emit.global_named(*storage), *map(emit.plain, (key, "cpu", count))]
    steps = dense_strides(tuple([max(size, 1) for size in source.shape]), 1)
    return emit.call(
        emit.global_named("torch._utils", f"_rebuild_tensor_v{version}"),
        op.MARK + b"".join(pid) + op.TUPLE + op.BINPERSID,
        *map(emit.plain, (0, source.shape, steps, False)),
        _NO_HOOKS,
        dtype,
    )
