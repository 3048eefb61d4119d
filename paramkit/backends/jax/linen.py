"""Flax Linen keeps a model's tensors in dicts, apart from the modules that say what they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax.core import unfreeze

from paramkit.backends.jax.layers import FLAX_SETTINGS, general_linear, transposed_convolution
from paramkit.backends.layers import Catalogue, Kind, Variant, restacked
from paramkit.backends.node import Children, Layer, Node, set_items
from paramkit.errors import UnsupportedError

Path = tuple[str, ...]

_CELLS = {nn.LSTMCell: "lstm", nn.OptimizedLSTMCell: "lstm", nn.GRUCell: "gru", nn.SimpleCell: "rnn"}


def _around_cell(rnn: Any) -> Variant | None:
    cell = getattr(rnn.forward_rnn if isinstance(rnn, nn.Bidirectional) else rnn, "cell", None)
    return next((Variant(kind) for cls, kind in _CELLS.items() if isinstance(cell, cls)), None)


_KINDS: dict[type, Kind] = {
    nn.Dense: "linear",
    nn.DenseGeneral: lambda dense: general_linear(np.size(dense.axis), np.size(dense.features), len(dense.batch_dims)),
    nn.Conv: "conv",
    nn.ConvTranspose: transposed_convolution,
    nn.Embed: "embedding",
    nn.BatchNorm: "batch_norm",
    nn.LayerNorm: "layer_norm",
    nn.GroupNorm: "group_norm",
    nn.InstanceNorm: "instance_norm",
    nn.RMSNorm: "rms_norm",
    nn.PReLU: "prelu",
    **_CELLS,
    **dict.fromkeys((nn.RNN, nn.Bidirectional), _around_cell),
    nn.MultiHeadDotProductAttention: "attention",
}
_LAYERS = Catalogue("linen", _KINDS, **FLAX_SETTINGS)


class _Scope:
    """One module's part of one collection."""

    def __init__(self, tree: dict[str, Any], layers: Mapping[Path, Layer], path: Path) -> None:
        self.tree, self.layers, self.path = tree, layers, path

    def children(self) -> Children:
        return {
            key: _Scope(child, self.layers, (*self.path, key)) if isinstance(child, dict) else child
            for key, child in self.tree.items()
        }

    def update(self, changes: Children) -> "_Scope":
        set_items(self.tree, changes)
        return self


class Variables:
    """A Linen module with its variables."""

    def __init__(self, module: Any, variables: dict[str, Any], layers: Mapping[Path, Layer]) -> None:
        self.module, self.variables, self._layers = module, variables, layers

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        return self.module.apply(self.variables, *inputs, **keywords)

    def _collections(self) -> Children:
        return {name: _Scope(tree, self._layers, ()) for name, tree in self.variables.items()}


def described(module: Any, variables: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Variables:
    if not isinstance(module, nn.Module):
        raise UnsupportedError(f"expected a flax.linen.Module, found a {type(module).__qualname__}")
    found: dict[Path, tuple[Layer, list[tuple[int, ...]]]] = {}

    def note(own: Any, _: Any) -> None:
        if (finder := _LAYERS.finder(type(own))) and (layer := finder(own)):
            settings = layer.settings(own)
            found[own.path] = Layer(layer.roles, lambda _: settings), _shapes(own.variables.get("params", {}))

    with _after_each_method(note):
        abstract = _plain(jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs, **keywords)))
    layers = {path: _as_stacked(path, *layer, abstract.get("params", {})) for path, layer in found.items()}
    if variables is not None and abstract.keys().isdisjoint(variables):
        variables = {"params": variables}
    return Variables(module, abstract if variables is None else _plain(variables), layers)


def _plain(variables: Any) -> dict[str, Any]:
    return dict(unfreeze(nn.meta.unbox(variables)))


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(tree)]


def _as_stacked(path: Path, layer: Layer, alone: list[tuple[int, ...]], params: Any) -> Layer:
    """Under `nn.scan` or `nn.vmap`, a layer sees its tensors without the axes that stack them."""
    for key in path:
        params = params.get(key, {})
    pairs = list(zip(_shapes(params), alone, strict=False))
    if any(whole[len(whole) - len(own) :] != own for whole, own in pairs):
        raise UnsupportedError(f"{'.'.join(path)} is stacked along an axis that is not the first; scan over axis 0")
    extra = max((len(whole) - len(own) for whole, own in pairs), default=0)
    return layer._replace(roles=restacked(layer.roles, extra)) if extra else layer


def _after_each_method(then: Callable[[Any, Any], None], only: str | None = None) -> Any:
    def interceptor(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if context.module.scope is not None and context.method_name != "setup" and only in (None, context.method_name):
            then(context.module, output)
        return output

    return nn.intercept_methods(interceptor)


def _watch(scopes: Sequence[Any], record: Callable[[Any, Any], None]) -> Any:
    by_path = {scope.path: scope for scope in scopes}
    return _after_each_method(
        lambda own, out: record(by_path[own.path], out) if own.path in by_path else None, "__call__"
    )


NODES = {
    Variables: Node(Variables._collections, lambda node, _: node, True, "linen", None, ("params", "batch_stats")),
    _Scope: Node(_Scope.children, _Scope.update, True, "linen", lambda s: s.layers.get(s.path), watch=_watch),
}
