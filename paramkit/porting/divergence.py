"""Finding the first layer at which two models stop computing the same."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from paramkit.conventions.tables import CONVENTIONS
from paramkit.errors import OptionError
from paramkit.porting.tracing import Trace, tensors_in, trace
from paramkit.values import patterns
from paramkit.values.dtypes import Array
from paramkit.values.names import listed, printable
from paramkit.values.numbers import real
from paramkit.values.regions import Shape

_INPUT, _MODEL = "(input)", "(model)"


class Difference(NamedTuple):
    """`error` is the largest absolute difference, and infinite for NaN or where the shapes cannot be reconciled."""

    layer: str
    error: float
    allowed: float
    shapes: tuple[Shape, Shape]
    rearranged: str = ""  # what was done to the port's axes to get this error
    has_nan: bool = False


@dataclass(repr=False)
class Comparison:
    """`layers` has each call that both models made, in the reference's order and under the port's names."""

    layers: list[Difference]
    unpaired: list[str]  # layers that the two called unequally often, and tensors that only one returned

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
            if first.has_nan:
                how = "in values that are not finite: NaN agrees with nothing, even where both have it"
            elif math.isinf(first.error):
                is_alike = a == b or first.rearranged
                how = (
                    "in values that are not finite" if is_alike else f"in shape: {a} in the reference, {b} in the port"
                )
            lines = [f"the models first differ at {first.layer}, {how}"]
            if before := self.layers[: self.layers.index(first)]:
                lines.append(f"the last to agree is {before[-1].layer}, within {before[-1].error:.3g}")
        moved = [found for found in self.layers if found.rearranged and found.error <= found.allowed]
        for how in dict.fromkeys(found.rearranged for found in moved):
            names = patterns.compact(dict.fromkeys(found.layer for found in moved if found.rearranged == how))
            lines.append(f"equal only with the port's {how}: {listed(names)}")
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

    Either may be a Trace or the path of a saved one, whose inputs are then the default and whose keywords are passed
    too. `ignore` and then `rename` apply to the reference's layers. An output may differ by `atol` plus `rtol` times
    its largest magnitude, and may lack a batch axis of size 1. Between frameworks, it may have its channels first or
    last, and its batch first or second.
    """
    atol, rtol = real(atol, "atol", 0), real(rtol, "rtol", 0)
    sides = [Trace.load(side) if isinstance(side, str | os.PathLike) else side for side in (reference, port)]
    kept = next((side for side in sides if isinstance(side, Trace)), Trace([], []))
    a, b = (side if isinstance(side, Trace) else _run(side, inputs, kept) for side in sides)
    names = _new_names(list(dict.fromkeys(name for name, _ in a.outputs if name)), rename, ignore) | {"": ""}
    calls = [(names[name], values) for name, values in a.outputs if name in names]
    ours, theirs = _by_layer(calls), _by_layer(b.outputs)
    paired = {name: iter(theirs[name]) for name in ours if len(theirs.get(name, ())) == len(ours[name])}
    if not paired:
        raise OptionError("the models return no tensors and share no layer's name; pair their layers with rename=")
    permutes = not _same_framework(a, b)
    given = [(values for _, values in tensors_in(side.inputs)) for side in (a, b)]
    named = [dict(tensors_in(side.keywords)) for side in (a, b)]
    shared = [*zip(*given, strict=False), *[(x, named[1][key]) for key, x in named[0].items() if key in named[1]]]
    layers = [_difference(_INPUT, x, y, atol, rtol, permutes) for x, y in shared]
    results, left = _results(a.returned, b.returned)
    pairs = [(name or _MODEL, x, next(paired[name])) for name, x in calls if name in paired and (name or not results)]
    layers += [_difference(name, x, y, atol, rtol, permutes) for name, x, y in pairs + results]
    ignored = {name for name, _ in a.outputs} - names.keys()
    unpaired = [name or _MODEL for name in ours | theirs if name not in paired and name not in ignored]
    return Comparison(layers, unpaired + left)


def _run(model: Any, inputs: tuple[Any, ...], kept: Trace) -> Trace:
    if lost := [repr(key) for key in kept.lost if isinstance(key, str) or not inputs]:
        raise OptionError(
            f"the trace could not keep its input {listed(lost)}, which is no tensor or plain value, so the model "
            "cannot be run in the same way; pass pk.porting.trace(model, ...) for it too"
        )
    try:
        return trace(model, *(inputs or kept.inputs), **kept.keywords)
    except Exception as error:
        error.add_note(
            "If the two models take different inputs, such as images with their channels first and last, give each its "
            "own: pk.porting.compare(pk.porting.trace(reference, x), pk.porting.trace(port, y))"
        )
        raise


def _same_framework(a: Trace, b: Trace) -> bool:
    """Flax has two conventions, which share their layers."""
    ours, theirs = (CONVENTIONS.get(side.convention or "") for side in (a, b))
    return ours is theirs or bool(ours and theirs and ours.simple is theirs.simple)


def _results(a: dict[str, Array], b: dict[str, Array]) -> tuple[list[tuple[str, Array, Array]], list[str]]:
    """The tensors that the two models returned, paired by place and then in order, and the names of any left over."""

    def label(place: str) -> str:
        return f"{_MODEL}.{place}" if place and max(len(a), len(b)) > 1 else _MODEL

    ours, theirs = [place for place in a if place not in b], [place for place in b if place not in a]
    partners = {place: place for place in a if place in b} | dict(zip(ours, theirs, strict=False))
    left = ours[len(theirs) :] + theirs[len(ours) :]
    pairs = [(label(partners[place]), x, b[partners[place]]) for place, x in a.items() if place in partners]
    return pairs, list(map(label, left))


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


def _difference(layer: str, a: Array, b: Array, atol: float, rtol: float, permutes: bool) -> Difference:
    """Axes are moved only where the values do not agree as they are."""
    best = Difference(layer, math.inf, atol + rtol * _largest(a), (a.shape, b.shape))
    a, b = _wide(a), _wide(b)
    if layer != _INPUT and (np.isnan(a).any() or np.isnan(b).any()):
        return best._replace(has_nan=True)
    if abs(a.ndim - b.ndim) == 1:
        a, b = (a[None], b) if a.ndim < b.ndim else (a, b[None])
    for how, view in _axis_orders(b) if permutes else [("", b)]:
        if best.error > best.allowed and view.shape == a.shape and (error := _distance(a, view)) <= best.error:
            best = best._replace(error=error, rearranged=how)
    return best


def _axis_orders(values: Array) -> Iterator[tuple[str, Array]]:
    yield "", values
    if values.ndim > 2:
        yield "channels moved last", np.moveaxis(values, 1, -1)
        yield "channels moved first", np.moveaxis(values, -1, 1)
        yield "first two axes swapped", values.swapaxes(0, 1)


def _distance(a: Array, b: Array) -> float:
    """Equal infinities agree, and so do two NaNs, which only inputs may have."""
    differing = (a != b) & ~(np.isnan(a) & np.isnan(b))
    error = float(np.abs(a[differing] - b[differing]).max(initial=0))
    return math.inf if math.isnan(error) else error
