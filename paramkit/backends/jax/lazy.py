"""Building a JAX model with abstract parameters, and everything else real."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.interpreters.partial_eval import DynamicJaxprTracer, dce_jaxpr

from paramkit.backends.jax.variables import imported_nnx, is_variable
from paramkit.backends.patching import intercepted
from paramkit.errors import UnsupportedError

_CONVERSIONS = ("__array__", "__bool__", "__float__", "__index__", "__int__", "item", "tolist")
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def build_lazily(build: Callable[[], Any]) -> Any:
    """Traces `build` once, then computes only what is not a parameter, such as random state and position tables."""
    leaves: list[Any] = []
    traced: dict[int, bool] = {}  # the index of each traced leaf, and whether it is a parameter
    assemble: list[Callable[[list[Any]], Any]] = []

    def trace() -> list[Any]:
        found, parameters, assembler = _take_apart(build())
        assemble.append(assembler)
        traced.update({i: parameters[i] for i, leaf in enumerate(found) if isinstance(leaf, jax.core.Tracer)})
        leaves.extend(None if i in traced else leaf for i, leaf in enumerate(found))
        return [found[i] for i in traced]

    with _like_eager_code():
        program, shapes = jax.make_jaxpr(trace, return_shape=True)()
    needed, _ = dce_jaxpr(program.jaxpr, [not is_parameter for is_parameter in traced.values()])
    computed = iter(jaxpr_as_fun(program.replace(jaxpr=needed))())
    for (index, is_parameter), shape in zip(traced.items(), shapes, strict=True):
        leaves[index] = shape if is_parameter else next(computed)
    return assemble[0](leaves)


@contextmanager
def _like_eager_code() -> Iterator[None]:
    """Lets a traced constructor read the numbers that it computes, and draw from an `Rngs` made outside."""
    nnx = imported_nnx()
    changed_outside: Any = sys.modules["flax.errors"].TraceContextError if nnx else ()
    with ExitStack() as patches:
        # Flax asks each tracer for its sharding, and JAX words the refusal by searching the whole trace.
        patches.enter_context(intercepted(DynamicJaxprTracer, "_origin_msg", lambda *_: ""))
        for name in _CONVERSIONS:
            patches.enter_context(intercepted(DynamicJaxprTracer, name, _on_values(name)))
        if nnx:
            patches.enter_context(intercepted(nnx.RngStream, "__call__", _next_key))
        try:
            yield
        except _NEEDS_VALUES as error:
            raise UnsupportedError(
                "pk.lazy traces the function, and it needs the values of a traced array; "
                "compute that array with NumPy, or under jax.ensure_compile_time_eval()"
            ) from error
        except changed_outside as error:
            raise UnsupportedError(
                "pk.lazy traces the function, so it cannot change an NNX variable made outside, "
                "as nnx.split_rngs does; create the Rngs or the module inside the function"
            ) from error


def _on_values(conversion: str) -> Callable[..., Any]:
    def convert(original: Any, tracer: Any, *args: Any, **kwargs: Any) -> Any:
        with jax.core.eval_context():
            if (values := _computed(tracer)) is not None:
                return getattr(jax.numpy.asarray(values), conversion)(*args, **kwargs)
        return original(tracer, *args, **kwargs)

    return convert


def _computed(tracer: Any) -> Any:
    """Runs only the steps that lead to `tracer`. None if they have effects, or start from a traced argument."""
    values: dict[int, Any] = {}
    waiting = [tracer]
    while waiting:
        current = waiting[-1]
        step = current.parent
        if id(current.val) in values:
            waiting.pop()
        elif (constant := current.get_const()) is not None and not isinstance(constant, jax.core.Tracer):
            values[id(current.val)] = constant
        elif step is None or step.effects:
            return None
        elif missing := [given for given in step.in_tracers if id(given.val) not in values]:
            waiting += missing
        else:
            inputs = [values[id(given.val)] for given in step.in_tracers]
            results = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
            results = results if step.primitive.multiple_results else [results]
            values.update(zip(map(id, step.outvars), results, strict=True))
    return values[id(tracer.val)]


def _next_key(draw: Any, stream: Any) -> Any:
    """A stream from outside the trace can only advance there. Its keys are real, and what uses them is still traced."""
    if stream.count._can_update:
        return draw(stream)
    with jax.core.eval_context():
        return draw(stream)


def _trace_given_values(model: Any) -> None:
    """`nnx.Param(np.ones(3))` escapes tracing. Only a variable made in this trace can be updated in it."""

    def traced(value: Any) -> Any:
        is_real = isinstance(value, jax.Array | np.ndarray | np.generic | float)
        return jax.numpy.zeros_like(value) if is_real and not isinstance(value, jax.core.Tracer) else value

    nnx = imported_nnx()
    for _, node in nnx.iter_graph(model):
        if isinstance(node, nnx.Param) and node._can_update:
            node.set_raw_value(jax.tree.map(traced, node.get_raw_value()))


def _take_apart(model: Any) -> tuple[list[Any], list[bool], Callable[[list[Any]], Any]]:
    """The leaves, which of them are parameters, and the way back. Outside NNX every float array counts as one."""
    if not any(map(is_variable, jax.tree.leaves(model, is_leaf=is_variable))):
        leaves, structure = jax.tree.flatten(model)
        floats = [isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.numpy.inexact) for x in leaves]
        return leaves, floats, structure.unflatten
    nnx = imported_nnx()
    _trace_given_values(model)
    graph, parameters, others = nnx.split(model, nnx.Param, ...)  # unlike jax.tree, this keeps ties
    leaves, structure = jax.tree.flatten((parameters, others))
    count = len(jax.tree.leaves(parameters))
    is_annotated = any(p.get_metadata().get("out_sharding") for p in jax.tree.leaves(parameters, is_leaf=is_variable))

    def assemble(values: list[Any]) -> Any:
        built = nnx.merge(graph, *structure.unflatten(values))
        if is_annotated:
            _shard_as_annotated(built)
        return built

    return leaves, [index < count for index in range(len(leaves))], assemble


def _shard_as_annotated(model: Any) -> None:
    """Tracing loses `nnx.Param(..., out_sharding=...)` on a mesh with automatic axes."""
    nnx = imported_nnx()
    for variable in jax.tree.leaves(nnx.state(model, nnx.Param), is_leaf=is_variable):
        value, metadata = variable.get_raw_value(), variable.get_metadata()
        mesh = metadata.get("mesh") or jax.sharding.get_mesh()
        if isinstance(value, jax.ShapeDtypeStruct) and metadata.get("out_sharding") and not mesh.empty:
            spec = nnx.get_partition_spec(variable).get_raw_value()
            variable.set_raw_value(value.update(sharding=jax.sharding.NamedSharding(mesh, spec)))
