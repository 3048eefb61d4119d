"""Putting what is wrong with a pairing into words, each with the option that would mend it."""

from collections.abc import Iterator

from paramkit.conventions.tables import CONVENTIONS, spellings
from paramkit.plans.offer import Offer
from paramkit.plans.pairing import Pairing
from paramkit.plans.supply import Supply
from paramkit.trees.slot import Slot
from paramkit.values.names import listed, printable, shown
from paramkit.values.patterns import compact, generalised


def pairing_problems(
    pairing: Pairing, offer: Offer, missing_constants: list[str], extra_constants: list[str]
) -> list[str]:
    missing = [slot.name for slot in pairing.missing] + missing_constants
    extra = [offer.original(name) for name in pairing.extra + extra_constants]
    problems = [pairing.ambiguity] if pairing.ambiguity else []
    if missing:
        problems.append(
            f"missing from the source: {listed(missing, len(missing))}; allow_missing= leaves them as they are"
        )
    if extra:
        problems.append(f"not in the target: {listed(extra, len(extra))}; ignore= leaves them out")
    if missing and extra:
        problems += _advice(pairing, offer, missing, extra)
    if pairing.misshapen:
        problems += _misshapen(pairing, offer)
    problems += pairing.faults
    problems += [
        f"{shown(slot.name)}: a square matrix of no known role, from a convention that orients matrices the other "
        f'way; pass roles={{{slot.name!r}: "linear"}} to transpose it, or "as_is" to keep it'
        for _, supplies in pairing.paired
        for slot, supply in supplies
        if supply.doubtful
    ]
    return problems


def respelt_problems(pairing: Pairing, offer: Offer) -> Iterator[str]:
    """The convention of an unlabelled source must not be read off names that the caller's own rename made."""
    names = []
    for _, supplies in pairing.paired:
        for slot, supply in supplies:
            name, role = supply.names[0], slot.role
            if (
                not (role and slot.convention)
                or supply.source.convention
                or name in pairing.stated
                or slot.name in pairing.stated
            ):
                continue
            old = offer.original(name).rpartition(".")[2]
            if old != name.rpartition(".")[2] and old not in spellings(slot.convention, role.kind):
                theirs = (spellings(convention, role.kind).get(old) for convention in CONVENTIONS)
                names += [offer.original(name)] * any(other and other.order != role.order for other in theirs)
    if names:
        yield (
            f"rename respells {listed(names)}, which another framework stores in another axis order, and the source "
            "names no convention; leave the last segment to be translated, or pass convention="
        )


def _advice(pairing: Pairing, offer: Offer, missing: list[str], extra: list[str]) -> Iterator[str]:
    from paramkit.plans import suggestions

    if prefix := suggestions.prefix_rename(missing, extra):
        yield f"the names differ by a prefix; try rename={prefix}"
        return
    if pairing.assumed:
        yield f"the source names no convention and was read as {pairing.assumed}; if it has another, pass convention="
    nearest, rename = suggestions.nearest_layers(
        [(slot.name, slot.describe()[0]) for slot in pairing.missing],
        [(offer.original(name), offer.sources[name].shape) for name in pairing.extra if name in offer.sources],
    )
    if nearest:
        candidates = printable("; ".join(f"{layer} <- {' or '.join(olds)}" for layer, olds in nearest.items()))
        advice = f"Check them, then put first in rename={suggestions.pasted(rename)}" if rename else "Choose by rename="
        yield f"the nearest layers by name and size are {candidates}. {advice}"


def _misshapen(pairing: Pairing, offer: Offer) -> Iterator[str]:
    """Weights that look transposed are one problem for each repeated layer."""
    flipped: dict[tuple[object, ...], list[tuple[Slot, Supply]]] = {}
    for slot, supply in pairing.misshapen:
        found = supply.source.shape
        if len(found) != 2 or found[::-1] != slot.describe()[0]:
            yield f"{shown(slot.name)}: {_shapes(slot, supply, offer)}; skip_mismatched= leaves it as it is"
        else:
            flipped.setdefault((generalised(slot.name), found, _flip(slot, supply, offer)), []).append((slot, supply))
    siblings = square_siblings(pairing, offer)
    for (pattern, _, role), group in flipped.items():
        names = [slot.name for slot, _ in group]
        text = f"{listed(names, len(names))}: {_shapes(*group[0], offer)}; it looks transposed"
        if role is None:
            yield f"{text}, and bare arrays take values as stored: pass the entry's .T from pk.open"
            continue
        if siblings:
            text += f", and so may be the square {listed(compact(siblings))}, whose shape cannot show it"
        yield f"{text}: check convention=, or pass roles={{{pattern if len(names) > 1 else names[0]!r}: {role!r}}}"
        siblings = []


def _shapes(slot: Slot, supply: Supply, offer: Offer) -> str:
    found, stored = supply.source.shape, offer.sources.get(supply.names[0], supply.source).shape
    text = f"expected shape {slot.describe()[0]}, found {found}"
    if supply.names == (slot.name,) and stored == found:
        return text
    return f"{text} from {listed([offer.original(name) for name in supply.names])}, stored as {stored}"


def _flip(slot: Slot, supply: Supply, offer: Offer) -> str | None:
    """The role under which an entry would come out the other way round."""
    if slot.convention is None:
        return None
    if offer.sources[supply.names[0]].shape != supply.source.shape:
        return "as_is"
    if slot.role:
        return "linear_out_in" if slot.role.order == "transposed" else "linear_in_out"
    return "linear_out_in" if CONVENTIONS[slot.convention].inputs_first else "linear_in_out"


def square_siblings(pairing: Pairing, offer: Offer) -> list[str]:
    """The square linear weights that were oriented by nothing but the source's convention."""
    return [
        slot.name
        for _, supplies in pairing.paired
        for slot, supply in supplies
        if slot.role and slot.role.kind in ("linear", "attention") and (source := offer.sources.get(supply.names[0]))
        if not source.role and source.ndim == 2 and source.shape[0] == source.shape[1] > 1
        if slot.name not in pairing.stated and supply.names[0] not in pairing.stated
    ]
