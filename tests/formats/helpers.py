import numpy as np
import pytest

from paramkit.errors import FormatError
from paramkit.formats import detect
from paramkit.formats.writers import WRITERS
from paramkit.formats.writing import is_leaf, nodes
from paramkit.sources.array import ArraySource
from paramkit.sources.base import Source
from paramkit.values.dtypes import dtype_named
from paramkit.values.names import dotted


def leaves(tree):
    return {dotted(path): node for path, node in nodes(tree) if is_leaf(node)}


def read(path):
    return leaves(detect.read(path).tree)


def sample(dtype="float32", shape=(2, 3)):
    values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    return np.asarray(values % 2 if dtype == "bool" else values).astype("float32").astype(dtype_named(dtype))


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def as_sources(tree):
    if isinstance(tree, dict):
        return {key: as_sources(child) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map(as_sources, tree))
    return ArraySource(tree) if isinstance(tree, np.ndarray) else tree


def write(format_name, tree, folder):
    writer = WRITERS[format_name]
    path = folder / f"written{writer.suffixes[0]}"
    with open(path, "wb") as stream:
        writer.write(as_sources(tree), stream)
    return str(path)


def assert_same(found, expected):
    """Equal names, dtypes, shapes and bits."""
    found, expected = leaves(found), leaves(expected)
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        if isinstance(value, np.ndarray | Source):
            a, b = np.asarray(found[name]), np.asarray(value)
            assert (name, a.dtype, a.shape, a.tobytes()) == (name, b.dtype, b.shape, b.tobytes())
        else:
            assert (name, type(found[name]), found[name]) == (name, type(value), value)


def refused(path, match):
    with pytest.raises(FormatError) as caught:
        detect.read(path)
    # The temporary folder is named after the test, so its words must not count.
    problem = str(caught.value).partition(": ")[2]
    assert match in problem
    return problem


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content)
    return folder / name
