"""Windows replaces and deletes no file that is open, so there a save first closes this process's readers of it.

Elsewhere they go on reading the old file.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterable

from paramkit.sources.file import File

_files: weakref.WeakSet[File] = weakref.WeakSet()
_changing = threading.Lock()


def remember(files: Iterable[File]) -> None:
    if sys.platform == "win32":
        with _changing:
            _files.update(files)


def release(path: str) -> None:
    """Call this just before `path` is replaced or deleted."""
    if sys.platform == "win32":
        with _changing:
            files = list(_files)
        for file in files:
            if os.path.realpath(file.path) == os.path.realpath(path):
                file.close()
