import numpy as np

from paramkit.init import Site
from paramkit.values.dtypes import as_dtype


def source(init, shape, dtype="float32", seed=0, path="layer.weight", kind=None):
    return init.source(Site(shape, as_dtype(dtype), seed, path, kind))


def values(*site, **more):
    return np.asarray(source(*site, **more))
