"""The only code that imports a framework. A backend supplies primitives; the rules live in the core."""

from paramkit.backends.node import Layer, Node
from paramkit.backends.protocol import Backend, Declaration, Draft, Footprint, Spec, footprint
from paramkit.backends.registry import get, installed, names

__all__ = [
    "Backend",
    "Declaration",
    "Draft",
    "Footprint",
    "Layer",
    "Node",
    "Spec",
    "footprint",
    "get",
    "installed",
    "names",
]
