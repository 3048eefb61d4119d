"""Fetching weights from the Hugging Face Hub: hf://owner/name[@revision][/file or folder]."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from paramkit.errors import BackendError, NotFoundError, OptionError, StorageError
from paramkit.values.names import listed, printable

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*?))?/?")


def download(address: str) -> Path:
    """The local path of the weights. Only the files of one format are fetched, and the Hub's cache is reused."""
    parsed = _ADDRESS.fullmatch(address)
    if not parsed:
        raise OptionError(f"expected hf://owner/name, with an optional @revision and /file, found {address!r}")
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise BackendError('hf:// needs huggingface_hub. In a clone of paramkit, run: pip install ".[hub]"') from error
    try:
        return _download(hub, address, parsed[1], parsed[2], parsed[3] or "")
    except (hub.errors.RepositoryNotFoundError, hub.errors.RevisionNotFoundError) as error:
        raise NotFoundError(f"{address} does not exist, or needs a token that has access to it") from error
    except NotFoundError:
        raise
    except Exception as error:  # the library lets its HTTP client's own errors through
        raise StorageError(f"cannot download {address}: {printable(' '.join(str(error).split()))}") from error


def _download(hub: Any, address: str, repository: str, revision: str | None, inside: str) -> Path:
    from paramkit.formats import folders, shard_index

    def fetch(name: str) -> Path:
        return Path(hub.hf_hub_download(repository, name, revision=revision))

    names = _file_names(hub, repository, revision)
    if inside not in names:
        beside = [PurePosixPath(name).name for name in names if str(PurePosixPath(name).parent) == (inside or ".")]
        if not (weights := folders.preferred_weights(beside)):
            raise NotFoundError(f"cannot tell which file of {address} holds the weights; append one of {listed(names)}")
        inside = str(PurePosixPath(inside, weights))
    path = fetch(inside)
    if path.name.endswith(".index.json"):
        for shard in shard_index.shard_names(path):
            fetch(str(PurePosixPath(inside).parent / shard))
    return path


def _file_names(hub: Any, repository: str, revision: str | None) -> list[str]:
    """From the Hub or, where it cannot be reached, from the cache."""
    try:
        return list(hub.list_repo_files(repository, revision=revision))
    except Exception as unreachable:
        try:
            folder = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True))
        except OSError:
            raise unreachable from None
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
