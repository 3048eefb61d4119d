"""The ways from a role's canonical axes, which are torch's, to the axes that a framework stores."""

from collections.abc import Callable
from typing import NamedTuple

from paramkit.errors import FormatError, ShapeError
from paramkit.sources.base import Source
from paramkit.values.regions import PartialShape


class Order(NamedTuple):
    """`store` also gets the target's shape, where one is known: a reshape cannot be undone without it."""

    store: Callable[[Source, PartialShape | None], Source]
    restore: Callable[[Source], Source]


def _permuting(stored_axes: Callable[[int], list[int]], flips_kernel: bool = False) -> Order:
    def axes(source: Source) -> list[int]:
        if source.ndim < 2:
            raise ShapeError(f"expected a weight with two or more axes, found shape {source.shape}")
        return stored_axes(source.ndim)

    def flipped(source: Source) -> Source:
        return source[:, :, *[slice(None, None, -1)] * (source.ndim - 2)] if flips_kernel else source

    def store(source: Source, _: PartialShape | None) -> Source:
        order = axes(source)
        return flipped(source).transpose(order)

    def restore(source: Source) -> Source:
        order = axes(source)
        return flipped(source.transpose([order.index(axis) for axis in range(source.ndim)]))

    return Order(store, restore)


ORDERS = {
    "canonical": Order(lambda source, _: source, lambda source: source),
    # (..., out, in) stored as (..., in, out); leading axes stack layers.
    "transposed": _permuting(lambda ndim: [*range(ndim - 2), ndim - 1, ndim - 2]),
    # (a, b, *kernel) stored as (*kernel, b, a).
    "kernel_first": _permuting(lambda ndim: [*range(2, ndim), 1, 0]),
    # (a, b, *kernel) stored as (*kernel, a, b), with the kernel mirrored.
    "mirrored_kernel_first": _permuting(lambda ndim: [*range(2, ndim), 0, 1], flips_kernel=True),
    # (1,) stored as ().
    "scalar": Order(
        lambda source, shape: source.reshape(()) if source.size == 1 and not shape else source,
        lambda source: source if source.ndim else source.reshape(1),
    ),
}


def order_named(name: str) -> Order:
    if name not in ORDERS:
        raise FormatError(f"the axis order {name!r} is unknown to this version of paramkit; upgrade it")
    return ORDERS[name]
