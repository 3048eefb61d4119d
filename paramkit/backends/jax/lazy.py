"""Building a JAX model with abstract parameters, and everything else real."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun
from jax.interpreters.partial_eval import DynamicJaxprTracer, dce_jaxpr

from paramkit.backends.jax.variables import imported_nnx, is_variable
from paramkit.backends.patching import intercepted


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

    # Flax asks each tracer for its sharding, and JAX words the refusal by searching the whole trace.
    with intercepted(DynamicJaxprTracer, "_origin_msg", lambda *_: ""):
        program, shapes = jax.make_jaxpr(trace, return_shape=True)()
    needed, _ = dce_jaxpr(program.jaxpr, [not is_parameter for is_parameter in traced.values()])
    computed = iter(jaxpr_as_fun(program.replace(jaxpr=needed))())
    for (index, is_parameter), shape in zip(traced.items(), shapes, strict=True):
        leaves[index] = shape if is_parameter else next(computed)
    return assemble[0](leaves)


def _take_apart(model: Any) -> tuple[list[Any], list[bool], Callable[[list[Any]], Any]]:
    """The leaves, which of them are parameters, and the way back. Outside NNX every float array counts as one."""
    if not any(map(is_variable, jax.tree.leaves(model, is_leaf=is_variable))):
        leaves, structure = jax.tree.flatten(model)
        floats = [isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.numpy.inexact) for x in leaves]
        return leaves, floats, structure.unflatten
    nnx = imported_nnx()
    graph, parameters, others = nnx.split(model, nnx.Param, ...)  # unlike jax.tree, this keeps ties
    leaves, structure = jax.tree.flatten((parameters, others))
    count = len(jax.tree.leaves(parameters))

    def assemble(values: list[Any]) -> Any:
        built = nnx.merge(graph, *structure.unflatten(values))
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
