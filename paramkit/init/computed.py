"""Initialisers that compute the whole tensor at once, even when only a region of it is wanted."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paramkit.errors import DTypeError, RangeError, ShapeError, UnsupportedError
from paramkit.init.base import Initializer, Site, check_matrix
from paramkit.init.distributions import Normal, Random
from paramkit.init.sampler import check_floating
from paramkit.init.stream import stream_key
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.sources.composite import cast
from paramkit.sources.engine import materialize
from paramkit.values.casting import first_overflow
from paramkit.values.dtypes import Array, DType, Kind, as_dtype, limits


class Orthogonal(Random, frozen=True):
    """`gain` times a random matrix with orthonormal rows or columns, whichever are fewer.

    Axes after the first count as one. LAPACK computes it, so the last bits may differ between machines.
    """

    gain: float = 1.0

    def __post_init__(self) -> None:
        self._check("gain")

    def _source(self, site: Site) -> Source:
        check_matrix(site.shape)
        check_floating(site.dtype)
        rows, columns = site.shape[0], math.prod(site.shape[1:])
        drawn = materialize(Normal().source(site._replace(shape=(rows, columns), dtype=np.dtype(np.float64))))
        q, r = np.linalg.qr(drawn if rows >= columns else drawn.T)
        q *= np.copysign(1, np.diagonal(r)) * self.gain  # these signs make every rotation equally likely
        values = (q if rows >= columns else q.T).reshape(site.shape)
        if site.dtype != values.dtype:
            _check_range(values, np.dtype(np.float32))
            values = values.astype(np.float32)
        return _as_source(values, site.dtype)


class Function(Initializer, frozen=True):
    """Calls `function(shape)` for the whole tensor, in canonical axis order.

    It is also passed the arguments that it names among `dtype`, and `rng`: a NumPy Generator that depends
    only on the seed and the path. Randomness from anywhere else is not reproducible.
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        self._keywords()

    @property
    def random(self) -> bool:
        return "rng" in self._keywords()

    def _keywords(self) -> list[str]:
        try:
            signature = inspect.signature(self.function)
            keywords = [name for name in ("rng", "dtype") if name in signature.parameters]
            signature.bind((), **dict.fromkeys(keywords))
        except ValueError:  # a built-in that does not publish its signature
            return []
        except TypeError:
            raise UnsupportedError(
                "an initialiser's function takes the shape, then optionally arguments named rng and dtype, "
                f"such as `lambda shape, rng: rng.laplace(size=shape)`; {self.function!r} does not"
            ) from None
        return keywords

    def _source(self, site: Site) -> Source:
        offered = {"dtype": site.dtype, "rng": np.random.default_rng(stream_key(site.seed, site.path))}
        result = self.function(site.shape, **{name: offered[name] for name in self._keywords()})
        values = np.array(result)  # a copy: the function may reuse its buffer for the next tensor
        if values.shape != site.shape:
            raise ShapeError(f"expected an array of shape {site.shape}, but it returned {values.shape}")
        return _as_source(values, site.dtype)


def _as_source(values: Array, dtype: DType) -> Source:
    have, want = limits(as_dtype(values.dtype)).kind, limits(dtype).kind
    if have == Kind.COMPLEX != want or (have == Kind.FLOAT > want and (values % 1 != 0).any()):
        raise DTypeError(f"{dtype} cannot hold these {values.dtype} values; convert them or change the dtype")
    _check_range(values, dtype)
    return cast(ArraySource(values), dtype)


def _check_range(values: Array, dtype: DType) -> None:
    if limits(dtype).kind == Kind.BOOL and not np.isin(values, (0, 1)).all():
        raise RangeError("bool holds only 0 and 1; use a wider dtype")
    if (value := first_overflow(values, dtype)) is not None:
        raise RangeError(f"{dtype} cannot hold {value}; use a wider dtype")
