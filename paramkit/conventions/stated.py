"""Roles as a caller states them in `roles=`: a kind of layer, a kind and a leaf, or "as_is"."""

from paramkit.conventions.tables import CANONICAL, COMPOSITES, CONVOLUTIONS, KINDS, holders, spellings, spelt_role
from paramkit.errors import OptionError
from paramkit.values.role import Role

AS_IS = "as_is"
# A linear weight that the source stores this way round, whatever its convention says.
ORIENTED = {"linear_in_out": "transposed", "linear_out_in": "canonical"}


def check_stated(stated: str) -> None:
    kind, _, leaf = str(stated).partition(".")
    if stated == AS_IS or stated in ORIENTED or (kind in KINDS and (not leaf or leaf_role(CANONICAL, kind, leaf))):
        return
    raise OptionError(
        f"unknown role {stated!r}; use {', '.join([AS_IS, *KINDS, *ORIENTED])}, "
        "or a kind and a leaf as in 'linear.bias'"
    )


def stated_role(stated: str, name: str, ndim: int, convention: str, *, is_source: bool) -> Role:
    """What `stated` means for the entry `name` in `convention`."""
    kind, _, leaf = ("linear" if stated in ORIENTED else stated).partition(".")
    role = None if leaf else spelt_role(convention, kind, name)
    if not role or not role.parts:
        leaf = leaf or ("bias" if kind in ("linear", *CONVOLUTIONS) and ndim == 1 else "weight")
        if not (role := leaf_role(convention, kind, leaf)):
            raise OptionError(f"a {kind} has no {leaf} in the {convention} convention; state the leaf for {name!r}")
        role = role._replace(depth=1, spelling=name.rpartition(".")[2])
    is_oriented = is_source and stated in ORIENTED and role.parts == (("weight",),)
    return role._replace(order=ORIENTED[stated]) if is_oriented else role


def restated(stated: str, name: str, ndim: int, convention: str, known: Role | None) -> Role:
    """The role of a source's entry once `stated` is applied to what is `known` of it."""
    if known and known.kind == stated:
        return known
    if known and known.parts and stated in ORIENTED and known.kind in ("linear", *COMPOSITES):
        return known._replace(order=ORIENTED[stated]) if "weight" in known.parts[0][0] else known
    return stated_role(stated, name, ndim, convention, is_source=True)._replace(stacked=known.stacked if known else 0)


def leaf_role(convention: str, kind: str, leaf: str) -> Role | None:
    """`leaf` is a canonical one, or one of torch's tensors that joins several, such as "in_proj_weight"."""
    alone = (role for _, role in holders(convention, kind, leaf) if role.parts == ((leaf,),))
    joined = spellings(CANONICAL, kind).get(leaf)
    return next(alone, None) or (joined if joined and len(joined.parts) > 1 else None)
