"""A layer of NumPy arrays with torch's names, axes and roles, for environments that have no torch."""

import numpy as np

from paramkit.backends.layers import layer_of
from paramkit.backends.node import Node
from paramkit.conventions.tables import spellings
from paramkit.trees.kinds import KINDS


class Canonical:
    def __init__(self, case):
        self.arrays = {name: np.full(shape, np.nan, "float32") for name, shape in case.shapes().items()}
        self.layer = layer_of(spellings("torch", case.kind), {})


KINDS[Canonical] = Node(lambda model: model.arrays, None, convention="torch", layer=lambda model: model.layer)
