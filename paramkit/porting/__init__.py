"""Tools for porting a model: describing your own layers, restructuring weights, and finding where a port goes wrong."""

from paramkit.porting.divergence import Comparison, Difference, compare
from paramkit.porting.layers import linen, register_layer
from paramkit.porting.restructure import fuse, split, stack, unstack
from paramkit.porting.tracing import Trace, trace

__all__ = [
    "Comparison",
    "Difference",
    "Trace",
    "compare",
    "fuse",
    "linen",
    "register_layer",
    "split",
    "stack",
    "trace",
    "unstack",
]
