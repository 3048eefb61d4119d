"""Committing a save to a sharded directory, and removing what other saves left there."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import msgspec

from paramkit.errors import NotFoundError, ParamkitError, StorageError, storage_error
from paramkit.formats import atomic, folders
from paramkit.formats.native import checksums, index, locks
from paramkit.formats.native.index import Generation, Index, OwnFile, Stamp
from paramkit.sources.file import File
from paramkit.values.names import listed, printable


def check_usable(folder: str) -> None:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise StorageError(
            f"{printable(folder)} is a file, and a sharded checkpoint is a directory; choose another path"
        )


def rival(folder: str) -> str | None:
    """A file with one of the usual names for weights, which other libraries would read in place of the manifest."""
    return next(iter(folders.usual_weights(folder)), None)


def check_no_rival(folder: str) -> None:
    if name := rival(folder):
        file = os.path.join(folder, name if name.endswith(".safetensors") else folders.SINGLE)
        raise StorageError(
            f"{printable(folder)} already holds {name}, which other libraries would go on reading, so nothing was "
            f"written; save one file to {printable(file)}, or choose another folder for a sharded checkpoint"
        )


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Creates `folder`, and keeps other saves out of it, as far as the file system has locks."""
    with ExitStack() as held:
        try:
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
                atomic.sync_folder(os.path.dirname(folder))
            held.enter_context(locks.exclusive(folder))
        except OSError as error:
            raise storage_error(folder, error) from None
        yield


def own_files(folder: str) -> list[OwnFile]:
    try:
        with os.scandir(folder) as entries:
            return [own for entry in entries if (own := index.own_file(entry.name)) and not entry.is_dir()]
    except OSError as error:
        raise storage_error(folder, error) from None


def remove(folder: str, is_doomed: Callable[[OwnFile], object]) -> None:
    """Pieces go before claims, so that an interruption leaves no piece that a later save could take for its own."""
    for file in sorted(filter(is_doomed, own_files(folder)), key=lambda file: file.process is not None):
        with suppress(OSError):  # a later save will try again
            os.unlink(os.path.join(folder, file.name))


def kept_generations(folder: str) -> set[Generation]:
    """The one that the manifest names. If that cannot be told, any with no claims may be worth salvaging."""
    try:
        with open(os.path.join(folder, index.NAME), "rb") as stream:
            text = stream.read()
        if index.is_intact(text):
            return {index.decode(text).generation}
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        pass
    files = own_files(folder)
    return {file.generation for file in files} - {file.generation for file in files if file.process}


def remove_unfinished(folder: str) -> None:
    with suppress(ParamkitError):
        kept = kept_generations(folder)
        remove(folder, lambda file: file.generation not in kept)


def next_number(folder: str) -> int:
    present = kept_generations(folder) | {file.generation for file in own_files(folder)}
    return max([generation.number for generation in present], default=0) + 1


def absent(folder: str, generation: Generation, writers: Collection[int]) -> list[int]:
    """Each writer's first file appears last, so it shows that the writer has finished."""
    found = {f.writer for f in own_files(folder) if f.generation == generation and not f.part and not f.process}
    return [writer for writer in writers if writer not in found]


def commit(folder: str, record: Index, generation: Generation, writers: Collection[int]) -> None:
    """Replace the manifest, and only then remove earlier saves. The caller holds the lock."""
    if missing := absent(folder, generation, writers):
        raise NotFoundError(
            f"{printable(folder)}: the pieces of rank {listed(list(map(str, missing)))} are not here, so nothing was "
            "replaced; every rank must give the same path, on a file system that they share"
        )
    pieces = [f for f in own_files(folder) if f.generation == generation and not f.process]
    stamps = [_stamp(folder, file) for file in sorted(pieces, key=lambda file: (file.writer, file.part))]
    text = index.encode(msgspec.structs.replace(record, number=generation.number, key=generation.key, files=stamps))
    with atomic.replacing(os.path.join(folder, index.NAME)) as stream:
        stream.write(text)
    with suppress(ParamkitError):
        remove(folder, lambda f: f.process if f.generation == generation else f.generation.number <= generation.number)


def _stamp(folder: str, own: OwnFile) -> Stamp:
    with closing(File(os.path.join(folder, own.name))) as file:
        head = file.read(0, 8 + len(checksums.HEADER_START) + checksums.DIGITS, "the header")
        length = int.from_bytes(head[:8], "little")
        file.check_range(8, length, "the header")
        return Stamp(own.writer, length, file.size - 8 - length, head[-checksums.DIGITS :].decode("latin-1"))
