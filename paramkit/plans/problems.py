"""Putting what is wrong with a pairing into words, each with the option that would mend it."""

from collections import Counter
from collections.abc import Collection

from paramkit.plans.offer import Offer
from paramkit.plans.pairing import Pairing
from paramkit.plans.supply import Supply
from paramkit.trees.slot import Slot
from paramkit.values.names import listed, printable, shown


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
    if missing and extra and (rename := _prefix_rename(missing, extra)):
        problems.append(f"the names differ by a prefix; try rename={rename}")
    elif missing and extra and pairing.assumed:
        problems.append(
            f"the source names no convention and was read as {pairing.assumed}; if it has another, pass convention="
        )
    problems += [_misshapen(slot, supply, offer) for slot, supply in pairing.misshapen]
    problems += pairing.faults
    problems += [
        f"{shown(slot.name)}: a square matrix of no known role, from a convention that orients matrices the other "
        f'way; pass roles={{{slot.name!r}: "linear"}} to transpose it, or "as_is" to keep it'
        for _, supplies in pairing.paired
        for slot, supply in supplies
        if supply.doubtful
    ]
    return problems


def _misshapen(slot: Slot, supply: Supply, offer: Offer) -> str:
    expected, found = slot.describe()[0], supply.source.shape
    stored = offer.sources[supply.names[0]]
    origin = listed([offer.original(name) for name in supply.names])
    text = f"{shown(slot.name)}: expected shape {expected}, found {found}"
    if supply.names != (slot.name,) or stored.shape != found:
        text += f" from {origin}, stored as {stored.shape}"
    if len(found) != 2 or found[::-1] != expected:
        return f"{text}; skip_mismatched= leaves it as it is"
    if slot.convention is None:
        return f"{text}; it looks transposed, and bare arrays take values as stored: pass the entry's .T from pk.open"
    role = "as_is" if stored.shape != found else "linear_in_out" if slot.role else "linear"
    if slot.role and slot.role.order == "transposed" and stored.shape == found:
        role = "linear_out_in"
    return f"{text}; it looks transposed: check convention=, or pass roles={{{slot.name!r}: {role!r}}}"


def _prefix_rename(missing: Collection[str], extra: Collection[str]) -> str | None:
    """A change of prefix that gives most missing layers a counterpart. Leaves may be spelt differently."""
    layers, others = ({tuple(name.split(".")[:-1]) for name in names} for names in (missing, extra))
    votes: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()
    depth = range(4)
    endings: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for layer in layers:
        for cut in depth:
            if layer[cut:] or (cut == len(layer) and len(layers) == 1 == len(others)):
                endings.setdefault(layer[cut:], set()).add(layer[:cut])
    for other in others:
        for cut in depth[: len(other) + 1]:
            if len(prefixes := endings.get(other[cut:], set())) <= len(depth):
                votes.update((other[:cut], prefix) for prefix in prefixes if prefix != other[:cut])
    if not votes:
        return None
    (old, new), count = max(votes.items(), key=lambda vote: (vote[1], -len(vote[0][0] + vote[0][1]), vote[0]))
    if 2 * count < min(len(layers), len(others)):
        return None
    return printable(repr({".".join((*old, "**")): ".".join((*new, "**"))}).replace("'", '"'))
