"""Replacing a file so that its path always holds the whole old one or the whole new one."""

import os
import platform
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import xxhash

from paramkit.errors import ParamkitError, StorageError, storage_error
from paramkit.formats import open_files

_TEMPORARY = re.compile(r"\.paramkit-([0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_ABANDONED_SECONDS = 24 * 3600
_RENAME_SECONDS = 600


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A temporary file that, once the block ends, is on disk under `path` with the old file's permissions."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    try:
        mode = _mode_of(target)
        _remove_stale(folder)
        temporary, stream = _create(folder, mode)
        try:
            with stream:
                yield stream
                stream.flush()
                _sync(stream.fileno())
                if sys.platform == "win32":  # which renames no open file
                    stream.close()
                open_files.release(target)
                os.replace(temporary, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        sync_folder(folder)
    except ParamkitError:
        raise
    except OSError as error:
        raise storage_error(path, error) from error


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _mode_of(target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise StorageError(f"{target} exists and is not a regular file; choose another path")
    return stat.S_IMODE(mode)


def _host() -> str:
    return xxhash.xxh32_hexdigest(platform.node().encode())


def _create(folder: str, mode: int | None) -> tuple[str, BinaryIO]:
    """The file stays locked for as long as its writer lives, which tells it from a stale one."""
    while True:
        temporary = os.path.join(folder, f".paramkit-{_host()}-{os.urandom(8).hex()}.tmp")
        stream = open(temporary, "xb+", opener=lambda p, flags: os.open(p, flags, 0o666 if mode is None else 0o600))  # noqa: SIM115
        if _lock(stream) is not False and os.path.exists(temporary):  # another writer may have swept it just now
            if mode is not None:
                os.chmod(temporary, mode)
            return temporary, stream
        stream.close()


def _lock(stream: BinaryIO) -> bool | None:
    """None where there are no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _remove_stale(folder: str) -> None:
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if (found := _TEMPORARY.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    _remove_if_stale(entry, is_local=found[1] == _host())


def _remove_if_stale(entry: os.DirEntry[str], is_local: bool) -> None:
    """Locks may not reach other machines, so their files are left for a day."""
    age = time.time() - entry.stat().st_mtime
    if sys.platform == "win32":  # which deletes no open file, so only one that is closed for its rename is at risk
        if age > (_RENAME_SECONDS if is_local else _ABANDONED_SECONDS):
            os.unlink(entry.path)
        return
    with open(entry.path, "rb") as stream:
        locked = _lock(stream)
        if (locked and is_local) or (locked is not False and age > _ABANDONED_SECONDS):
            os.unlink(entry.path)  # under the lock, or a writer that has just made the file could take it first


def sync_folder(folder: str) -> None:
    """Make renames in `folder` durable. Windows, and some network file systems, cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
