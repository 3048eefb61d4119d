"""MindSpore's lazy state: a parameter that has an initialiser and no storage."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import mindspore as ms
from mindspore.common.initializer import Initializer

from paramkit.backends.mindspore.cells import fill_fixed_affine
from paramkit.backends.patching import instances_created, intercepted
from paramkit.errors import LazyError
from paramkit.values.regions import PartialShape


class _Unset(Initializer):  # type: ignore[misc]
    """MindSpore runs an initialiser whenever a lazy parameter is used. This one has no values to give."""

    def _initialize(self, array: Any) -> NoReturn:
        raise LazyError("a parameter has no values yet; fill it with pk.load, pk.initialize or init_data")


@contextmanager
def _not_initializing() -> Iterator[None]:
    """Like `nn.utils.no_init_parameters`, which does not nest."""
    before = getattr(ms.Parameter, "init_param", True)
    ms.Parameter.init_param = False
    try:
        yield
    finally:
        ms.Parameter.init_param = before


def _unset(shape: PartialShape | None, dtype: Any) -> Any:
    """MindSpore has no unknown sizes, and no lazy empty tensors."""
    return ms.Tensor(shape=[size or 1 for size in shape or ()], dtype=dtype, init=_Unset())


def declare(shape: PartialShape | None, dtype: Any, name: str | None) -> Any:
    with _not_initializing():
        return ms.Parameter(_unset(shape, dtype), name=name)


def fill(tensor: Any, values: Any) -> None:
    tensor.init = None
    tensor.assign_value(values)
    if isinstance(tensor, ms.Parameter):
        tensor.init_mode = None
        tensor.param_info.parameter_shape = values.shape


def run_own_initializer(tensor: Any) -> bool:
    if isinstance(tensor.init, _Unset):
        return False
    tensor.init_data()
    return True


def build_lazily(build: Callable[[], Any]) -> Any:
    with (
        _not_initializing(),
        intercepted(ms.Parameter, "__init__", _without_values),
        instances_created(ms.Parameter) as created,
        instances_created(ms.nn.Cell) as cells,
    ):
        model = build()
    # What `set_data` gave is dropped only now, because a table is usually filled first, and frozen after.
    for parameter in list(created.values()):
        _drop_values(parameter)
    for cell in list(cells.values()):
        fill_fixed_affine(cell)
    return model


def _without_values(construct: Any, parameter: Any, *args: Any, **kwargs: Any) -> None:
    """Layers such as LSTM draw their values themselves."""
    construct(parameter, *args, **kwargs)
    _drop_values(parameter)


def _drop_values(parameter: Any) -> None:
    """A frozen parameter with values is a computed buffer, and keeps them."""
    if parameter.requires_grad and not parameter.has_init and 0 not in parameter.shape:
        unset = _unset(parameter.shape, parameter.dtype)
        parameter.assign_value(unset)
        parameter.init, parameter.init_mode = unset.init, unset
