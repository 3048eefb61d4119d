"""A training state with everything that is easy to lose, and an exact comparison."""

import ml_dtypes
import numpy as np


def state():
    grid, tied = np.arange(6, dtype="float32").reshape(2, 3), np.arange(4, dtype="int16")
    return {
        "arrays": [grid.T, grid[::-1], np.broadcast_to(grid[0], (2, 3)), grid.astype(">f4"), np.array(2.5), grid[:0]],
        "rare": (grid.astype(ml_dtypes.bfloat16), grid.astype("complex128") * 1j, grid > 2),
        "keys": {0: grid + 1, "0": grid + 2, "a.b": grid + 3, "a": {"b": grid + 4}, "a/b": grid + 5, "": None},
        "odd keys": {(1, "x"): 1, None: 2, 1.5: 3, True: 4, "\N{SNOWMAN}\n": grid + 6},
        "__metadata__": grid + 7,
        "empty": [{}, [], (), ""],
        "plain": [5, 5.0, True, 2**80, float("inf"), float("nan"), -0.0, 1e-7, b"\xff", 1j, np.float32(0.1)],
        "tied": [tied, tied],
    }


def exact(value):
    """Equal only for equal types, order and bits."""
    if isinstance(value, np.ndarray):
        native = value.astype(value.dtype.newbyteorder("=")) if not value.dtype.isnative else value
        return "array", native.dtype.name, native.shape, native.tobytes()
    if isinstance(value, dict):
        return "dict", [(exact(key), exact(child)) for key, child in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [exact(child) for child in value]
    return type(value).__name__, repr(value)
