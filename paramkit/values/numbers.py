"""Checks for the numbers that configure a rule or an initialiser."""

import math
import sys
from typing import Any

import numpy as np

from paramkit.errors import OptionError, UnsupportedError

_LARGEST = sys.float_info.max


def real(value: Any, field: str, lowest: float = -math.inf, *, finite: bool = True) -> float:
    """`value` as a Python int or float of at least `lowest`. A NumPy scalar keeps its exact value."""
    if type(value) is not float and type(value) is not int:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) is not float and type(value) is not int:
            raise UnsupportedError(f"{field} must be an int or a float, not {type(value).__name__}")
    if lowest <= value and (-_LARGEST <= value <= _LARGEST or (not finite and abs(value) == math.inf)):
        return value
    wanted = ("a finite number" if finite else "a number") + (f" >= {lowest}" if lowest > -math.inf else "")
    found = value if type(value) is float or abs(value) <= _LARGEST else "an integer beyond any float"
    raise OptionError(f"{field} must be {wanted}, not {found}")
