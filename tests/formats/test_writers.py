import io
import tracemalloc

import numpy as np
import pytest

from paramkit.errors import FormatError
from paramkit.formats import detect
from paramkit.formats.contents import Placeholder
from paramkit.formats.writers import WRITERS
from paramkit.sources import engine
from paramkit.sources.array import zeros
from paramkit.sources.file import File
from paramkit.sources.stored import FileSource
from tests.formats.helpers import as_sources, assert_same, leaves, noise, read, sample, write

every_format = pytest.mark.parametrize("name", WRITERS)


def content(name, tree):
    WRITERS[name].write(as_sources(tree), stream := io.BytesIO())
    return stream.getvalue()


@every_format
def test_round_trip_in_logical_order(name, tmp_path):
    matrix = noise(2, 3)
    views = {"t": matrix.T, "flipped": matrix[::-1], "wide": np.broadcast_to(matrix, (2, 2, 3))}
    tree = {"layer.0.é": matrix, "views": views, "half": [sample("bfloat16")]}
    contents = detect.read(write(name, tree | {"big": matrix.astype(">f4")}, tmp_path))
    assert_same(contents.tree, tree | {"big": matrix})
    assert (contents.format, contents.convention) == (name, WRITERS[name].convention)
    assert all(type(s) is FileSource and s.strides is None for s in leaves(contents.tree).values())


@every_format
def test_equal_content_gives_equal_bytes(name):
    assert content(name, {"w": noise(3, 4)}) == content(name, {"w": np.asfortranarray(noise(3, 4))})


@pytest.mark.parametrize("name", ["torch", "paddle"])
@pytest.mark.parametrize("extra", [{}, {"step": 1}])
def test_ties_are_stored_once(name, extra, tmp_path):
    shared = noise(100, 100)
    tree = {"a": shared, "b": shared, "c": shared.copy(), **extra}
    found = read(write(name, tree, tmp_path))
    assert found["a"].identity() == found["b"].identity() != found["c"].identity()
    assert len(content(name, tree)) < 2.1 * shared.nbytes


@every_format
def test_memory_is_bounded_and_opening_reads_no_data(name, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "SLAB_BYTES", 1 << 18)
    read(write(name, {"w": sample()}, tmp_path))  # imports
    source = zeros((2048, 2048), np.dtype("f4"))
    tracemalloc.start()
    path = write(name, {"w": source}, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < source.nbytes / 8
    sizes, read_into = [], File.read_into
    monkeypatch.setattr(File, "read_into", lambda *args: sizes.append(args[-1]) or read_into(*args))
    assert read(path)["w"].shape == source.shape
    assert 0 < sum(sizes) < 100_000


UNKNOWN = {"object": Placeholder("x"), "text": "\ud800"}
REFUSED = {
    "torch": {"huge": 1 << 3000, frozenset(): 1},
    "paddle": {"u16": sample("uint16"), "f8": sample("float8_e5m2"), "StructuredToParameterName@@": 1},
    "mindspore": {"empty": sample(shape=(0, 2)), "c": sample("complex64"), "none": None, "huge": 2**63},
    "mxnet": {"scalar": sample(shape=()), "empty": sample(shape=(0, 2)), "i16": sample("int16"), "step": 1},
    "flax": {"huge": 2**64, "fine.inner": sample(), 0.5: 1},
    "npz": {"none": None, "raw": b"x", "huge": 2**63},
}


@every_format
def test_one_error_names_all_that_cannot_be_held(name):
    bad = REFUSED[name] | UNKNOWN
    with pytest.raises(FormatError) as caught:
        WRITERS[name].write(as_sources({"fine": sample(), **bad}), stream := io.BytesIO())
    assert not stream.getvalue()
    assert all(f"{key} " in str(caught.value) for key in bad)
    assert "fine " not in str(caught.value)


@pytest.mark.parametrize("name", ["mindspore", "mxnet", "flax", "npz"])
def test_names_that_would_collide_are_refused(name):
    with pytest.raises(FormatError, match=r"a\.b "):
        content(name, {"a.b": sample(), "a": {"b": sample()}})
    with pytest.raises(FormatError, match="0 "):
        content(name, {0: sample(), "0": sample()})
