"""Setting the attributes of a whole model by pattern."""

from typing import TypeVar

from paramkit.training.selection import Changes, changed, holders
from paramkit.trees.walk import Walk

Model = TypeVar("Model")


def set_attrs(model: Model, rules: Changes) -> Model:
    """Give each parameter what the first pattern that matches it says: all its Attrs, or a dict of some fields.

    A pattern matches a parameter's own name or its canonical one, and never a buffer. Nothing changes on an error.
    """
    found = holders(Walk(model).tensors)
    for index, attrs in changed(found, rules, "parameter").items():
        found[index].slots[0].set_attrs(attrs)
    return model
