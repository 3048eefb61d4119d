"""A Hugging Face folder as the destination of `paramkit convert`."""

import os
import warnings
from collections.abc import Callable

from paramkit.formats import atomic, folders
from paramkit.formats.native import index
from paramkit.values.names import listed, printable

_CONFIG = "config.json"
_SHARD_BYTES = 5_000_000_000


def is_wanted(destination: str, shard_bytes: int | None, stays_sharded: bool) -> bool:
    """A directory that is sharded by rank stays one."""
    folder = os.path.expanduser(destination)
    is_folder = folder.endswith(("/", os.sep)) or os.path.isdir(folder)
    stays_sharded = stays_sharded or os.path.exists(os.path.join(folder, index.NAME))
    return shard_bytes is not None or (is_folder and not stays_sharded)


def fill(destination: str, save: Callable[..., object], shard_bytes: int | None, source_folder: str) -> None:
    """Replace the folder's safetensors weights, in the form that they have unless `shard_bytes` is given."""
    folder = os.path.expanduser(destination)
    present = folders.usual_weights(folder)
    if shard_bytes is not None or folders.INDEX in present:
        written = folders.INDEX
        save(folder, max_shard_bytes=_SHARD_BYTES if shard_bytes is None else shard_bytes)
    else:
        written = present[0] if present and present[0].endswith(".safetensors") else folders.SINGLE
        os.makedirs(folder, exist_ok=True)
        save(os.path.join(folder, written))
    if others := [name for name in folders.usual_weights(folder) if name != written]:
        warnings.warn(f"{printable(destination)} still has the old weights in {listed(others)}", stacklevel=1)
    _copy_config(source_folder, folder)


def _copy_config(source: str, destination: str) -> None:
    """`from_pretrained` needs it beside the shards."""
    theirs, ours = os.path.join(source, _CONFIG), os.path.join(destination, _CONFIG)
    if os.path.isfile(theirs) and not os.path.exists(ours):
        with open(theirs, "rb") as config, atomic.replacing(ours) as stream:
            stream.writelines(config)
