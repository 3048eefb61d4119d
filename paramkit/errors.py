"""Every error derives from `ParamkitError` and from the built-in that a caller would catch."""

from collections.abc import Sequence


class ParamkitError(Exception):
    """The base of every error that paramkit raises."""


class DTypeError(ParamkitError, TypeError):
    """A dtype is unknown, cannot be stored, or may not be cast."""


class ShapeError(ParamkitError, ValueError):
    """Two shapes disagree."""


class RangeError(ParamkitError, ValueError, OverflowError):
    """A value does not fit the dtype that should hold it."""


class LazyError(ParamkitError, TypeError):
    """A parameter has no values yet, or was initialised twice."""


class UnsupportedError(ParamkitError, TypeError):
    """An object is of the wrong type, or its framework cannot do what was asked."""


class OptionError(ParamkitError, ValueError):
    """An argument has a value that makes no sense."""


class LayoutError(ParamkitError, ValueError):
    """A mesh, layout or strategy is inconsistent, or the pieces at hand do not cover a tensor."""


class TreeError(ParamkitError, ValueError):
    """A nested tree has a cycle, is too deep, or differs from the one expected."""


class BackendError(ParamkitError, ImportError):
    """A framework or an optional library does not import."""


class FormatError(ParamkitError, ValueError):
    """A file is damaged, is not a checkpoint, or cannot hold what it was given."""


class StorageError(ParamkitError, OSError):
    """Reading, writing or downloading failed."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file, folder or hub repository does not exist."""


class MissingEntryError(ParamkitError, KeyError):
    """No entry has this name."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would quote the whole sentence


class IndexingError(ParamkitError, IndexError):
    """An index is out of range, or of a kind that a Source does not take."""


class LoadError(ParamkitError, ValueError):
    """A load was refused and nothing changed. `problems` has one line for each cause."""

    def __init__(self, message: str, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)

    @staticmethod
    def listing(source: str, problems: Sequence[str]) -> "LoadError":
        lines = "".join(f"\n  - {problem}" for problem in problems)
        return LoadError(f"cannot load {source}, and nothing was changed:{lines}", problems)


class PartialLoadError(LoadError, OSError):
    """Copying failed midway. `changed` names the entries that may hold new values."""

    def __init__(self, message: str, changed: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.changed = tuple(changed)


def storage_error(path: object, error: OSError) -> StorageError:
    """`error` as one of ours, with its errno."""
    kind = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
    return kind(error.errno, error.strerror or str(error), str(path))
