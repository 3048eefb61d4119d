"""Setting the attributes of a whole model by pattern."""

from typing import TypeVar

from paramkit.training.selection import Changes, changed, holders
from paramkit.trees.walk import Walk

Model = TypeVar("Model")


def set_attrs(model: Model, rules: Changes) -> Model:
    """Give each field of a parameter the value of the first matching rule that names it. An Attrs names them all.

    A pattern matches a parameter's own name or its canonical one, and never a buffer. Nothing changes on an error.
    """
    found = holders(Walk(model).tensors)
    for index, attrs in changed(found, rules, "parameter").items():
        found[index].slots[0].set_attrs(attrs)
    return model
