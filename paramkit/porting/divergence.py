"""Finding the first layer at which two models stop computing the same."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from paramkit.errors import OptionError
from paramkit.porting.tracing import Trace, trace
from paramkit.values import patterns
from paramkit.values.dtypes import Array
from paramkit.values.names import listed, printable
from paramkit.values.numbers import real
from paramkit.values.regions import Shape

_INPUT, _MODEL = "(input)", "(model)"


class Difference(NamedTuple):
    """`error` is the largest absolute difference, and infinite where the shapes cannot be reconciled."""

    layer: str
    error: float
    allowed: float
    shapes: tuple[Shape, Shape]


@dataclass(repr=False)
class Comparison:
    """`layers` has each call that both models made, in the reference's order and under the port's names."""

    layers: list[Difference]
    unpaired: list[str]  # layers that only one model called, or that the two called unequally often

    @property
    def first(self) -> Difference | None:
        """The first layer that diverges."""
        return next((found for found in self.layers if found.error > found.allowed), None)

    @property
    def ok(self) -> bool:
        return self.first is None

    def __str__(self) -> str:
        if not (first := self.first):
            worst = max(self.layers, key=lambda found: found.error)
            lines = [
                f"all {len(self.layers)} outputs agree; the largest difference is {worst.error:.3g}, in {worst.layer}"
            ]
        else:
            a, b = first.shapes
            how = f"by {first.error:.3g}, where {first.allowed:.3g} is allowed"
            if math.isinf(first.error):
                how = "in values that are not finite" if a == b else f"in shape: {a} in the reference, {b} in the port"
            lines = [f"the models first differ at {first.layer}, {how}"]
            if before := self.layers[: self.layers.index(first)]:
                lines.append(f"the last to agree is {before[-1].layer}, within {before[-1].error:.3g}")
        if self.unpaired:
            lines.append(f"not compared: {listed(patterns.compact(self.unpaired))}; rename= pairs layers")
        return "\n".join(map(printable, lines))

    __repr__ = __str__


def compare(
    reference: Any,
    port: Any,
    /,
    *inputs: Any,
    rename: patterns.Rename | None = None,
    ignore: patterns.Patterns = (),
    atol: float = 1e-5,
    rtol: float = 1e-5,
) -> Comparison:
    """Run two models on `inputs`, and compare the outputs of the layers that have the same name.

    Either may be a Trace or the path of a saved one, whose inputs are then the default. `ignore` and then `rename`
    apply to the reference's layers. An output may differ by `atol` plus `rtol` times its largest magnitude, and may
    have its channels first or last, or lack a batch axis of size 1.
    """
    atol, rtol = real(atol, "atol", 0), real(rtol, "rtol", 0)
    sides = [Trace.load(side) if isinstance(side, str | os.PathLike) else side for side in (reference, port)]
    inputs = inputs or next((tuple(side.inputs) for side in sides if isinstance(side, Trace)), ())
    a, b = (side if isinstance(side, Trace) else trace(side, *inputs) for side in sides)
    names = _new_names(list(dict.fromkeys(name for name, _ in a.outputs if name)), rename, ignore) | {"": ""}
    calls = [(names[name], values) for name, values in a.outputs if name in names]
    ours, theirs = _by_layer(calls), _by_layer(b.outputs)
    paired = {name: iter(theirs[name]) for name in ours if len(theirs.get(name, ())) == len(ours[name])}
    if not paired:
        raise OptionError("the models return no tensors and share no layer's name; pair their layers with rename=")
    pairs = [(_INPUT, *both) for both in zip(a.inputs, b.inputs, strict=False)]
    pairs += [(name or _MODEL, values, next(paired[name])) for name, values in calls if name in paired]
    layers = [Difference(name, _error(x, y), atol + rtol * _largest(x), (x.shape, y.shape)) for name, x, y in pairs]
    ignored = {name for name, _ in a.outputs} - names.keys()
    return Comparison(layers, [name or _MODEL for name in ours | theirs if name not in paired and name not in ignored])


def _new_names(names: list[str], rename: patterns.Rename | None, ignore: patterns.Patterns) -> dict[str, str]:
    """A rename that was written for `load` may have patterns for tensors alone, so these may match nothing."""
    ignored, idle = patterns.select(ignore, names)
    if idle:
        raise OptionError(f"the ignore pattern {idle[0]!r} matches no layer; the reference has {listed(names)}")
    return patterns.renamed(rename or {}, [name for name in names if name not in ignored])[0]


def _by_layer(calls: list[tuple[str, Array]]) -> dict[str, list[Array]]:
    found: dict[str, list[Array]] = {}
    for name, values in calls:
        found.setdefault(name, []).append(values)
    return found


def _wide(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _largest(values: Array) -> float:
    magnitudes = np.abs(_wide(values))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def _error(a: Array, b: Array) -> float:
    a, b = _wide(a), _wide(b)
    if abs(a.ndim - b.ndim) == 1:
        a, b = (a[None], b) if a.ndim < b.ndim else (a, b[None])
    return min((_distance(a, view) for view in _channel_orders(b) if view.shape == a.shape), default=math.inf)


def _channel_orders(values: Array) -> Iterator[Array]:
    yield values
    if values.ndim > 2:
        yield from (np.moveaxis(values, 1, -1), np.moveaxis(values, -1, 1))


def _distance(a: Array, b: Array) -> float:
    """Equal infinities agree, and so do two NaNs."""
    differing = (a != b) & ~(np.isnan(a) & np.isnan(b))
    error = float(np.abs(a[differing] - b[differing]).max(initial=0))
    return math.inf if math.isnan(error) else error
