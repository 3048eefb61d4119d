"""Gluon's own initialisation: put off while a model is built lazily, and made to respect a pending initialiser."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import Constant, Parameter

from paramkit import init as initializers
from paramkit.backends.mxnet import host
from paramkit.backends.patching import intercepted
from paramkit.backends.protocol import PENDING, Declaration
from paramkit.errors import LazyError
from paramkit.init.base import Site
from paramkit.values.names import shown

_FINISH = "_finish_deferred_init"  # where both `initialize()` and a deferred first forward pass draw values
# The others depend on the seed, the canonical path or the layer's axis order, and a parameter knows none of them.
_SAME_EVERYWHERE = (initializers.Zeros, initializers.Ones, initializers.Constant)


def build_lazily(build: Callable[[], Any]) -> Any:
    with intercepted(Constant, "__init__", _initialized), intercepted(Parameter, "initialize", _postponed):
        return build()


def _initialized(construct: Any, constant: Any, *args: Any, **kwargs: Any) -> None:
    """A Constant is Gluon's computed buffer."""
    construct(constant, *args, **kwargs)
    constant.initialize()


def _postponed(initialize: Any, parameter: Any, init: Any = None, ctx: Any = None, *args: Any, **kwargs: Any) -> None:
    if isinstance(parameter, Constant) and parameter._data is None:
        initialize(parameter, init, ctx, *args, **kwargs)
    elif parameter._data is None and ctx is not None:
        contexts = [ctx] if isinstance(ctx, mx.Context) else ctx
        parameter._deferred_init = (init or parameter.init, contexts, mx.init.Uniform(), None)


def follow(parameter: Any, pending: Declaration | None) -> None:
    """Make Gluon fill `parameter` from the pending initialiser, or with none, from its own again."""
    if pending and pending.init:
        vars(parameter)[_FINISH] = partial(_finish, parameter)
    else:
        getattr(parameter, "__dict__", {}).pop(_FINISH, None)


def _finish(parameter: Any) -> None:
    waiting = parameter._deferred_init
    if waiting and waiting[3] is None and parameter.shape and min(parameter.shape) > 0:
        parameter._deferred_init = (*waiting[:3], _pending_values(parameter))
    type(parameter)._finish_deferred_init(parameter)
    if parameter._data is not None:
        vars(parameter).pop(PENDING, None)
        follow(parameter, None)


def _pending_values(parameter: Any) -> Any:
    shape, dtype = tuple(parameter.shape), host.numpy_dtype(parameter.dtype or "float32")
    pending = vars(parameter)[PENDING]
    if not isinstance(pending.init, _SAME_EVERYWHERE):
        vars(parameter)[PENDING] = pending._replace(shape=shape)  # pk.initialize needs the sizes that Gluon inferred
        raise LazyError(
            f"{shown(parameter.name)} waits for {pending.init!r}, whose values depend on its place in the model, "
            "so Gluon cannot fill it; call pk.initialize(model)"
        )
    values = host.empty(shape, dtype, mx.cpu())
    host.view(values, shape, dtype)[...] = np.asarray(pending.init.source(Site(shape, dtype, 0, parameter.name)))
    return values if parameter._stype == "default" else values.tostype(parameter._stype)
