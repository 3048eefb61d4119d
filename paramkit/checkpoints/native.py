"""What one file of paramkit's own format stores."""

from collections.abc import Hashable

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.formats import safetensors
from paramkit.formats.native import manifest
from paramkit.sources.base import Source


def listing(checkpoint: Checkpoint) -> tuple[manifest.Manifest, dict[str, Source]]:
    """The manifest, and each distinct tensor under the first of its names."""
    record = manifest.describe(checkpoint.tree, checkpoint.sources, checkpoint.notes, checkpoint.convention)
    stored: dict[str, Source] = {}
    first_names: dict[Hashable, str] = {}
    for name, source in checkpoint.sources.items():
        own = name
        while own == safetensors.METADATA_KEY or (own is not name and own in checkpoint.sources):
            own += "_"
        first = first_names.setdefault(checkpoint.tie_key(name), own)
        if first is own:
            stored[own] = source
        if first != name:
            record.stored_as[name] = first
    return record, stored
