"""Multi-head attention. Its canonical leaves are those of four linear layers, with each head's rows together."""

from collections.abc import Mapping

from paramkit.values.role import Role

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
_INPUTS = PROJECTIONS[:3]


def _role(projections: tuple[str, ...], leaf: str, order: str = "canonical", depth: int = 1) -> Role:
    return Role("attention", tuple([(f"{name}.{leaf}",) for name in projections]), order, depth)


def _linears(
    names: Mapping[str, str], weight: str = "weight", order: str = "canonical", bias_order: str = "canonical"
) -> dict[str, Role]:
    """`names` gives the sub-module of each projection."""
    weights = {f"{own}.{weight}": _role((name,), "weight", order, 2) for name, own in names.items()}
    return weights | {f"{own}.bias": _role((name,), "bias", bias_order, 2) for name, own in names.items()}


def _named(*names: str) -> dict[str, str]:
    return dict(zip(PROJECTIONS, names, strict=True))


_REST = {"in_proj_bias": _role(_INPUTS, "bias")} | _linears({"out_proj": "out_proj"})
_FUSED = [
    {"in_proj_weight": _role(_INPUTS, "weight")} | _REST,
    {f"{name}_weight": _role((name,), "weight") for name in _INPUTS} | _REST,  # keys or values of another width
]
_FLAX = _linears(
    {"q_proj": "query", "k_proj": "key", "v_proj": "value"}, "kernel", "spread_inputs_first:1", "spread"
) | _linears({"out_proj": "out"}, "kernel", "spread_inputs_first:2")

# Each convention's complete ways of storing the layer, the usual one first.
FORMS = {
    "torch": _FUSED,
    "mindspore": _FUSED,
    "paddle": [_linears(_named(*PROJECTIONS), order="transposed")],
    "mxnet": [_linears(_named(*PROJECTIONS))],  # Gluon has no such layer, so it is made of four Dense ones
    "nnx": [_FLAX],
    "linen": [_FLAX],
    "equinox": [_linears(_named("query_proj", "key_proj", "value_proj", "output_proj"))],
}


def synonym(prefix: str, kind: str, leaf: str) -> tuple[str, str, str] | None:
    """The projections of an attention layer may be plain linear layers on the other side, and the reverse."""
    if kind == "attention":
        projection, _, inner = leaf.partition(".")
        return f"{prefix}{projection}.", "linear", inner
    outer, dot, name = prefix[:-1].rpartition(".")
    return (outer + dot, "attention", f"{name}.{leaf}") if kind == "linear" and name in PROJECTIONS else None
