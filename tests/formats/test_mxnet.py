import struct

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import FormatError
from paramkit.formats import detect
from tests.formats.helpers import assert_same, noise, read, refused, sample, saved, write

DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
needs_mxnet = pytest.mark.needs("mxnet")


@pytest.fixture
def mx():
    import mxnet

    return mxnet


def network(mx):
    nn = mx.gluon.nn
    model = nn.HybridSequential()
    model.add(nn.Dense(3, in_units=4), nn.BatchNorm(in_channels=3), nn.Dense(2, in_units=3))
    model.initialize()
    return model


@needs_mxnet
def test_reads_what_mxnet_saves(mx, tmp_path):
    path = str(tmp_path / "saved")
    tree = {name: sample(name) for name in DTYPES} | {"again": noise(2, 3)}
    arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in tree.items()}
    mx.nd.save(path, arrays | {"half": mx.nd.amp_cast(arrays["float32"], np.dtype([("bfloat16", "u2")]))})
    contents = detect.read(path)
    assert_same(contents.tree, tree | {"half": sample("bfloat16")})
    assert contents.convention == contents.tree["again"].convention == "mxnet"
    mx.nd.save(path, list(arrays.values()))
    assert_same(detect.read(path).tree, list(tree.values()))


@needs_mxnet
def test_numpy_mode(mx, tmp_path):
    tree = {"scalar": sample(shape=()), "empty": sample(shape=(0, 2)), "matrix": sample()}
    with mx.np_shape(), mx.util.np_array():
        mx.npx.save(str(tmp_path / "saved"), {name: mx.np.array(array) for name, array in tree.items()})
    assert_same(read(tmp_path / "saved"), tree)


@needs_mxnet
def test_exported_names_lose_their_prefixes(mx, tmp_path):
    model = network(mx)
    model.hybridize()
    model(mx.nd.ones((1, 4)))
    model.export(str(tmp_path / "net"))
    expected = {name: parameter.data().asnumpy() for name, parameter in model.collect_params().items()}
    assert_same(read(tmp_path / "net-0000.params"), expected)
    mx.nd.save(str(tmp_path / "clash"), {"arg:w": mx.nd.ones(1), "aux:w": mx.nd.ones(1)})
    refused(tmp_path / "clash", "two entries are named w")


@needs_mxnet
def test_sparse_arrays(mx, tmp_path):
    dense = noise(7, 3) * np.float32([[0], [1], [0], [0], [1], [1], [0]]) + np.float32(0)
    arrays = {"rows": mx.nd.array(dense).tostype("row_sparse"), "none": mx.nd.zeros((3, 2), stype="row_sparse")}
    mx.nd.save(str(tmp_path / "saved"), arrays)
    found = read(tmp_path / "saved")
    assert_same(found, {"rows": dense, "none": np.zeros((3, 2), "f4")})
    assert_same(found["rows"][2:5, 1:].T, dense[2:5, 1:].T)
    mx.nd.save(str(tmp_path / "csr"), {"m": mx.nd.array(dense).tostype("csr"), "w": mx.nd.array(dense)})
    assert read(tmp_path / "csr")["m"].shape == (7, 3)
    with pytest.raises(FormatError, match="m is a CSR matrix"):
        pk.load(tmp_path / "csr")
    assert_same(pk.load(tmp_path / "csr", ignore="m"), {"w": dense})


@needs_mxnet
@pytest.mark.parametrize("shape", [struct.pack("<3I", 2, 2, 3), struct.pack("<2I2q", 0xF993FAC8, 2, 2, 3)])
def test_older_versions(mx, tmp_path, shape):
    array = shape + struct.pack("<3i", 1, 0, 0) + sample().tobytes()
    path = saved(tmp_path, struct.pack("<3Q", 0x112, 0, 2) + 2 * array + bytes(8))
    assert_same(detect.read(path).tree, [array.asnumpy() for array in mx.nd.load(str(path))])


@needs_mxnet
def test_mxnet_loads_what_is_written(mx, tmp_path):
    tree = {name: sample(name) for name in DTYPES}
    loaded = mx.nd.load(write("mxnet", tree | {"half": sample("bfloat16")}, tmp_path))
    loaded["half"] = mx.nd.amp_cast(loaded["half"], "float32")
    assert_same({name: array.asnumpy() for name, array in loaded.items()}, tree | {"half": sample()})


@needs_mxnet
def test_written_model_gives_the_same_outputs(mx, tmp_path):
    model, other, x = network(mx), network(mx), mx.nd.array(noise(2, 4))
    model.save_parameters(str(tmp_path / "own"))
    other.load_parameters(write("mxnet", read(tmp_path / "own"), tmp_path))
    assert_same(other(x).asnumpy(), model(x).asnumpy())
