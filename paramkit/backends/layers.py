"""Which of a framework's classes are which kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from paramkit.backends.node import Layer, Roles
from paramkit.conventions.tables import NORMS, Spellings, spellings
from paramkit.values.role import Role

Finder: TypeAlias = Callable[[Any], Layer | None]
Field: TypeAlias = str | Callable[[Any], Any]  # a dotted attribute, or a function of the layer
Fields: TypeAlias = Mapping[str, Sequence[Field]]  # for each setting, what may hold it

REGISTERED: dict[type, Callable[[str], Layer]] = {}  # the user's own layers, given their convention

_SETTINGS = dict.fromkeys(NORMS, ("epsilon",)) | {
    "batch_norm": ("epsilon", "unscaled"),
    "group_norm": ("epsilon", "groups"),
    "embedding": ("padding_index", "zero_row"),
    "attention": ("heads", "zero_attention"),
    "rnn": ("activation",),
}


class Variant(NamedTuple):
    """What one layer is, where its class does not say it all."""

    kind: str
    changes: tuple[tuple[str, Role], ...] = ()  # the stored leaves that depart from the convention
    stacked: int = 0


def reordered(kind: str, weight: str, order: str) -> Variant:
    return Variant(kind, ((weight, Role(kind, (("weight",),), order)),))


Kind: TypeAlias = str | Callable[[Any], Variant | None]


class Catalogue:
    """A framework's layers. `kinds` gives each class a kind, or a function that looks at the instance."""

    def __init__(self, convention: str, kinds: Mapping[type, Kind], **fields: Sequence[Field]) -> None:
        self._convention, self._kinds, self._fields = convention, kinds, fields
        self.layer = cache(self._layer)

    def finder(self, cls: type) -> Finder | None:
        """For the nearest base class that is known."""
        for base in cls.__mro__:
            if base in REGISTERED:
                layer = REGISTERED[base](self._convention)
                return lambda _: layer
            if base in self._kinds:
                return self._finder(self._kinds[base])
        return None

    def _finder(self, kind: Kind) -> Finder:
        if isinstance(kind, str):
            layer = self.layer(Variant(kind))
            return lambda _: layer
        return lambda model: (variant := kind(model)) and self.layer(variant)

    def _layer(self, variant: Variant) -> Layer:
        roles = {**spellings(self._convention, variant.kind), **dict(variant.changes)}
        fields = {name: self._fields.get(name, ()) for name in _SETTINGS.get(variant.kind, ())}
        layer = layer_of(roles, fields)
        return layer._replace(roles=restacked(layer.roles, variant.stacked)) if variant.stacked else layer


def layer_of(roles: Spellings, fields: Fields) -> Layer:
    """A dotted leaf is found both under that one key and through sub-modules."""
    nested: dict[Any, Any] = {}
    for stored, role in roles.items():
        *outer, leaf = stored.split(".")
        table = nested
        for key in outer:
            table = _entered(table, key, table.get(key, {}))
        nested[stored] = _entered(table, leaf, role)

    def settings(model: Any) -> dict[str, Any]:
        found = ((name, _setting(model, field)) for name, places in fields.items() for field in places)
        return {name: value for name, value in found if value is not None}

    return Layer(nested, settings if fields else lambda _: {})


def restacked(roles: Roles, axes: int) -> Roles:
    """The same roles, with more leading axes that stack layers."""

    def changed(inner: Role | Roles) -> Role | Roles:
        if not isinstance(inner, Role):
            return restacked(inner, axes)
        return inner._replace(stacked=inner.stacked + axes) if inner.parts else inner

    return {key: changed(inner) for key, inner in roles.items()}


def _entered(table: dict[Any, Any], key: str, value: Any) -> Any:
    """Lists have integers for keys."""
    table[key] = table[int(key) if key.isdecimal() else key] = value
    return value


def _setting(model: Any, field: Field) -> Any:
    if callable(field):
        return field(model)
    for key in field.split("."):
        model = model.get(key) if isinstance(model, dict) else getattr(model, key, None)
    if isinstance(model, str):
        return model.lower().removeprefix("rnn_")  # activations go by "RNN_TANH", "rnn_tanh" and "tanh"
    return model if isinstance(model, bool | int | float) else None
