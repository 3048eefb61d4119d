"""Any chain of views of any Source reads what NumPy gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

import paramkit as pk
from paramkit.sources import engine, stored, views
from paramkit.sources.array import ArraySource
from paramkit.sources.file import File


def factorisations(size):
    pairs = [(a, size // a) for a in range(1, size + 1) if size % a == 0] or [(0, 3)]
    return st.sampled_from(pairs).flatmap(lambda p: st.sampled_from([p, (*p, 1), (1, *p), (size,)]))


@settings(max_examples=400)
@given(data=st.data())
def test_views_agree_with_numpy(tmp_path, monkeypatch, data):
    for module, limit in (engine, "CHUNK_BYTES"), (engine, "SMALL_BYTES"), (stored, "_MAX_SPAN"):
        monkeypatch.setattr(module, limit, data.draw(st.sampled_from([12, 40, 1 << 20])))
    monkeypatch.setattr(stored, "_MAX_SPAN_WITH_GAPS", data.draw(st.sampled_from([12, 40, 1 << 20])))
    monkeypatch.setattr(stored, "_SMALL_BYTES", data.draw(st.sampled_from([0, 1 << 20])))
    monkeypatch.setattr(views, "_MAX_SKIPPED", data.draw(st.sampled_from([3, 1 << 20])))
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5) | st.just((4, 6, 2)))
    array = np.arange(np.prod(shape, dtype=int), dtype="int32").reshape(shape)
    (tmp_path / "data").write_bytes(b"odd" + array.tobytes())
    in_file = stored.FileSource(File(tmp_path / "data"), 3, shape, array.dtype)
    if data.draw(st.booleans()):
        in_file.file.window = lambda *_: None  # as where nothing can be mapped
    source = data.draw(st.sampled_from([in_file, ArraySource(array)]))
    for step in data.draw(st.lists(st.sampled_from(["index", "transpose", "reshape", "concat"]), max_size=5)):
        if step == "index":
            index = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True, max_dims=6))
            source, array = source[index], np.asarray(array[index])
        elif step == "transpose":
            axes = data.draw(st.permutations(range(array.ndim)))
            source, array = source.transpose(axes), array.transpose(axes)
        elif step == "reshape":
            sizes = data.draw(factorisations(array.size))
            source, array = source.reshape(sizes), array.reshape(sizes)
        elif array.ndim:
            axis = data.draw(st.integers(-array.ndim, array.ndim - 1))
            source, array = pk.concat([source, array + 1000], axis), np.concatenate([array, array + 1000], axis)
    assert source.shape == array.shape
    np.testing.assert_array_equal(np.asarray(source), array)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1024, 1536), (1, 0)), ((777, 1301), (1, 0)), ((300, 256, 3, 3), (2, 3, 1, 0)), ((3, 3, 256, 300), (3, 2, 0, 1))],
)
def test_large_transposes(tmp_path, dtype, shape, axes):
    array = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    pk.save({"w": array}, tmp_path / "w")
    with pk.open(tmp_path / "w") as checkpoint:
        for source in checkpoint["w"], ArraySource(array):
            np.testing.assert_array_equal(np.asarray(source.transpose(axes)), array.transpose(axes))


def test_a_source_keeps_its_convention_and_reads_late(tmp_path):
    save_file({"w": np.ones((4, 2), "float32")}, tmp_path / "w", {"format": "pt"})
    with pk.open(tmp_path / "w") as checkpoint:
        view = pk.concat([checkpoint["w"][:2].T, np.ones((2, 2), "float32")], 1).reshape(-1)
        assert (view.convention, view.shape) == ("torch", (8,))
        with pytest.raises(KeyError, match="it has w"):
            checkpoint["v"]
    with pytest.raises(OSError, match="closed"):
        np.asarray(view)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda s: s[4],
        lambda s: s[0, 0, 0],
        lambda s: s[[0, 1]],
        lambda s: s[True],
        lambda s: s[::0],
        lambda s: s.reshape(3, -1),
        lambda s: s.transpose(0, 0),
        lambda s: pk.concat([s, s.T]),
        lambda s: pk.concat([s, np.ones((4, 2), "int8")]),
        lambda s: pk.concat([]),
    ],
)
def test_mistakes_are_our_errors(mistake):
    with pytest.raises(pk.ParamkitError):
        mistake(ArraySource(np.ones((4, 2))))


def test_files_are_read_where_there_is_no_preadv(tmp_path, monkeypatch):
    weights = {str(i): np.full(size, i, "int32") for i, size in enumerate([3, 0, 5, 3 << 20])}
    save_file(weights, tmp_path / "w")
    monkeypatch.delattr("os.preadv", raising=False)
    np.testing.assert_equal(pk.load(tmp_path / "w"), weights)
