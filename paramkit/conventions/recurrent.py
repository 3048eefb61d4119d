"""Recurrent layers. The canonical leaves are torch's tensors cut by gate, such as `weight_ih_l0_reverse_f`."""

import re
from collections.abc import Callable, Iterator

from paramkit.values.role import Role

GATES = {"lstm": "ifgo", "gru": "rzn", "rnn": "h"}
MAX_LAYERS = 16  # in one stack

_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_LEAF = re.compile(r"((?:weight|bias)_[ih]h)(?:_l(\d+))?(.*)")

Cell = dict[str, Role]  # by stored leaf, with {} for the layer and direction in each canonical leaf


def _gates(kind: str, tensor: str, order: str = "canonical", gates: str = "") -> Role:
    return Role(kind, tuple([(f"{tensor}{{}}_{gate}",) for gate in gates or GATES[kind]]), order)


def _one_bias(kind: str, gates: str = "") -> Role:
    """The two biases as their sum. A GRU's reset gate scales the hidden bias of n, so that one stays apart."""
    terms = {gate: (f"bias_ih{{}}_{gate}", f"bias_hh{{}}_{gate}") for gate in gates or GATES[kind]}
    return Role(kind, tuple([both[:1] if gate == "n" else both for gate, both in terms.items()]))


def _fused(*names: str) -> Callable[[str], Cell]:
    return lambda kind: {name: _gates(kind, tensor) for name, tensor in zip(names, _TENSORS, strict=True)}


def _two_dense(kind: str) -> Cell:
    bias = _one_bias(kind)
    if kind == "gru":
        bias = bias._replace(parts=(*bias.parts[:2], ("bias_ih{}_n", "bias_hh{}_n")), zero=("bias_hh{}_n",))
    return {
        "dense_i.kernel": _gates(kind, "weight_ih", "transposed"),
        "dense_h.kernel": _gates(kind, "weight_hh", "transposed"),
        "dense_h.bias" if kind == "lstm" else "dense_i.bias": bias,
    }


def _dense_per_gate(kind: str, forget: str = "if") -> Cell:
    cell = {"hn.bias": _gates(kind, "bias_hh", gates="n")} if kind == "gru" else {}
    for gate in GATES[kind]:
        inputs, hidden = ("i", "h") if kind == "rnn" else (forget if gate == "f" else f"i{gate}", f"h{gate}")
        cell[f"{inputs}.kernel"] = _gates(kind, "weight_ih", "transposed", gate)
        cell[f"{hidden}.kernel"] = _gates(kind, "weight_hh", "transposed", gate)
        cell[f"{hidden if kind == 'lstm' else inputs}.bias"] = _one_bias(kind, gate)
    return cell


def _equinox(kind: str) -> Cell:
    cell = {name: _gates(kind, name) for name in _TENSORS[:2]} | {"bias": _one_bias(kind)}
    return cell | ({"bias_n": _gates(kind, "bias_hh", gates="n")} if kind == "gru" else {})


# A place has the name of a cell's `leaf` for each direction. With {k}, it holds a stack.
_FLAT = [["{leaf}_l{k}", "{leaf}_l{k}_reverse"]]
_IN_PADDLE = [
    [k + f"{cell}.{{leaf}}" for cell in cells] for k in ("{k}.", "") for cells in (["cell"], ["cell_fw", "cell_bw"])
]
_IN_GLUON = [
    ["_unfused.{k}.{leaf}"],
    ["_unfused.{k}.l_cell.{leaf}", "_unfused.{k}.r_cell.{leaf}"],
    ["l{k}_{leaf}", "r{k}_{leaf}"],
    ["l_cell.{leaf}", "r_cell.{leaf}"],
]
_IN_FLAX = [["cell.{leaf}"], ["forward_rnn.cell.{leaf}", "backward_rnn.cell.{leaf}"]]
_IN_NNX = _IN_FLAX + [["layers.{k}." + name for name in place] for place in _IN_FLAX]

_WAYS: dict[str, tuple[list[Callable[[str], Cell]], list[list[str]]]] = {
    "torch": ([_fused(*_TENSORS)], _FLAT),
    "mindspore": ([_fused(*_TENSORS)], _FLAT),
    "paddle": ([_fused(*_TENSORS)], _FLAT + _IN_PADDLE),
    "mxnet": ([_fused("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")], _IN_GLUON),
    "nnx": ([_two_dense, lambda kind: _dense_per_gate(kind, "if_")], _IN_NNX),
    "linen": ([_dense_per_gate], _IN_FLAX),
    "equinox": ([_equinox], []),
}


def forms(convention: str, kind: str) -> Iterator[dict[str, Role]]:
    """Each complete way of storing a cell or a layer, the usual ones first."""
    cells, places = _WAYS[convention]
    for make in cells:
        cell = make(kind)
        yield _placed(cell, "{leaf}", 0, "")
        for place in places:
            form: dict[str, Role] = {}
            for k in range(MAX_LAYERS if "{k}" in place[0] else 1):
                for name, direction in zip(place, ("", "_reverse"), strict=False):
                    form |= _placed(cell, name, k, f"_l{k}{direction}")
            yield form


def _placed(cell: Cell, template: str, k: int, suffix: str) -> dict[str, Role]:
    placed = {}
    for leaf, role in cell.items():
        name = template.format(leaf=leaf, k=k)
        parts = tuple([tuple([term.format(suffix) for term in terms]) for terms in role.parts])
        zero = tuple([term.format(suffix) for term in role.zero])
        placed[name] = Role(role.kind, parts, role.order, name.count(".") + 1, zero=zero)
    return placed


def synonyms(prefix: str, leaf: str) -> list[tuple[str, str]]:
    """Other names for a leaf: a cell is a layer of one, and a stack is a list of either."""
    if not (parsed := _LEAF.fullmatch(leaf)):
        return []
    tensor, k, rest = parsed[1], parsed[2] or "0", parsed[3]
    alone = [f"{tensor}_l0{rest}", tensor + rest]
    beside = [(prefix, name) for name in alone] if k == "0" else []
    return [*beside, in_stack(prefix, leaf), *[(f"{prefix}{k}.", name) for name in alone]]


def in_stack(prefix: str, leaf: str) -> tuple[str, str]:
    """The one name that a leaf and its synonyms share: that in a stack like torch's."""
    if not (parsed := _LEAF.fullmatch(leaf)) or parsed[2] not in (None, "0"):
        return prefix, leaf
    outer, dot, index = prefix[:-1].rpartition(".")
    prefix, index = (outer + dot, index) if index.isdecimal() else (prefix, "0")
    return prefix, f"{parsed[1]}_l{index}{parsed[3]}"
