"""A plan as text or as HTML, with one row for all the repeats of a layer."""

from collections.abc import Iterator
from typing import NamedTuple

from paramkit.plans.cautions import cautions
from paramkit.plans.supply import Supply
from paramkit.plans.transfer import Transfer
from paramkit.values.names import printable
from paramkit.values.patterns import compact, generalised


class _Row(NamedTuple):
    target: str
    shape: str
    source: str
    transform: str
    cast: str


def render(transfer: Transfer) -> str:
    rows = list(_rows(transfer))
    lines = [_title(transfer)]
    if rows:
        table = [_Row._fields, *rows]
        # One very long name should not push every other row out of sight.
        widths = [min(max(map(len, column)), 60) for column in zip(*table, strict=True)]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(lines + [f"{title}: {text}" for title, text in _notes(transfer)])


def render_html(transfer: Transfer) -> str:
    from html import escape

    def row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in _rows(transfer))
    notes = "".join(f"<li><b>{escape(title)}:</b> {escape(text)}</li>" for title, text in _notes(transfer))
    table = f"<table><thead>{row('th', _Row._fields)}</thead><tbody>{body}</tbody></table>"
    return f"<div><p>{escape(_title(transfer))}</p>{table}<ul>{notes}</ul></div>"


def _title(transfer: Transfer) -> str:
    checkpoint, pairing = transfer.offer.checkpoint, transfer.pairing
    convention = transfer.options.convention or checkpoint.convention
    reading = f"assumed {pairing.assumed}" if pairing.assumed else convention or "as stored"
    nbytes = sum(write.source.nbytes for write in transfer.writes)
    return f"{printable(checkpoint.label)} ({reading}): {len(pairing.paired)} tensors, {nbytes / 1e6:,.1f} MB"


def _rows(transfer: Transfer) -> Iterator[_Row]:
    groups: dict[tuple[object, ...], tuple[list[str], list[str], _Row]] = {}
    for (_, _, (_, dtype, _)), supplies in transfer.pairing.paired:
        for slot, supply in supplies:
            origins = [transfer.offer.original(name) for name in supply.names]
            stored = transfer.offer.sources.get(supply.names[0], supply.source)
            transform = _transform(supply, stored.shape) if supply.source is not stored else ""
            row = _Row(
                "", str(supply.source.shape), "", transform, f"{stored.dtype} to {dtype}" * (stored.dtype != dtype)
            )
            key = generalised(slot.name), *map(generalised, origins), row
            targets, sources, _ = groups.setdefault(key, ([], [], row))
            targets.append(slot.name)
            sources += origins
    for targets, sources, row in groups.values():
        yield row._replace(target=_joined(targets), source=_joined(sources))


def _transform(supply: Supply, stored_shape: tuple[int, ...]) -> str:
    *held, role = supply.roles
    orders = {held[0].order, role.order}
    steps = {
        "split": bool(supply.taken) and len(held[0].parts) > len(role.parts),
        "summed": bool(supply.taken) and any(len(terms) > 1 for terms in role.parts),
        "joined": len(role.parts) > 1 and any(len(theirs.parts) < len(role.parts) for theirs in held),
        "transposed": orders == {"canonical", "transposed"},
        "axes rearranged": len(orders) > 1 and orders != {"canonical", "transposed"},
        "kernel mirrored": sum(order.startswith("mirrored") for order in (held[0].order, role.order)) == 1,
    }
    if supply.taken and not any(leaf == terms[0] for _, r, leaf, _ in supply.taken for terms in r.parts):
        return "zeros: the source holds the sum in another term"
    return f"{', '.join(step for step, applies in steps.items() if applies) or 'taken'} from {stored_shape}"


def _joined(names: list[str]) -> str:
    return printable(", ".join(compact(names)))


def _notes(transfer: Transfer) -> list[tuple[str, str]]:
    offer, pairing = transfer.offer, transfer.pairing
    names = {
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
    return [
        *[(title, _joined(listing)) for title, listing in names.items() if listing],
        *[("caution", text) for text in cautions(pairing, offer)],
        *[("problem", text) for text in transfer.problems],
    ]
