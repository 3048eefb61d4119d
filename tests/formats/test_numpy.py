import os
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from paramkit.errors import FormatError
from paramkit.formats import detect
from paramkit.formats.binary import blocks, decoded, passes
from paramkit.formats.contents import Placeholder
from paramkit.sources import engine
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import NAMES, dtype_named, is_numpy_native
from tests.formats.helpers import assert_same, noise, read, refused, sample, write

NATIVE = [name for name in NAMES if "float8" not in name and name != "bfloat16"]
ARRAYS = {name: sample(name) for name in NATIVE} | {
    "a/b": np.asfortranarray(noise(3, 4, 5)),
    "é": sample(shape=()),
    "empty": sample(shape=(0, 4)),
    "half": sample("bfloat16"),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    swapped = {f"big {code}": sample().astype(f">{code}").T for code in ("i2", "f8", "c8")}
    other = {"note": "héllo", "names": np.array(["a", "bc"]), "pickled": {"w": noise(20, 20), "n": 1}}
    save(tmp_path / "a.npz", **ARRAYS, **swapped, **other)
    contents = detect.read(tmp_path / "a.npz")
    expected = ARRAYS | {name: array.astype(array.dtype.name) for name, array in swapped.items()}
    assert_same(contents.tree, expected | other | {"names": Placeholder("numpy.ndarray of U2[2]")})
    assert (type(contents.tree["float32"]) is FileSource) == (save is np.savez)
    assert contents.convention is contents.tree["float32"].convention is None
    contents.deep_check()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(tmp_path, version):
    with open(tmp_path / "a", "wb") as stream:
        np.lib.format.write_array(stream, ARRAYS["a/b"], version)
    assert_same(detect.read(tmp_path / "a").tree, ARRAYS["a/b"])


def test_dtype_that_numpy_forgot_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", w=sample("float8_e4m3fn"))
    refused(tmp_path / "a.npz", "w has the dtype")


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    np.savez(tmp_path / "a.npz", **ARRAYS)
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    assert_same(read(tmp_path / "a.npz"), ARRAYS)


def test_numpy_loads_what_is_written(tmp_path):
    arrays = {name: sample(name) for name in NAMES} | ARRAYS
    plain = {"step": 3, "lr": 0.1, "on": True, "note": "é", "blank": ""}
    path = write("npz", arrays | {"run": plain}, tmp_path)
    with np.load(path) as loaded:
        assert {key: loaded[f"run.{key}"].item() for key in plain} == plain
        for name, array in arrays.items():
            found = loaded[name]
            if not is_numpy_native(array.dtype):
                found = found.view(dtype_named(*found.dtype.names))
            assert_same(found, array)
    assert_same({name: leaf for name, leaf in read(path).items() if name in arrays}, arrays)


@pytest.fixture
def compressed(tmp_path, monkeypatch):
    """A member that is many times the size of every buffer, and a count of the bytes decoded."""
    monkeypatch.setattr(blocks, "_BLOCK", 1 << 14)
    monkeypatch.setattr(decoded, "_STAGED", 1 << 15)
    for module in decoded, passes:
        monkeypatch.setattr(module, "KEPT_BYTES", 1 << 17)
    monkeypatch.setattr(engine, "SLAB_BYTES", 1 << 15)
    array, sizes, advance = noise(1024, 512), [], passes.Pass.advance
    monkeypatch.setattr(passes.Pass, "advance", lambda *args: sizes.append(n := advance(*args)) or n)
    np.savez_compressed(tmp_path / "a.npz", w=array)
    return array, read(tmp_path / "a.npz")["w"], sizes


def test_compressed_member_is_decoded_once_in_bounded_memory(compressed):
    array, source, sizes = compressed
    assert sum(sizes) < 1 << 16
    tracemalloc.start()
    total = sum(int(slab.sum()) for slab in engine.stream(source))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == array.view("u1").sum()
    assert peak < array.nbytes / 3 and sum(sizes) < 1.1 * array.nbytes


@pytest.mark.parametrize("order", ["threads", "backwards", "columns"])
def test_compressed_member_in_any_order_takes_a_few_passes(compressed, order):
    array, source, sizes = compressed
    cuts = [np.s_[:, i : i + 4] if order == "columns" else np.s_[2 * i : 2 * i + 8] for i in range(0, 512, 4)]
    cuts = cuts[::-1] if order == "backwards" else cuts
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda cut: np.asarray(source[cut]), cuts)), [array[cut] for cut in cuts])
    assert sum(sizes) < 5 * array.nbytes


def test_compressed_member_notices_damage_and_change(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, w=noise(100, 100))
    source, content = read(path)["w"], bytearray(path.read_bytes())
    content[30_000] ^= 1
    path.write_bytes(content)
    os.utime(path, (1, 1))
    with pytest.raises(FormatError, match="changed after it was opened"):
        np.asarray(source)
    with pytest.raises(FormatError, match=r"w\.npy does not decode"):
        np.asarray(read(path)["w"])
