"""Choosing the file that stands for a folder: its weights, or the index of their shards."""

import os
import re
from collections.abc import Collection

from paramkit.errors import FormatError, storage_error
from paramkit.values.names import listed, printable

SINGLE = "model.safetensors"
INDEX = f"{SINGLE}.index.json"
_DISTRIBUTED_METADATA = ".metadata"
_USUAL = (
    *(SINGLE, "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    *("adapter_model.safetensors", "adapter_model.bin"),
    *("flax_model.msgpack", "model_state.pdparams", "mindspore_model.ckpt"),
)
_SUFFIXES = ("safetensors", "bin", "pt", "pth", "msgpack", "pdparams", "ckpt", "params", "npz")  # best first
_WEIGHTS = rf"([^/.][^/]*)\.({'|'.join(_SUFFIXES)})(?:\.index(\.\w+)?\.json)?"
_NOT_WEIGHTS = (
    r"(training_args|optimizer|scheduler|scaler|rng_state|random_states|tokenizer|openvino|ggml)([-_.].*)?"
    r"|.*-\d+-of-\d+.*"  # one shard of several
)


def preferred_weights(names: Collection[str]) -> str | None:
    """Which of a folder's files to open: an index, or a single file. None unless the choice is clear.

    Names with a slash are in subfolders, and are passed over.
    """
    for usual in _USUAL:
        for name in usual, f"{usual}.index.json":
            if name in names:
                return name
    candidates = _candidates(names)
    if len({stem for stem, _ in candidates.values()}) != 1:
        return None
    return min(candidates, key=lambda name: (_SUFFIXES.index(candidates[name][1]), name))


def usual_weights(folder: str) -> list[str]:
    """The files and indexes in `folder` that libraries look for by name, best first."""
    names = (name for usual in _USUAL for name in (usual, f"{usual}.index.json"))
    return [name for name in names if os.path.isfile(os.path.join(folder, name))]


def _candidates(names: Collection[str]) -> dict[str, tuple[str, str]]:
    """The names that look like weights, each with its stem and suffix."""
    matches = filter(None, (re.fullmatch(_WEIGHTS, name) for name in sorted(names)))
    return {m[0]: (m[1] + (m[3] or ""), m[2]) for m in matches if not re.fullmatch(_NOT_WEIGHTS, m[1])}


def weights_in(folder: str | os.PathLike[str]) -> str:
    """The path of the file that stands for a folder."""
    try:
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in entries}
    except OSError as error:
        raise storage_error(folder, error) from None
    names = sorted(name for name in is_folder if not is_folder[name])
    distributed = any(name.endswith(".distcp") for name in names)
    if distributed and _DISTRIBUTED_METADATA in names:
        return os.path.join(folder, _DISTRIBUTED_METADATA)
    if chosen := preferred_weights(names):
        return os.path.join(folder, chosen)
    if distributed:
        problem = "a torch.distributed.checkpoint folder with no .metadata: unfinished, or saved rank by rank"
    elif candidates := _candidates(names):
        problem = f"it holds several checkpoints ({listed(candidates)}); give the path of one"
    elif {"_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt"} & is_folder.keys():
        problem = "an Orbax folder, which paramkit does not read; restore it with Orbax and save the tree"
    elif any(re.search(r"-\d+-of-\d+\.", name) for name in names):
        problem = "it holds shards, but not their index; download the .index.json file too"
    else:
        problem = f"no weights among its files ({listed(sorted(is_folder)) or 'none'}); give the path of a file"
    raise FormatError(f"{printable(os.fspath(folder))}: {problem}")
