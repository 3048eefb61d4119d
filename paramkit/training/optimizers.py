"""Building a framework's own optimiser so that it follows the attributes of a model."""

import math
from typing import Any

from paramkit.attrs import Attrs, ClipByGlobalNorm, ClipByNorm, DecoupledDecay, L1Decay, L2Decay
from paramkit.attrs.value import DECAY_MULTIPLIER
from paramkit.backends.training import Member, Recipe, Rule, Trains
from paramkit.errors import OptionError, ParamkitError, UnsupportedError
from paramkit.training.selection import Changes, Holder, bare_arrays, holders
from paramkit.trees.slot import ATTRS_EDITS
from paramkit.trees.walk import Walk
from paramkit.values.dtypes import Kind
from paramkit.values.names import dotted, listed, shown
from paramkit.values.numbers import real

_DECAY_FIELDS = {L1Decay: "l1", L2Decay: "l2", DecoupledDecay: "decoupled"}


def optimizer(model: Any, kind: Any, /, *, attrs: Changes | None = None, **options: Any) -> Any:
    """The framework's own optimiser `kind`, built with `options` for the trainable parameters of `model`.

    Each step clips, regularises, scales the rate and decays as the attributes say. In JAX the result is an optax
    transformation, and `attrs` gives attributes by pattern to the bare arrays of a pytree.
    """
    slots = Walk(model, anything=True).tensors
    backends = {slot.backend for slot in slots}
    backend = next(iter(backends), None)
    if len(backends) != 1 or not isinstance(backend, Trains):
        names = listed(sorted(each.name for each in backends)) or "none"
        raise UnsupportedError(f"expected the parameters of one framework that has optimisers, found those of {names}")
    found = holders(slots)
    watch = _Watch(found)
    # Only an immutable array is trained without being a parameter.
    found += bare_arrays([slot for slot in slots if slot.backend.is_replaced(slot.tensor, False)], attrs)
    members: list[Member] = []
    by_path: dict[str, Rule | None] = {dotted(slot.path): None for slot in slots}
    for holder in found:
        if rule := _rule_of(holder):
            members.append(Member(holder.slots[0].name, holder.slots[0].tensor, rule))
            by_path.update({dotted(slot.path): rule for slot in holder.slots})
    if not members:
        raise OptionError("no parameter is trainable; thaw some with pk.training.set_attrs")
    _check_pools(found)
    return backend.optimizer(Recipe(members, by_path, watch.check), kind, options)


def _rule_of(holder: Holder) -> Rule | None:
    """None for a parameter that is not trained."""
    if not holder.attrs.trainable or (kind := holder.kind()) < Kind.FLOAT:
        return None
    try:
        rule = _rule(holder.attrs)
        if kind is Kind.COMPLEX and (rule.bounds or rule.norm or rule.l1):
            raise UnsupportedError("clips and L1Decay are for real numbers, and it is complex; remove them")
    except ParamkitError as error:
        raise holder.slots[0].about(error) from None
    return rule


def _rule(attrs: Attrs) -> Rule:
    clip, decay = attrs.clip, attrs.regularizer
    fields: dict[str, Any] = {"scale": float(attrs.lr_scale), "own_clip": clip is None}
    if decay:
        fields |= {"own_decay": 0.0, _DECAY_FIELDS[type(decay)]: float(decay.coeff)}
    else:
        fields["own_decay"] = float(real(attrs.extra.get(DECAY_MULTIPLIER, 1), f"extra[{DECAY_MULTIPLIER!r}]", 0))
    if isinstance(clip, ClipByNorm | ClipByGlobalNorm):
        if clip.clip_norm < math.inf:
            fields |= {"norm": float(clip.clip_norm), "pool": getattr(clip, "group_name", None)}
    elif clip and (clip.min, clip.max) != (-math.inf, math.inf):
        fields["bounds"] = float(clip.min), float(clip.max)
    return Rule(**fields)


def _check_pools(found: list[Holder]) -> None:
    firsts: dict[str, tuple[str, float]] = {}
    for (slot, *_), attrs in found:
        if attrs.trainable and isinstance(clip := attrs.clip, ClipByGlobalNorm):
            first, limit = firsts.setdefault(clip.group_name, (slot.name, clip.clip_norm))
            if limit != clip.clip_norm:
                raise OptionError(
                    f"the group {clip.group_name!r} has clip_norm {limit} at {shown(first)} and {clip.clip_norm} at "
                    f"{shown(slot.name)}; give them one norm, or two group names"
                )


class _Watch:
    """Notices attributes that change after an optimiser has taken its rules from them."""

    def __init__(self, found: list[Holder]) -> None:
        self._found, self._edits = list(found), ATTRS_EDITS.count

    def check(self, thorough: bool = False) -> None:
        if self._edits == ATTRS_EDITS.count and not thorough:
            return
        stale = [
            slots[0].name
            for slots, before in self._found
            if (now := slots[0].attrs() or before) != before
            and _rule_of(Holder(slots, now)) != _rule_of(Holder(slots, before))
        ]
        if stale:
            raise OptionError(
                f"the attributes of {listed(stale)} changed after the optimiser was built; "
                "build it again with pk.training.optimizer"
            )
        self._edits = ATTRS_EDITS.count
