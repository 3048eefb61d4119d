"""Writing a checkpoint in another framework's format."""

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import BinaryIO

from paramkit.attrs import Attrs
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.edits import Edited
from paramkit.conventions.tables import CANONICAL, spellings
from paramkit.formats import writeback, writing
from paramkit.formats.writers import WRITERS
from paramkit.sources.base import Source
from paramkit.sources.engine import Meter
from paramkit.sources.views import View
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import Array
from paramkit.values.names import listed, printable
from paramkit.values.regions import Region
from paramkit.values.role import BOOKKEEPING
from paramkit.values.tags import is_hint


def listing(checkpoint: Checkpoint, foreign: str, path: str) -> tuple[Checkpoint, dict[str, Source]]:
    """What the format holds of `checkpoint`, and each distinct tensor under the first of its names."""
    tags = [name for name, tag in checkpoint.tags.items() if not is_hint(tag)]
    if random_state := [name for name in tags if checkpoint[name].role == BOOKKEEPING]:
        streams = {name.rpartition(".")[0] for name in random_state}
        dropped = [n for n, s in checkpoint.items() if s.role == BOOKKEEPING and n.rpartition(".")[0] in streams]
        checkpoint = Edited(checkpoint, dict.fromkeys(dropped, ()))
    writing.refuse(
        foreign,
        [f"{printable(name)} is a {printable(tag)}" for name, tag in checkpoint.tags.items() if not is_hint(tag)],
    )
    if losses := _losses(checkpoint, foreign):
        message = f"{printable(path)}: the {foreign} format has no place for {' or '.join(losses)}"
        warnings.warn(f"{message}; a .safetensors file keeps everything", stacklevel=4)
    firsts: dict[Hashable, str] = {}
    for name in checkpoint:
        firsts.setdefault(checkpoint.tie_key(name), name)
    return checkpoint, {name: checkpoint[name] for name in firsts.values()}


def _losses(checkpoint: Checkpoint, foreign: str) -> list[str]:
    notes, usual = checkpoint.notes, Attrs()
    lost = {
        "attributes": [name for name, attrs in notes.attrs.items() if attrs != usual],
        "layouts": list(notes.layouts),
    }
    if not WRITERS[foreign].convention:
        # An unlabelled file may be read as torch's, which matters where the names are torch's and the axes are not.
        linear = spellings(CANONICAL, "linear")
        for name, source in checkpoint.items():
            leaf, own = name.rpartition(".")[2], spellings(source.convention or CANONICAL, "linear")
            if source.ndim == 2 and leaf in linear and own.get(leaf, linear[leaf]) != linear[leaf]:
                lost.setdefault(f"{source.convention} convention", []).append(name)
    return [f"the {what} of {listed(names, 4)}" for what, names in lost.items() if names]


def writer(
    checkpoint: Checkpoint, foreign: str, stored: Mapping[str, Source]
) -> Callable[[BinaryIO, Meter | None], None]:
    """Writers find ties by a Source's identity, so every name of a tie gets the one Source in `stored`."""
    keys = {name: checkpoint.tie_key(name) for name in checkpoint}
    tensors = {keys[name]: _Counted(source) for name, source in stored.items()}
    values = {name: tensors[key] for name, key in keys.items()} | checkpoint.constants
    tree = Walk(checkpoint.tree, anything=True).skeleton(lambda slot: values[slot.name])

    def write(stream: BinaryIO, meter: Meter | None) -> None:
        for tensor in tensors.values():
            tensor.meter = meter
        with writeback.meanwhile(stream):
            WRITERS[foreign].write(tree, stream)

    return write


class _Counted(View):
    """Reports its bytes once, even to a format that repeats a tensor under each of its names."""

    __slots__ = ("meter", "_left", "_counting")

    def __init__(self, base: Source) -> None:
        super().__init__(base, base.shape)
        self.meter: Meter | None = None
        self._left, self._counting = base.nbytes, threading.Lock()

    def read(self, region: Region, out: Array) -> None:
        self.base.read(region, out)
        self._count(out)

    def peek(self, region: Region) -> Array | None:
        values = self.base.peek(region)
        if values is None or not values.flags.c_contiguous:
            return None
        self._count(values)
        return values

    def _count(self, values: Array) -> None:
        if self.meter and self._left:
            with self._counting:
                nbytes = min(values.nbytes, self._left)
                self._left -= nbytes
            self.meter.advance(nbytes)

    def storage_order(self) -> Sequence[int]:
        return self.base.storage_order()
