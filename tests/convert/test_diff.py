import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import FormatError, OptionError
from tests.support import nets

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        (np.float32([1, NAN, INF, -0.0]), np.float32([1, -NAN, INF, 0.0]), 0),
        (np.float32([1, NAN]), np.float32([1.5, NAN]), 0.5),
        (np.float32([1, 5]), np.float32([NAN, 1]), NAN),
        (np.float32([INF]), np.float32([-INF]), INF),
        (np.float16([60000]), np.float16([-60000]), 120000),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2**64 - 1),
        (np.uint64([2**64 - 1]), np.int64([-1]), 2**64),
        (np.uint8([0]), np.uint8([255]), 255),
        (np.int64([2**53 + 1]), np.float64([2**53]), 1),
        (np.array([True]), np.array([False]), 1),
        (np.complex64([3j]), np.complex64([4]), 5),
        (np.array([1.5], ml_dtypes.bfloat16), np.float32([1.25]), 0.25),
        (np.zeros((0, 2)), np.zeros((0, 2)), 0),
        (np.array(2.0), np.array(3.0), 1),
    ],
)
def test_the_largest_difference_is_exact(a, b, distance):
    for found in pk.diff({"x": a}, {"x": b}), pk.diff({"x": b}, {"x": a}):
        assert found.max_abs == distance or (math.isnan(distance) and math.isnan(found.max_abs))
        assert found.equal == (distance == 0)


def test_everything_that_differs_is_reported():
    ones = np.ones(2, "float32")
    a = {"same": ones, "near": ones, "shape": ones, "dtype": ones, "mine": ones, "step": 1, "loss": NAN}
    b = a | {"near": ones + 0.5, "shape": ones[None], "dtype": ones.astype("float16"), "step": 2, "yours": 0}
    del b["mine"]
    found = pk.diff(a, b)
    assert [entry.name for entry in found.differences] == ["near", "shape", "dtype"]
    assert (found.only_a, found.only_b, found.values) == (["mine"], ["yours"], {"step": (1, 2)})
    assert "shape: shape (2,) against (1, 2)" in str(found)
    assert pk.diff(a, b, 0.5, ignore=["shape", "mine", "yours", "step"]).equal
    with pytest.raises(OptionError, match="atol"):
        pk.diff(a, b, NAN)


@pytest.mark.parametrize("suffix", [".pdparams", ".msgpack", ".ckpt", ".params"])
def test_files_without_roles_pair_by_their_names(suffix, tmp_path):
    w, roles = nets.weights(), {"embed.*": "embedding", "conv.*": "conv"}
    pk.save(w, tmp_path / "w.pt")
    pk.save(w, tmp_path / f"w{suffix}", roles=roles)
    found = pk.diff(tmp_path / "w.pt", tmp_path / f"w{suffix}", roles=roles)
    assert found.equal
    assert found.bookkeeping == ["bn.num_batches_tracked"]
    w["mlp.0.weight"] = w["mlp.0.weight"].T
    assert [e.name for e in pk.diff(w, tmp_path / f"w{suffix}", roles=roles).differences] == ["mlp.0.weight"]


def test_a_lone_matrix_is_settled_by_its_shape_or_by_a_role(tmp_path):
    for rows in 3, 2:
        w = {"t.weight": np.arange(rows * 2.0).reshape(rows, 2)}
        pk.save(w, tmp_path / "w.pt")
        pk.save(w, tmp_path / "w.pdparams", source_convention="torch", roles={"t.*": "linear"})
        assert pk.diff(tmp_path / "w.pt", tmp_path / "w.pdparams", roles={"t.*": "linear"} if rows == 2 else None).equal
    with pytest.raises(OptionError, match=r"t.weight: may be linear or embedding"):
        pk.diff(tmp_path / "w.pt", tmp_path / "w.pdparams")


def test_a_number_equals_the_scalar_that_a_format_made_of_it(tmp_path):
    pk.save({"step": 3}, tmp_path / "w.npz")
    assert pk.diff({"step": 3}, tmp_path / "w.npz").equal


def test_it_streams_and_checks_checksums(tmp_path):
    a = np.zeros(8_000_000, "float32")
    pk.save({"x": a}, tmp_path / "a")
    a[-1] = 2
    pk.save({"x": a}, tmp_path / "b")
    tracemalloc.start()
    found = pk.diff(tmp_path / "a", tmp_path / "b")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.max_abs == 2
    assert peak < a.nbytes
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-1] + b"\1")
    with pytest.raises(FormatError, match="checksum"):
        pk.diff(tmp_path / "a", tmp_path / "b")
