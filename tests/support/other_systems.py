"""Makes this Linux process as limited as macOS or Windows. Call one of these before importing paramkit."""

import errno
import fcntl
import mmap
import os
import sys
import types
from contextlib import suppress
from pathlib import Path

_ONLY_LINUX = "posix_fallocate posix_fadvise fdatasync sched_getaffinity O_DIRECT O_TMPFILE copy_file_range"
_ONLY_UNIX = "pread preadv pwrite pwritev readv writev fork register_at_fork fchmod chown fchown sysconf O_DIRECTORY"


def _remove(module, names):
    for name in names:
        vars(module).pop(name, None)


def macos():
    """Returns a list that gets the descriptor of each full sync."""
    _remove(os, _ONLY_LINUX.split())
    _remove(mmap, ["MADV_HUGEPAGE", "MAP_POPULATE"])
    synced, real = [], fcntl.fcntl
    fcntl.F_FULLFSYNC = 51
    fcntl.fcntl = lambda file, command, *rest: synced.append(file) if command == 51 else real(file, command, *rest)
    sys.platform = "darwin"
    sys.addaudithook(_no_linux_calls)
    return synced


def windows():
    _remove(os, f"{_ONLY_LINUX} {_ONLY_UNIX}".split())
    _remove(mmap, [name for name in vars(mmap) if name.startswith(("MADV_", "MAP_", "PROT_"))])
    sys.modules["fcntl"] = None
    sys.modules["msvcrt"] = types.SimpleNamespace(locking=_locking, LK_UNLCK=0, LK_NBLCK=2)
    sys.platform = "win32"
    sys.addaudithook(_no_linux_calls)
    sys.addaudithook(_open_files_stay)


def _no_linux_calls(event, arguments):
    assert (event, arguments[:1]) != ("ctypes.dlopen", (None,)), "the C library was asked for"


def _locking(descriptor, mode, nbytes):
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if mode else fcntl.LOCK_UN)
    except BlockingIOError:
        raise PermissionError(errno.EACCES, "locked") from None


def _open_files_stay(event, arguments):
    if event in ("os.remove", "os.rename"):
        *paths, folder = arguments[:2] if event == "os.remove" else arguments[:3]
        held = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                held.add(os.readlink(f"/proc/self/fd/{descriptor}"))
        for path in paths:
            if os.path.realpath(os.path.join(f"/proc/self/fd/{folder}" if folder >= 0 else "", path)) in held:
                raise PermissionError(errno.EACCES, "the file is in use", path)
