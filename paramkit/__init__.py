"""One set of rules for model parameters, on the real parameter types of six frameworks."""

from paramkit import attrs, backends, errors, init
from paramkit.attrs import Attrs
from paramkit.checkpoints.checkpoint import Checkpoint, open
from paramkit.checkpoints.save import save
from paramkit.errors import ParamkitError
from paramkit.init.pending import initializer
from paramkit.params.given import concat
from paramkit.params.initialize import initialize
from paramkit.params.lazy import lazy
from paramkit.params.parameter import Parameter, wrap
from paramkit.params.parameter_dict import ParameterDict, parameters
from paramkit.plans.load import load
from paramkit.plans.plan import Plan, plan
from paramkit.sources.base import Source
from paramkit.trees.kinds import register_node
from paramkit.trees.tensor_tree import TensorTree
from paramkit.values.derive import derive_layouts, layout_dict
from paramkit.values.layout import Layout, Mesh

__all__ = [
    "Attrs",
    "Checkpoint",
    "Layout",
    "Mesh",
    "Parameter",
    "ParameterDict",
    "ParamkitError",
    "Plan",
    "Source",
    "TensorTree",
    "attrs",
    "backends",
    "concat",
    "derive_layouts",
    "errors",
    "init",
    "initialize",
    "initializer",
    "layout_dict",
    "lazy",
    "load",
    "open",
    "parameters",
    "plan",
    "register_node",
    "save",
    "wrap",
]


def __getattr__(name: str) -> object:
    import importlib

    if name in ("layouts", "porting", "training"):
        return importlib.import_module(f"paramkit.{name}")
    if module := {"shard": "params.shard", "diff": "plans.diff"}.get(name):
        return getattr(importlib.import_module(f"paramkit.{module}"), name)
    raise AttributeError(f"module 'paramkit' has no attribute {name!r}")
