"""One set of rules for model parameters, on the real parameter types of six frameworks.

Names are imported when first used, so a program pays only for the parts that it calls.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paramkit import attrs, backends, errors, init, layouts, porting, training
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
    from paramkit.params.shard import shard
    from paramkit.plans.diff import diff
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
    "diff",
    "errors",
    "init",
    "initialize",
    "initializer",
    "layout_dict",
    "layouts",
    "lazy",
    "load",
    "open",
    "parameters",
    "plan",
    "porting",
    "register_node",
    "save",
    "shard",
    "training",
    "wrap",
]

_HOMES = {
    "attrs": ["Attrs"],
    "checkpoints.checkpoint": ["Checkpoint", "open"],
    "checkpoints.save": ["save"],
    "errors": ["ParamkitError"],
    "init.pending": ["initializer"],
    "params.given": ["concat"],
    "params.initialize": ["initialize"],
    "params.lazy": ["lazy"],
    "params.parameter": ["Parameter", "wrap"],
    "params.parameter_dict": ["ParameterDict", "parameters"],
    "params.shard": ["shard"],
    "plans.diff": ["diff"],
    "plans.load": ["load"],
    "plans.plan": ["Plan", "plan"],
    "sources.base": ["Source"],
    "trees.kinds": ["register_node"],
    "trees.tensor_tree": ["TensorTree"],
    "values.derive": ["derive_layouts", "layout_dict"],
    "values.layout": ["Layout", "Mesh"],
}

if not TYPE_CHECKING:  # so that a type checker still reports misspelt names

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'paramkit' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), None)
        module = importlib.import_module(f"paramkit.{home or name}")
        return globals().setdefault(name, getattr(module, name) if home else module)

    def __dir__() -> list[str]:
        return __all__
