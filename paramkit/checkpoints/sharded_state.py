"""What a job stores from rank 0 alone, although each rank may have its own."""

import msgspec
import numpy as np

from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.errors import LayoutError
from paramkit.formats.native import checksums
from paramkit.sources.held import Held
from paramkit.trees.slot import Root, Slot
from paramkit.values import plain
from paramkit.values.names import listed

_SMALL_BYTES = 1 << 20
# Each rank has its own, and keeping rank 0's is the custom. In a state dict only the name tells them.
_STATISTICS = {"running_mean", "running_var", "_mean", "_variance"}


def digests(checkpoint: Checkpoint) -> dict[str, str]:
    """Of the plain values, and of the small unsharded tensors outside models and optimisers."""
    found = {
        name: checksums.digest(msgspec.json.encode(plain.encode(value, name)))
        for name, value in checkpoint.constants.items()
    }
    optimisers = {state.root for state in checkpoint.walk.states if state.rule.members}
    for slot in checkpoint.walk.tensors:
        source = checkpoint.sources[slot.name]
        if not isinstance(source, Held) and source.nbytes <= _SMALL_BYTES and _is_loose(slot, optimisers):
            found[slot.name] = checksums.digest(np.asarray(source).tobytes())
    return found


def _is_loose(slot: Slot, optimisers: set[Root]) -> bool:
    places = filter(None, (slot.place, slot.home.place))
    is_inside = any(place.node or place.root in optimisers for place in places)
    return not is_inside and slot.name.rpartition(".")[2] not in _STATISTICS


def difference(by_rank: list[dict[str, str]]) -> LayoutError:
    names = dict.fromkeys(name for found in by_rank for name in found)
    differing = [name for name in names if len({found.get(name) for found in by_rank}) > 1]
    return LayoutError(
        f"the ranks have different values for {listed(differing)}, and only rank 0's would be kept, so nothing was "
        'written; save those per rank in a file of their own, such as f"state-{rank}.safetensors"'
    )
