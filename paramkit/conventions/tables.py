"""The conventions: for each kind of layer, the role of each stored leaf."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from paramkit.conventions import attention, recurrent
from paramkit.errors import OptionError
from paramkit.values.role import BOOKKEEPING, Role

Spellings: TypeAlias = Mapping[str, Role]  # stored leaf -> role; the first leaf of a role is the one written

NORMS = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm")
CONVOLUTIONS = ("conv", "conv_transpose")
COMPOSITES = (*recurrent.GATES, "attention")  # made of linear layers
KINDS = ("linear", *CONVOLUTIONS, "embedding", "prelu", *NORMS, *COMPOSITES)
CANONICAL = "torch"
_DEEPEST = 6  # segments in a stored leaf


class Convention(NamedTuple):
    name: str
    simple: Mapping[str, Spellings]  # the kinds that are no composites
    inputs_first: bool  # whether its matrices are (in, out)
    bookkeeping: re.Pattern[str] | None = None  # finds such entries where a file records no roles
    containers: re.Pattern[str] | None = None  # finds name segments that other frameworks do not have
    line_order: str = "canonical"  # of a 1-D convolution's kernel, where it is stored as a 2-D one
    state_first: bool = False  # whether its recurrent layers return ((c, h), output), the reverse of the others
    sequential_has_layers: bool = False  # whether a Sequential's children are `layers.0`, not `0`
    has_collections: bool = False  # whether names start with `params` or `batch_stats`
    names_recurrent_twice: bool = False  # as torch does, and again inside each cell
    flattened: tuple[str, ...] = ()  # the kinds that are stored as vectors, however many axes the layer spans
    respelt: Mapping[tuple[str, str], str] = {}  # (kind, leaf) -> the leaf to write, where it is not the first
    joined_weight: str | None = None  # ends a weight's name in files that join it to its layer's, as in dense0_weight

    @property
    def layers(self) -> Mapping[str, Spellings]:
        """Every kind. The large tables of recurrent layers are built when they are first needed."""
        return {kind: spellings(self.name, kind) for kind in KINDS}


def _weighted(kind: str, *weights: str, order: str = "canonical") -> dict[str, Role]:
    return dict.fromkeys(weights, Role(kind, (("weight",),), order)) | {"bias": Role(kind, (("bias",),))}


def _norms(**spellings: str) -> dict[str, Spellings]:
    """Each keyword is a canonical leaf, with the stored leaves that mean it."""
    spellings["weight"] += " gamma"
    spellings["bias"] += " beta"
    return {
        kind: {
            stored: Role(kind, ((leaf,),), depth=stored.count(".") + 1)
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
_EQUINOX: dict[str, Spellings] = {
    **_torch_like(),
    **{
        kind: {"weight": Role(kind, (("weight",),), order), "bias": Role(kind, (("bias",),), "spread")}
        for kind, order in zip(CONVOLUTIONS, ("canonical", "mirrored_outputs_first:1"), strict=True)
    },
    "prelu": _FLAX["prelu"],
    **_norms(weight="weight", bias="bias", running_mean="ema_state_index.init.0", running_var="ema_state_index.init.1"),
}
_COUNTER = re.compile(r"(^|\.)num_batches_tracked$")
COLLECTION = re.compile(r"^(params|batch_stats)\.")
_SEQUENTIAL = re.compile(r"(?<![^.])(layers\.)+(?=\d+\.)")

_CONVENTIONS = [
    Convention("torch", _torch_like() | _TORCH_NORMS, inputs_first=False, bookkeeping=_COUNTER),
    Convention(
        "nnx",
        _FLAX,
        inputs_first=True,
        bookkeeping=re.compile(r"(^|\.)rngs\.([^.]+\.)?(key|count)$"),
        containers=_SEQUENTIAL,
        state_first=True,
        sequential_has_layers=True,
    ),
    Convention(
        "linen",
        _FLAX,
        inputs_first=True,
        containers=re.compile(f"{COLLECTION.pattern}|{_SEQUENTIAL.pattern}"),
        state_first=True,
        has_collections=True,
    ),
    Convention(
        "equinox",
        _EQUINOX,
        inputs_first=False,
        bookkeeping=re.compile(r"(^|\.)ema_first_time_index\.init$"),
        containers=_SEQUENTIAL,
        sequential_has_layers=True,
    ),
    Convention(
        "mindspore",
        # mindspore.mint.nn keeps torch's names, and BatchNorm3d wraps a BatchNorm2d.
        _torch_like(embedding="embedding_table", prelu="w")
        | _norms(
            weight="gamma weight bn2d.gamma",
            bias="beta bias bn2d.beta",
            running_mean="moving_mean running_mean bn2d.moving_mean",
            running_var="moving_variance running_var bn2d.moving_variance",
        ),
        inputs_first=False,
        bookkeeping=_COUNTER,
        line_order="unit_height",
    ),
    Convention(
        "paddle",
        _torch_like(prelu="_weight", linear="transposed")
        | _norms(weight="weight scale", bias="bias", running_mean="_mean", running_var="_variance"),
        inputs_first=True,
        names_recurrent_twice=True,
        flattened=("layer_norm",),
        respelt={("instance_norm", "weight"): "scale"},
    ),
    Convention(
        "mxnet",
        _torch_like(prelu="alpha")
        | _norms(
            weight="gamma",
            bias="beta",
            running_mean="running_mean moving_mean",
            running_var="running_var moving_var",
        ),
        inputs_first=False,
        joined_weight="_weight",  # as Gluon's export() writes
    ),
]
CONVENTIONS = {convention.name: convention for convention in _CONVENTIONS}


def check_convention(name: str | None) -> None:
    if name is not None and name not in CONVENTIONS:
        raise OptionError(f"unknown convention {name!r}; use one of {', '.join(CONVENTIONS)}")


@lru_cache(maxsize=256)
def forms(convention: str, kind: str) -> tuple[Spellings, ...]:
    """The complete ways in which a convention stores a kind of layer, the usual ones first."""
    if kind in recurrent.GATES:
        return tuple(recurrent.forms(convention, kind))
    if kind == "attention":
        return tuple(attention.FORMS[convention])
    return (CONVENTIONS[convention].simple.get(kind, {}),)


@lru_cache(maxsize=256)
def spellings(convention: str, kind: str) -> Spellings:
    """Every stored leaf of every form. A leaf inside a sub-module has a dotted name."""
    return {stored: role for form in forms(convention, kind) for stored, role in form.items()}


def holders(convention: str, kind: str, leaf: str) -> tuple[tuple[str, Role], ...]:
    """The stored leaves that may hold a canonical leaf, with their roles."""
    return _holders(convention, kind).get(leaf, ())


@lru_cache(maxsize=256)
def _holders(convention: str, kind: str) -> dict[str, tuple[tuple[str, Role], ...]]:
    found: dict[str, tuple[tuple[str, Role], ...]] = {}
    for stored, role in spellings(convention, kind).items():
        for leaf in leaves_of(role):
            found[leaf] = (*found.get(leaf, ()), (stored, role))
    return found


def spelt_role(convention: str, kind: str, name: str) -> Role | None:
    """The role that the longest known ending of `name` has in a layer of this kind."""
    table, segments = spellings(convention, kind), name.rsplit(".", _DEEPEST)
    return next((role for cut in range(len(segments)) if (role := table.get(".".join(segments[cut:])))), None)


def leaves_of(role: Role) -> list[str]:
    return [leaf for part in role.parts for leaf in part]
