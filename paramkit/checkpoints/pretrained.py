"""Writing a folder of shards as Hugging Face lays them out: safetensors files, and a JSON index of them."""

import json
import os
import re
from collections.abc import Callable, Hashable
from contextlib import suppress

from paramkit.checkpoints import background, native
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.errors import FormatError, NotFoundError, OptionError, StorageError
from paramkit.formats import atomic, folders, open_files, shard_index, writing
from paramkit.formats.native import directory, index
from paramkit.formats.native import writer as file_writer
from paramkit.formats.native.notes import NotedContents
from paramkit.sources import integrity
from paramkit.sources.base import Source
from paramkit.sources.engine import Meter, Progress
from paramkit.values.names import printable, shown

_USUAL = re.compile(r"model-\d+-of-\d+\.safetensors")
_WEIGHTS = re.compile(r"model(-\d+-of-\d+(\.[0-9a-f]{8})?)?\.safetensors")


class _Shard(Checkpoint):
    """Some entries of a checkpoint, under their dotted names."""

    def __init__(self, whole: Checkpoint, names: list[str]) -> None:
        tree = {name: whole[name] for name in names}
        super().__init__(NotedContents(whole.format, tree, [], whole.convention, notes=whole.notes), whole.label)
        self._whole = whole

    def tie_key(self, name: str) -> Hashable:
        return self._whole.tie_key(name)


def writer(
    checkpoint: Checkpoint, folder: str, max_bytes: int, wait: bool, progress: Progress | None
) -> Callable[[], None]:
    """Runs every check, and returns what does the writing."""
    if type(max_bytes) is not int or max_bytes < 1:
        raise OptionError(f"the size of a shard is a positive number of bytes, not {max_bytes!r}")
    directory.check_usable(folder)
    if os.path.exists(os.path.join(folder, index.NAME)):
        raise StorageError(f"{printable(folder)} holds a checkpoint sharded by rank; choose another folder")
    problems = [f"{shown(name)} is not a tensor" for name in checkpoint.constants]
    writing.refuse("Hugging Face", problems if checkpoint else ["it needs at least one tensor"])
    shards = [native.listing(_Shard(checkpoint, names)) for names in _groups(checkpoint, max_bytes)]
    stored: dict[str, Source] = {name: source for _, held in shards for name, source in held.items()}
    integrity.verify(stored.values())
    if not wait:
        stored = background.snapshot(stored)
    total = sum(source.nbytes for source in stored.values())

    def write() -> None:
        meter = Meter(progress, total) if progress else None
        usual = [f"model-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
        with directory.locked(folder):
            # Shards that the old index lists stay as they are until a new index is in place.
            in_use = _listed(folder)
            _remove_all_but(folder, in_use | {folders.SINGLE})
            mark = f".{os.urandom(4).hex()}.safetensors" if in_use.intersection(usual) else ".safetensors"
            files = [name.replace(".safetensors", mark) for name in usual]
            for file, (record, held) in zip(files, shards, strict=True):
                with atomic.replacing(os.path.join(folder, file)) as stream:
                    file_writer.write(record, {name: stored[name] for name in held}, stream, meter)
            commit(files)
            if files != usual:
                with suppress(OSError):  # without hard links, the marked names stay
                    for file, name in zip(files, usual, strict=True):
                        os.link(os.path.join(folder, file), os.path.join(folder, name))
                    commit(usual)

    def commit(files: list[str]) -> None:
        weight_map = {name: file for file, (_, held) in zip(files, shards, strict=True) for name in held}
        text = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2)
        atomic.sync_folder(folder)
        with atomic.replacing(os.path.join(folder, folders.INDEX)) as stream:
            stream.write(text.encode() + b"\n")
        _remove_all_but(folder, set(files))

    return write


def _listed(folder: str) -> set[str]:
    try:
        return set(shard_index.shard_names(os.path.join(folder, folders.INDEX)))
    except (NotFoundError, FormatError):
        return {name for name in os.listdir(folder) if _USUAL.fullmatch(name)}  # they may be someone's only copy


def _remove_all_but(folder: str, kept: set[str]) -> None:
    for name in os.listdir(folder):
        if _WEIGHTS.fullmatch(name) and name not in kept:
            open_files.release(os.path.join(folder, name))
            os.unlink(os.path.join(folder, name))


def _groups(checkpoint: Checkpoint, max_bytes: int) -> list[list[str]]:
    """Tied names stay together, and a tensor that is larger than the limit gets a shard to itself."""
    groups: list[list[str]] = []
    homes: dict[Hashable, list[str]] = {}
    room = 0
    for name, source in checkpoint.items():
        if (key := checkpoint.tie_key(name)) not in homes:
            if source.nbytes > room or not groups:
                groups.append([])
                room = max_bytes
            room -= source.nbytes
            homes[key] = groups[-1]
        homes[key].append(name)
    return groups
