"""A plan as text."""

from paramkit.plans.transfer import Transfer
from paramkit.values.names import listed, printable


def render(transfer: Transfer) -> str:
    offer, pairing = transfer.offer, transfer.pairing
    convention = transfer.options.convention or offer.checkpoint.convention
    reading = f"assumed {pairing.assumed}" if pairing.assumed else convention or "as stored"
    nbytes = sum(write.source.nbytes for write in transfer.writes)
    lines = [f"{printable(offer.checkpoint.label)} ({reading}): {len(pairing.paired)} tensors, {nbytes / 1e6:,.1f} MB"]
    for (_, _, (_, dtype, _)), supplies in pairing.paired:
        for slot, supply in supplies:
            stored, source = offer.sources.get(supply.names[0], supply.source), supply.source
            changes = [f"from {stored.shape}"] * (stored is not source) + [f"{source.dtype} to {dtype}"] * (
                source.dtype != dtype
            )
            origin = listed([offer.original(name) for name in supply.names])
            lines.append(f"  {printable(slot.name)} {source.shape} <- {origin} {', '.join(changes)}".rstrip())
    notes = {
        "ignored": offer.ignored,
        "bookkeeping, dropped": pairing.dropped_bookkeeping,
        "bookkeeping, kept": [ties[0].name for _, ties, _ in pairing.own_bookkeeping],
        "tied to a loaded entry, dropped": pairing.dropped_ties,
        "missing, allowed": [slot.name for slot in pairing.allowed] + transfer.kept_constants,
        "other shape, skipped": [
            f"{slot.name} {slot.describe()[0]} against {supply.source.shape}" for slot, supply in pairing.skipped
        ],
        f"attributes differ, {'restored' if transfer.options.attrs else 'kept'}": [
            slot.name for slot, _, _ in transfer.differing_attrs()
        ],
    }
    lines += [f"{title}: {listed(names, len(names))}" for title, names in notes.items() if names]
    lines += [f"problem: {problem}" for problem in transfer.problems]
    return "\n".join(lines)
