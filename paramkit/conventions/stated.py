"""Roles as a caller states them in `roles=`: a kind of layer, a kind and a leaf, or "as_is"."""

from paramkit.conventions.tables import CANONICAL, CONVENTIONS, holders, leaves_of, spellings
from paramkit.errors import OptionError
from paramkit.values.role import Role

AS_IS = "as_is"
# A linear weight that the source stores this way round, whatever its convention says.
_ORIENTED = {"linear_in_out": "transposed", "linear_out_in": "canonical"}


def check_stated(stated: str) -> None:
    kind, _, leaf = str(stated).partition(".")
    kinds = CONVENTIONS[CANONICAL].layers
    if stated == AS_IS or stated in _ORIENTED or (kind in kinds and (not leaf or holders(CANONICAL, kind, leaf))):
        return
    raise OptionError(
        f"unknown role {stated!r}; use {', '.join([AS_IS, *kinds, *_ORIENTED])}, "
        "or a kind and a leaf as in 'linear.bias'"
    )


def stated_role(stated: str, name: str, ndim: int, convention: str, *, is_source: bool) -> Role:
    """What `stated` means for the entry `name` in `convention`."""
    kind, _, leaf = ("linear" if stated in _ORIENTED else stated).partition(".")
    if not leaf:
        spelt = spellings(convention, kind).get(name.rpartition(".")[2])
        has_matrix = kind in ("linear", "conv", "conv_transpose")
        leaf = leaves_of(spelt)[0] if spelt and spelt.parts else "bias" if has_matrix and ndim == 1 else "weight"
    found = holders(convention, kind, leaf)
    if not found:
        raise OptionError(f"a {kind} has no {leaf} in the {convention} convention; state the leaf for {name!r}")
    role = found[0][1]
    return role._replace(order=_ORIENTED[stated]) if is_source and stated in _ORIENTED and leaf == "weight" else role
