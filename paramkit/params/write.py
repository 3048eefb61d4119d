"""A write that is yet to happen, and every check that precedes it."""

from collections.abc import Hashable, Iterator, Sequence

from paramkit.errors import DTypeError, ParamkitError, RangeError, UnsupportedError
from paramkit.sources.base import Source
from paramkit.sources.composite import part
from paramkit.sources.held import Placement
from paramkit.sources.integrity import origins
from paramkit.sources.scans import overflows
from paramkit.sources.stored import FileSource
from paramkit.trees.slot import Slot
from paramkit.values.casting import Casting, may_overflow, refusal
from paramkit.values.dtypes import DType


class Write:
    """`source` is to become the value of one tensor, which `slots` are the tied names of."""

    __slots__ = ("slots", "source", "dtype", "renewing", "identity", "regions")

    def __init__(self, slots: list[Slot], source: Source, dtype: DType, renewing: bool, identity: Hashable) -> None:
        self.slots, self.source, self.dtype, self.identity = slots, source, dtype, identity
        self.renewing = renewing  # the tensor is lazy, or changes its shape
        placed = placement_of(slots[0])
        self.regions = None if placed is None or placed.complete else placed.regions  # None: all of it is written

    def local_parts(self, source: Source | None = None) -> list[Source]:
        """What this process will read of the source, or would of another."""
        source = source or self.source
        return [source] if self.regions is None else [part(source, region) for region in self.regions]


def placement_of(slot: Slot) -> Placement | None:
    try:
        return slot.backend.placement(slot.tensor)
    except ParamkitError as error:
        raise slot.about(error) from None


def refusals(write: Write, casting: Casting, *, rebuilds: bool) -> ParamkitError | None:
    """Why `write` cannot happen, as far as that shows without reading. `rebuilds`: the caller gets a new root."""
    slot = write.slots[0]
    backend, tensor = slot.backend, slot.tensor
    if write.source.dtype != write.dtype and (reason := refusal(write.source.dtype, write.dtype, casting)):
        return slot.about(DTypeError(reason))
    if reason := backend.obstacle(tensor, write.renewing):
        return slot.about(UnsupportedError(reason))
    if (not rebuilds or slot.holder) and backend.is_replaced(tensor, write.renewing):
        for alias in write.slots:
            if not alias.is_replaceable():
                return alias.about(
                    UnsupportedError(
                        "this array cannot be changed in place, and no mutable container holds it; "
                        "use `tree = pk.load(values, into=tree)`, which returns a new one"
                    )
                )
    if type(write.source) is not FileSource and not write.source.origin():
        try:
            for local in write.local_parts():
                for _ in origins(local):
                    pass
        except ParamkitError as error:
            return slot.about(error)
    return None


def overflow_errors(writes: Sequence[Write]) -> Iterator[ParamkitError]:
    """Reads the sources whose cast could overflow."""
    risky = [
        (write, local)
        for write in writes
        if write.source.dtype != write.dtype and may_overflow(write.source.dtype, write.dtype)
        for local in write.local_parts()
    ]
    found = overflows([(local, write.dtype) for write, local in risky]) if risky else {}
    for write, value in {risky[index][0]: found[index] for index in sorted(found)}.items():
        yield write.slots[0].about(RangeError(f"the value {value!r} does not fit in {write.dtype}; use a wider dtype"))
