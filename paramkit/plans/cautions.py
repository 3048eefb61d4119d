"""What may make a model compute something else, although every tensor has found its place."""

from collections.abc import Iterator

import numpy as np

from paramkit.conventions.stated import AS_IS, ORIENTED
from paramkit.conventions.tables import NORMS
from paramkit.conventions.translate import layer_prefix
from paramkit.plans.offer import Offer
from paramkit.plans.pairing import Pairing
from paramkit.plans.problems import square_siblings
from paramkit.values.names import listed, printable
from paramkit.values.patterns import compact

# The settings by which a layer overrides what its weight holds.
_IGNORING = {
    "unscaled": "the scale is not 1, but the {} ignores it (scale=False)",
    "zero_row": "the padding row is not zero, but the {} gives zeros for it",
}


def cautions(pairing: Pairing, offer: Offer) -> list[str]:
    return [
        *_differing_settings(pairing, offer),
        *_ignored_values(pairing, offer),
        *_unflipped_siblings(pairing, offer),
    ]


def _differing_settings(pairing: Pairing, offer: Offer) -> Iterator[str]:
    recorded = offer.checkpoint.notes.settings
    layers: dict[tuple[str, str, str], dict[str, None]] = {}
    for _, supplies in pairing.paired if recorded else ():
        slot, supply = supplies[0]
        if not slot.role or not (theirs := recorded.get(offer.original(supply.names[0]))):
            continue
        ours, held = slot.settings(), offer.sources[supply.names[0]].role
        found = [(key, theirs[key], ours[key]) for key in ours if key in theirs and key not in _IGNORING]
        if held and held.kind in NORMS:
            found.append(("the kind of norm", held.kind, slot.role.kind))
        for key, old, new in found:
            if old != new:
                layers.setdefault((key, repr(old), repr(new)), {})[layer_prefix(slot.name, slot.role)[:-1]] = None
    for (key, old, new), names in layers.items():
        where = ", ".join(name or "the layer" for name in compact(names))
        yield printable(f"{key} is {old} in the source and {new} in the target, in {where}")


def _ignored_values(pairing: Pairing, offer: Offer) -> Iterator[str]:
    """Values that count on one side only. Just these are read."""
    layers: dict[str, list[str]] = {}
    for _, supplies in pairing.paired:
        for slot, supply in supplies:
            if not slot.role or slot.role.kind not in ("batch_norm", "embedding") or slot.role.parts != (("weight",),):
                continue
            key = "zero_row" if slot.role.kind == "embedding" else "unscaled"
            theirs = offer.checkpoint.notes.settings.get(offer.original(supply.names[0]), {}).get(key, False)
            ours = slot.settings().get(key, False)
            if (ours is False) == (theirs is False):
                continue
            side, row = ("source", theirs) if ours is False else ("target", ours)
            if key == "unscaled":
                matters = (np.asarray(supply.source) != 1).any()
            else:
                rows = supply.source.shape[0]
                matters = isinstance(row, int) and -rows <= row < rows and np.asarray(supply.source[row]).any()
            if matters:
                layers.setdefault(_IGNORING[key].format(side), []).append(layer_prefix(slot.name, slot.role)[:-1])
    for what, names in layers.items():
        yield printable(f"{what}, in {', '.join(name or 'the layer' for name in compact(names))}")


def _unflipped_siblings(pairing: Pairing, offer: Offer) -> Iterator[str]:
    is_flipped = any(
        (pairing.stated.get(slot.name) or pairing.stated.get(supply.names[0])) in (AS_IS, *ORIENTED)
        for _, supplies in (pairing.paired if pairing.stated else ())
        for slot, supply in supplies
        if slot.role and slot.role.kind == "linear" and supply.source.ndim == 2
    )
    if is_flipped and (names := compact(square_siblings(pairing, offer))):
        yield (
            f"roles= gives the orientation of some linear weights, but not of the square {listed(names, len(names))}, "
            "whose shape cannot show a wrong one; state theirs too"
        )
