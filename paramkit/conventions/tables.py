"""The conventions: for each kind of layer, the role of each stored leaf."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from paramkit.errors import OptionError
from paramkit.values.role import BOOKKEEPING, Role

Spellings: TypeAlias = Mapping[str, Role]  # stored leaf -> role; the first leaf of a role is the one written

NORMS = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm")
CANONICAL = "torch"


class Convention(NamedTuple):
    layers: Mapping[str, Spellings]
    inputs_first: bool  # whether its matrices are (in, out)
    bookkeeping: re.Pattern[str] | None = None  # finds such entries where a file records no roles
    containers: re.Pattern[str] | None = None  # finds name segments that other frameworks do not have


def _weighted(kind: str, *weights: str, order: str = "canonical") -> dict[str, Role]:
    return dict.fromkeys(weights, Role(kind, (("weight",),), order)) | {"bias": Role(kind, (("bias",),))}


def _norms(**spellings: str) -> dict[str, Spellings]:
    """Each keyword is a canonical leaf, with the stored leaves that mean it."""
    spellings["weight"] += " gamma"
    spellings["bias"] += " beta"
    return {
        kind: {
            stored: Role(kind, ((leaf,),))
            for leaf, stored_leaves in spellings.items()
            for stored in stored_leaves.split()
        }
        | {"num_batches_tracked": BOOKKEEPING}
        for kind in NORMS
    }


def _torch_like(embedding: str = "weight", prelu: str = "weight", linear: str = "canonical") -> dict[str, Spellings]:
    return {
        "linear": _weighted("linear", "weight", order=linear),
        "conv": _weighted("conv", "weight"),
        "conv_transpose": _weighted("conv_transpose", "weight"),
        "embedding": dict.fromkeys((embedding, "weight"), Role("embedding", (("weight",),))),
        "prelu": dict.fromkeys((prelu, "weight"), Role("prelu", (("weight",),))),
    }


_TORCH_NORMS = _norms(weight="weight", bias="bias", running_mean="running_mean", running_var="running_var")
_FLAX: dict[str, Spellings] = {
    "linear": _weighted("linear", "kernel", order="transposed"),
    "conv": _weighted("conv", "kernel", order="kernel_first"),
    "conv_transpose": _weighted("conv_transpose", "kernel", order="mirrored_kernel_first"),
    "embedding": {"embedding": Role("embedding", (("weight",),))},
    "prelu": {"negative_slope": Role("prelu", (("weight",),), "scalar")},
    **_norms(weight="scale", bias="bias", running_mean="mean", running_var="var"),
}
_COUNTER = re.compile(r"(^|\.)num_batches_tracked$")
_SEQUENTIAL = re.compile(r"(?<![^.])(layers\.)+(?=\d+\.)")

CONVENTIONS = {
    "torch": Convention(_torch_like() | _TORCH_NORMS, False, _COUNTER),
    "nnx": Convention(_FLAX, True, re.compile(r"(^|\.)rngs\.([^.]+\.)?(key|count)$"), _SEQUENTIAL),
    "linen": Convention(_FLAX, True),
    "equinox": Convention(_torch_like() | _TORCH_NORMS, False, None, _SEQUENTIAL),
    "mindspore": Convention(
        # mindspore.mint.nn keeps torch's names.
        _torch_like(embedding="embedding_table", prelu="w")
        | _norms(
            weight="gamma weight",
            bias="beta bias",
            running_mean="moving_mean running_mean",
            running_var="moving_variance running_var",
        ),
        False,
        _COUNTER,
    ),
    "paddle": Convention(
        _torch_like(prelu="_weight", linear="transposed")
        | _norms(weight="weight scale", bias="bias", running_mean="_mean", running_var="_variance"),
        True,
    ),
    "mxnet": Convention(
        _torch_like(prelu="alpha")
        | _norms(
            weight="gamma",
            bias="beta",
            running_mean="running_mean moving_mean",
            running_var="running_var moving_var",
        ),
        False,
    ),
}


def check_convention(name: str | None) -> None:
    if name is not None and name not in CONVENTIONS:
        raise OptionError(f"unknown convention {name!r}; use one of {', '.join(CONVENTIONS)}")


def spellings(convention: str, kind: str) -> Spellings:
    return CONVENTIONS[convention].layers.get(kind, {})


@cache
def holders(convention: str, kind: str, leaf: str) -> tuple[tuple[str, Role], ...]:
    """The stored leaves that may hold a canonical leaf, with their roles."""
    return tuple((stored, role) for stored, role in spellings(convention, kind).items() if leaf in leaves_of(role))


def leaves_of(role: Role) -> list[str]:
    return [leaf for part in role.parts for leaf in part]
