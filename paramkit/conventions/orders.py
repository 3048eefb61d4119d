"""The ways from a role's canonical axes, which are torch's, to the axes that a framework stores.

An order's name is plain data, with any numbers after a colon. `lead` counts leading axes that stack layers.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from paramkit.errors import FormatError, ShapeError
from paramkit.sources.base import Source
from paramkit.sources.views import Transposed, transposed
from paramkit.values.regions import PartialShape, Shape


class Order(NamedTuple):
    """`store` also gets the target's shape, where one is known: a reshape cannot be undone without it."""

    store: Callable[[Source, PartialShape | None], Source]
    restore: Callable[[Source], Source]


def _check_rank(source: Source, fewest: int) -> None:
    if len(source.shape) < fewest:
        raise ShapeError(f"expected a weight with {fewest} or more axes, found shape {source.shape}")


def _mirrored(source: Source, lead: int) -> Source:
    return source[(slice(None),) * (lead + 2) + (slice(None, None, -1),) * (source.ndim - lead - 2)]


def _permuting(lead: int, stored_axes: Callable[[int], Sequence[int]], mirrors: bool = False) -> Order:
    @cache
    def both_ways(ndim: int) -> tuple[Shape, Shape]:
        axes = (*range(lead), *[lead + axis for axis in stored_axes(ndim - lead)])
        if sorted(axes) != list(range(ndim)):
            raise ShapeError(f"expected a weight with {len(axes)} axes, found one with {ndim}")
        return axes, tuple([axes.index(axis) for axis in range(ndim)])

    def permuted(source: Source, way: int) -> Source:
        _check_rank(source, lead + 2)
        axes = both_ways(len(source.shape))[way]
        return transposed(source, axes) if type(source) is Transposed else Transposed(source, axes)

    if mirrors:
        return Order(lambda s, _: permuted(_mirrored(s, lead), 0), lambda s: _mirrored(permuted(s, 1), lead))
    return Order(lambda s, _: permuted(s, 0), lambda s: permuted(s, 1))


def _reshaped_to(source: Source, shape: PartialShape | None, cuts: Sequence[int]) -> Source:
    """Each axis of `source` becomes the axes of `shape` from one cut to the next. A misfit is left to show."""
    sizes = [size for size in shape or () if size is not None]
    if shape is None or len(sizes) < len(shape):
        raise ShapeError("its stored shape depends on the layer, such as its number of heads; load it into a model")
    merged = tuple([math.prod(sizes[start:stop]) for start, stop in zip(cuts, [*cuts[1:], None], strict=True)])
    return source.reshape(sizes) if merged == source.shape else source


def _spread(lead: int) -> Order:
    """A vector stored with more axes, as (heads, size) or (channels, 1, 1)."""
    return Order(
        lambda source, shape: _reshaped_to(source, shape, range(lead + 1)),
        lambda source: source.reshape(*source.shape[:lead], math.prod(source.shape[lead:])),
    )


def _spread_inputs_first(lead: int, input_axes: int) -> Order:
    """(out, in) stored as (*in, *out)."""
    flip, cut = order_named("transposed", lead), lead + input_axes

    def restore(source: Source) -> Source:
        _check_rank(source, cut + 1)
        shape = source.shape
        return flip.restore(source.reshape(*shape[:lead], math.prod(shape[lead:cut]), math.prod(shape[cut:])))

    return Order(lambda source, shape: _reshaped_to(flip.store(source, None), shape, [*range(lead + 1), cut]), restore)


def _mirrored_outputs_first(lead: int, groups: int) -> Order:
    """(in, out / groups, *kernel) stored as (out, in / groups, *kernel), with the kernel mirrored. Its own inverse."""

    def swap(source: Source) -> Source:
        _check_rank(source, lead + 2)
        stack, (whole, share, *kernel) = source.shape[:lead], source.shape[lead:]
        if not groups or whole % groups:
            raise ShapeError(f"the channels of shape {source.shape} do not divide into {groups} groups")
        grouped = _mirrored(source, lead).reshape(*stack, groups, whole // groups, share, *kernel)
        swapped = grouped.transpose(*range(lead + 1), lead + 2, lead + 1, *range(lead + 3, grouped.ndim))
        return swapped.reshape(*stack, groups * share, whole // groups, *kernel)

    return Order(lambda source, _: swap(source), swap)


def _flattened(lead: int, *sizes: int) -> Order:
    """`sizes` stored as one axis. A misfit is left to show."""

    def reshaped(source: Source, old: Shape, new: Shape) -> Source:
        return source.reshape(*source.shape[:lead], *new) if source.shape[lead:] == old else source

    flat = (math.prod(sizes),)
    return Order(lambda source, _: reshaped(source, sizes, flat), lambda source: reshaped(source, flat, sizes))


def _unit_height(lead: int) -> Order:
    """(a, b, width) stored as (a, b, 1, width)."""

    def restore(source: Source) -> Source:
        if source.shape[lead + 2 : -1] != (1,):
            raise ShapeError(f"expected a kernel of height 1, found shape {source.shape}")
        return source[..., 0, :]

    return Order(lambda source, _: source[..., None, :] if source.ndim == lead + 3 else source, restore)


def _scalar(lead: int) -> Order:
    """(1,) stored as ()."""

    def store(source: Source, shape: PartialShape | None) -> Source:
        return source[..., 0] if source.shape[lead:] == (1,) and len(shape or ()) <= lead else source

    return Order(store, lambda source: source if source.ndim > lead else source[..., None])


_ORDERS: dict[str, Callable[..., Order]] = {
    "canonical": lambda lead: Order(lambda source, _: source, lambda source: source),
    # (out, in) stored as (in, out).
    "transposed": lambda lead: _permuting(lead, lambda ndim: [*range(ndim - 2), ndim - 1, ndim - 2]),
    # (a, b, *kernel) stored as (*kernel, b, a).
    "kernel_first": lambda lead: _permuting(lead, lambda ndim: [*range(2, ndim), 1, 0]),
    # (a, b, *kernel) stored as (*kernel, a, b), with the kernel mirrored.
    "mirrored_kernel_first": lambda lead: _permuting(lead, lambda ndim: [*range(2, ndim), 0, 1], mirrors=True),
    # (a, b, *kernel) stored as (a, *kernel, b).
    "channels_last": lambda lead: _permuting(lead, lambda ndim: [0, *range(2, ndim), 1]),
    "axes": lambda lead, *axes: _permuting(lead, lambda _: axes),
    "mirrored_outputs_first": _mirrored_outputs_first,
    "spread": _spread,
    "spread_inputs_first": _spread_inputs_first,
    "flattened": _flattened,
    "unit_height": _unit_height,
    "scalar": _scalar,
}


@lru_cache(maxsize=256)
def order_named(name: str, lead: int = 0) -> Order:
    family, _, numbers = name.partition(":")
    try:
        arguments = [lead, *map(int, numbers.split(",") if numbers else ())]
        if min(arguments) >= 0:
            return _ORDERS[family](*arguments)
    except (KeyError, TypeError, ValueError):
        pass
    raise FormatError(f"the axis order {name!r} is unknown to this version of paramkit; upgrade it")


def permutation(axes: Sequence[int]) -> str:
    """The name of the order that stores these canonical axes."""
    if list(axes) == sorted(axes):
        return "canonical"
    return "transposed" if tuple(axes) == (1, 0) else "axes:" + ",".join(map(str, axes))
