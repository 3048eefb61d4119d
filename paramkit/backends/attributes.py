"""What the backends share in keeping attributes on native parameters.

A parameter keeps all its attributes as text, which any loader of pickles accepts. A native field that has since
changed overrides the text; one that has not is read from the text, which is exact.
"""

import copy
from collections.abc import Mapping
from typing import Any

from paramkit.attrs import DEFAULT, Attrs
from paramkit.attrs.text import DEFAULT_TEXT, parsed
from paramkit.backends.protocol import ATTRS

_CARRIER = "_paramkit_carrier"


def kept_with_flag(tensor: Any, trainable: bool) -> Attrs:
    """The attributes of a parameter whose only native field is `trainable`."""
    text = getattr(tensor, ATTRS, None)
    if text is None and trainable:
        return DEFAULT
    return parsed(text or DEFAULT_TEXT, trainable=trainable)


def kept(tensor: Any) -> Attrs:
    return parsed(getattr(tensor, ATTRS, DEFAULT_TEXT))


def keep(tensor: Any, attrs: Attrs) -> None:
    if (text := attrs.to_json()) == DEFAULT_TEXT:
        vars(tensor).pop(ATTRS, None)
    else:
        vars(tensor)[ATTRS] = text


class DroppedByCopies:
    """A backend whose parameters lose their attributes in `copy.deepcopy`. Their layer carries them across."""

    def attrs(self, tensor: Any) -> Attrs | None:
        raise NotImplementedError

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        raise NotImplementedError

    def parameter_table(self, layer: Any) -> Mapping[str, Any]:
        """The very dict in which `layer` holds its own parameters."""
        raise NotImplementedError

    def carry_through_copies(self, layer: Any) -> None:
        if type(vars(layer).get(_CARRIER)) is not _Carrier:
            vars(layer)[_CARRIER] = _Carrier(self, self.parameter_table(layer))


class _Carrier:
    """Sits in a layer, and gives attributes to the copies of its parameters when the layer is copied."""

    __slots__ = ("_backend", "_table")

    def __init__(self, backend: DroppedByCopies, table: Mapping[str, Any]) -> None:
        self._backend, self._table = backend, table

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Carrier":
        copies = copy.deepcopy(self._table, memo)  # the memo makes these the ones that the new layer gets
        for name, original in self._table.items():
            if (attrs := self._backend.attrs(original)) is not None:
                self._backend.set_attrs(copies[name], attrs)
        return _Carrier(self._backend, copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return set, ()  # a pickled model must load where paramkit is absent
