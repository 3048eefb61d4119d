"""The only code that imports a framework. A backend supplies primitives; the rules live in the core."""

from paramkit.backends.node import Layer, Node
from paramkit.backends.protocol import Backend, Declaration, Draft, Footprint, Spec, footprint
from paramkit.backends.registry import get, installed, names
from paramkit.sources.held import Held, Job, Placement

__all__ = [
    "Backend",
    "Declaration",
    "Draft",
    "Footprint",
    "Held",
    "Job",
    "Layer",
    "Node",
    "Placement",
    "Spec",
    "footprint",
    "get",
    "installed",
    "names",
]
