"""Many parameters by name: those of a model, or ones declared bit by bit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from paramkit.attrs import Attrs
from paramkit.backends import registry
from paramkit.backends.node import Children, Node, set_items
from paramkit.backends.protocol import Declaration
from paramkit.errors import DTypeError, MissingEntryError, OptionError, UnsupportedError
from paramkit.init import as_initializer
from paramkit.params.assign import merged_shape
from paramkit.params.initial import pending_initializer
from paramkit.params.parameter import Parameter
from paramkit.trees.kinds import KINDS
from paramkit.trees.slot import tie_groups
from paramkit.trees.walk import Walk
from paramkit.values.collector import collector_paused
from paramkit.values.dtypes import as_dtype
from paramkit.values.names import listed
from paramkit.values.regions import as_shape


class ParameterDict(Mapping[str, Parameter]):
    """Keys leave out `prefix`, and each parameter's name has it.

    Dictionaries linked by `shared` give one parameter for one key, whichever of them declares it first.
    """

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None, backend: str = "numpy") -> None:
        if not isinstance(prefix, str) or not isinstance(shared, ParameterDict | None):
            raise OptionError(
                f"expected a string prefix and a ParameterDict to share with, found {prefix!r}, {shared!r}"
            )
        self.prefix, self.backend = prefix, registry.get(backend).name
        self._parameters: dict[str, Parameter] = {}
        self._family: dict[str, Parameter] = {} if shared is None else shared._family
        self._aliases: dict[str, Parameter] = {}  # tied names share a Parameter, but each has its own role

    def declare(
        self, name: str, shape: Any = None, dtype: Any = None, init: Any = None, attrs: Attrs | None = None
    ) -> Parameter:
        """The parameter called `name`, created lazily if need be. None states no preference.

        What is stated is added to what is known, and must not contradict it.
        """
        if not isinstance(name, str) or not name:
            raise OptionError(f"a parameter is declared by a name, not by {name!r}")
        if not isinstance(attrs, Attrs | None):
            raise UnsupportedError(f"{name}: expected pk.Attrs, found a {type(attrs).__qualname__}")
        shape = shape if shape is None else as_shape(shape)
        dtype = dtype if dtype is None else as_dtype(dtype)
        init = init if init is None else as_initializer(init)
        parameter = self._family.get(name)
        if parameter is None:
            parameter = Parameter.__new__(Parameter)
            first = Declaration(shape, as_dtype("float32") if dtype is None else dtype)
            parameter._declare(registry.get(self.backend), self.prefix + name, first)
            if kept := parameter._slot.kept:
                kept.unstated = frozenset({"dtype", "attrs"})
        _merge(parameter, shape, dtype, init, attrs)
        self._parameters[name] = self._family[name] = parameter
        return parameter

    def __getitem__(self, name: str) -> Parameter:
        if name not in self._parameters:
            raise MissingEntryError(f"no parameter is called {name!r}; there are {listed(self._parameters) or 'none'}")
        return self._parameters[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return "ParameterDict({" + "".join(f"\n  {name!r}: {p!r}," for name, p in self.items()) + "\n})"


def _merge(parameter: Parameter, shape: Any, dtype: Any, init: Any, attrs: Attrs | None) -> None:
    slot = parameter._current()
    held_shape, held_dtype, filled = slot.describe()
    kept = slot.home.kept
    unstated = kept.unstated if kept else frozenset()
    shape = merged_shape(slot, held_shape, shape)
    if dtype is not None and dtype != held_dtype:
        if filled or "dtype" not in unstated:
            raise slot.about(DTypeError(f"it has dtype {held_dtype}, and is declared again with {dtype}"))
        if reason := slot.backend.refuses(dtype):
            raise slot.about(DTypeError(reason))
    held_init = pending_initializer(slot)
    if init and held_init and init != held_init:
        raise slot.about(OptionError(f"it has the initialiser {held_init!r}, and is declared again with {init!r}"))
    if attrs is not None and attrs != parameter.attrs:
        if "attrs" not in unstated or parameter.attrs != Attrs():
            raise slot.about(OptionError(f"it has {parameter.attrs!r}, and is declared again with {attrs!r}"))
        parameter.attrs = attrs
    if not filled:
        parameter._defer(Declaration(shape, held_dtype if dtype is None else dtype, init or held_init))
    if kept:
        kept.init = init or held_init
        kept.unstated -= {field for field, value in (("dtype", dtype), ("attrs", attrs)) if value is not None}


def _children(parameters: ParameterDict) -> Children:
    return {name: parameters._aliases.get(name, parameter) for name, parameter in parameters._parameters.items()}


KINDS[ParameterDict] = Node(_children, set_items)


@collector_paused()
def parameters(model: Any) -> ParameterDict:
    """Every parameter and persistent buffer of `model`, by dotted path. Tied names give the same Parameter."""
    walk = Walk(model)
    found = ParameterDict(backend=walk.tensors[0].backend.name if walk.tensors else "numpy")
    by_name = {}
    for ties in tie_groups(walk.tensors).values():
        parameter = Parameter._over(ties)
        by_name.update({slot.name: parameter for slot in ties})
        found._aliases.update({slot.name: Parameter._over([slot]) for slot in ties[1:]})
    found._parameters = {slot.name: by_name[slot.name] for slot in walk.tensors}
    found._family = dict(found._parameters)
    return found
