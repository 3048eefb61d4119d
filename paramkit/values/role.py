"""What a tensor means to its layer."""

from typing import NamedTuple


class Role(NamedTuple):
    """One stored tensor, described by the canonical tensors of its layer.

    `parts` are joined along canonical axis 0, and each is a sum of canonical leaves: a plain weight is
    `(("weight",),)`. `order` names the way from canonical axes to stored ones.
    """

    kind: str
    parts: tuple[tuple[str, ...], ...]
    order: str = "canonical"
    depth: int = 1  # how many trailing segments of the name lie inside the layer
    stacked: int = 0  # how many leading axes count layers, as under scan
    zero: tuple[str, ...] = ()  # terms of a sum that the layer lacks, so that only zeros fit
    spelling: str = ""  # the name inside the layer, where it is not one of the convention's own


BOOKKEEPING = Role("bookkeeping", ())  # counters and random state, which only some frameworks keep
