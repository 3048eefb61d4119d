"""Regularisers and clips. Each is checked when it is made, whether by a caller or from JSON."""

import math
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import asdict, astuple, force_setattr

from paramkit.errors import OptionError, UnsupportedError
from paramkit.values.numbers import real

Limit: TypeAlias = Any  # an int or a float once made; JSON has no infinity, and spells it as text
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}


class _Rule(msgspec.Struct, frozen=True, gc=False, tag=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class _Decay(_Rule, frozen=True):
    coeff: int | float

    def __post_init__(self) -> None:
        force_setattr(self, "coeff", real(self.coeff, "coeff", 0))


class L1Decay(_Decay, frozen=True):
    """Adds `coeff * sign(w)` to the gradient."""


class L2Decay(_Decay, frozen=True):
    """Adds `coeff * w` to the gradient."""


class DecoupledDecay(_Decay, frozen=True):
    """Shrinks the weight by `rate * coeff * w` apart from the gradient, as AdamW does."""


class _Interval(_Rule, frozen=True):
    max: Limit
    min: Limit = None

    def __post_init__(self) -> None:
        high = _limit(self.max, "max", 0 if self.min is None else -math.inf)
        low = -high if self.min is None else _limit(self.min, "min", -math.inf)
        if low > high or low == math.inf or high == -math.inf:
            raise OptionError(f"no finite value lies between min {low} and max {high}; max comes first")
        force_setattr(self, "max", high)
        force_setattr(self, "min", low)


class ClipByValue(_Interval, frozen=True):
    """Clamps each element of the gradient to [min, max]. Without `min`, it is `-max`."""


class ErrorClipByValue(_Interval, frozen=True):
    """Clamps the error that reaches a tensor. For a parameter that is its gradient, so it acts as ClipByValue."""


class _Norm(_Rule, frozen=True):
    clip_norm: Limit

    def __post_init__(self) -> None:
        norm = _limit(self.clip_norm, "clip_norm", 0)
        if not norm:
            raise OptionError("clip_norm must be above 0; trainable=False is the way to stop updates")
        force_setattr(self, "clip_norm", norm)


class ClipByNorm(_Norm, frozen=True):
    """Scales the gradient down until its L2 norm is at most `clip_norm`."""


class ClipByGlobalNorm(_Norm, frozen=True):
    """Scales all the gradients of a group down until their joint L2 norm is at most `clip_norm`."""

    group_name: str = "default_group"

    def __post_init__(self) -> None:
        _Norm.__post_init__(self)
        if type(self.group_name) is not str:
            raise UnsupportedError(f"group_name must be a str, not {type(self.group_name).__name__}")
        if not self.group_name.isprintable():
            raise OptionError(f"group_name must be printable text, not {self.group_name!r}")


Regularizer: TypeAlias = L1Decay | L2Decay | DecoupledDecay
Clip: TypeAlias = ClipByValue | ClipByNorm | ClipByGlobalNorm | ErrorClipByValue


def _limit(value: Any, field: str, lowest: float) -> float:
    return real(_INFINITIES.get(value, value) if type(value) is str else value, field, lowest, finite=False)


def spelt_out(clip: Clip) -> Any:
    """`clip` in a form that msgspec writes exactly: it would write an infinity as null."""
    fields = astuple(clip)
    if math.inf not in fields and -math.inf not in fields:
        return clip
    texts = {name: repr(value) for name, value in asdict(clip).items() if value in (math.inf, -math.inf)}
    return {"kind": type(clip).__name__, **asdict(clip), **texts}
