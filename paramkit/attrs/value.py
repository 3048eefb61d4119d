"""The attributes of one parameter, as an immutable value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from paramkit.attrs.rules import Clip, Regularizer, spelt_out
from paramkit.errors import FormatError, UnsupportedError
from paramkit.values import plain
from paramkit.values.names import printable
from paramkit.values.numbers import real


class _Record(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """The JSON form."""

    trainable: bool = True
    lr_scale: int | float = 1.0
    regularizer: Regularizer | None = None
    clip: Clip | None = None
    model_average: bool | None = None
    extra: Any = None  # as `plain` encodes it, so that no caller holds a part of it; None when empty


_FIELDS = _Record.__struct_fields__
_REGULARIZERS = (*get_args(Regularizer), type(None))
_CLIPS = (*get_args(Clip), type(None))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Record).decode


class Attrs:
    """How a parameter is trained.

    Two are equal when their JSON is, so 5 differs from 5.0, NaN equals NaN, and the order of `extra` counts.
    """

    __slots__ = ("_record", "_json")

    def __init__(
        self,
        trainable: bool = True,
        lr_scale: float = 1.0,
        regularizer: Regularizer | None = None,
        clip: Clip | None = None,
        model_average: bool | None = None,
        extra: Mapping[Any, Any] | None = None,
    ) -> None:
        if type(trainable) is not bool:
            raise _wrong_type("trainable", "True or False", trainable)
        if type(regularizer) not in _REGULARIZERS:
            raise _wrong_type("regularizer", _one_of(Regularizer), regularizer)
        if type(clip) not in _CLIPS:
            raise _wrong_type("clip", _one_of(Clip), clip)
        if model_average is not None and type(model_average) is not bool:
            raise _wrong_type("model_average", "None, True or False", model_average)
        if extra is not None and type(extra) is not dict:
            if not isinstance(extra, Mapping):
                raise _wrong_type("extra", "a dict", extra)
            extra = dict(extra)
        encoded = plain.encode(extra, "extra") if extra else None
        lr_scale = real(lr_scale, "lr_scale", 0)
        self._record = _Record(trainable, lr_scale, regularizer, clip, model_average, encoded)
        self._json = ""

    @property
    def trainable(self) -> bool:
        return self._record.trainable

    @property
    def lr_scale(self) -> float:
        """Multiplies the optimiser's learning rate."""
        return self._record.lr_scale

    @property
    def regularizer(self) -> Regularizer | None:
        return self._record.regularizer

    @property
    def clip(self) -> Clip | None:
        return self._record.clip

    @property
    def model_average(self) -> bool | None:
        """Whether a weight average covers the parameter. None leaves that to the average."""
        return self._record.model_average

    @property
    def extra(self) -> dict[Any, Any]:
        """A new copy of the caller's own data. To change it, use `replace(extra=...)`."""
        encoded = self._record.extra
        return {} if encoded is None else plain.decode(encoded)

    def replace(self, **changes: Any) -> Attrs:
        """A copy with some fields changed."""
        if unknown := [name for name in changes if name not in _FIELDS]:
            raise UnsupportedError(
                f"there is no attribute {unknown[0]!r}; use one of {', '.join(_FIELDS)}, or put it in extra"
            )
        return Attrs(*[changes[name] if name in changes else getattr(self, name) for name in _FIELDS])

    def to_json(self) -> str:
        if not self._json:
            record = self._record
            if record.clip is not None and (clip := spelt_out(record.clip)) is not record.clip:
                record = msgspec.structs.replace(record, clip=clip)
            self._json = _encode(record).decode()
        return self._json

    @staticmethod
    def from_json(text: str | bytes) -> Attrs:
        """The inverse of `to_json`. Absent fields take their defaults."""
        try:
            record = _decode(text)
            real(record.lr_scale, "lr_scale", 0)
            if record.extra is not None and type(plain.decode(record.extra, "extra")) is not dict:
                raise ValueError("extra must be a dict")
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise FormatError(f"cannot read attributes: {printable(str(error)[:300])}") from None
        except TypeError:
            raise _wrong_type("the JSON of attributes", "text", text) from None
        attrs = object.__new__(Attrs)
        attrs._record, attrs._json = record, ""
        return attrs

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Attrs and self.to_json() == other.to_json())

    def __hash__(self) -> int:
        return hash(self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return Attrs, tuple([getattr(self, name) for name in _FIELDS])

    def __repr__(self) -> str:
        fields = [(name, repr(getattr(self, name)), repr(getattr(DEFAULT, name))) for name in _FIELDS]
        return f"Attrs({', '.join(f'{name}={mine}' for name, mine, default in fields if mine != default)})"


def _one_of(union: Any) -> str:
    return "None or one of pk.attrs." + ", ".join(kind.__name__ for kind in get_args(union))


def _wrong_type(field: str, expected: str, found: object) -> UnsupportedError:
    kind = type(found)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    return UnsupportedError(f"{field} must be {expected}, not {name}")


DEFAULT = Attrs()
DECAY_MULTIPLIER = "wd_mult"  # the one key of `extra` with a meaning: it scales the optimiser's own weight decay
