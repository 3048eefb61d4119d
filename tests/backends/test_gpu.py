"""Parameters on a GPU stay there. These tests skip where there is none."""

import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import paramkit as pk
from tests.support import kits
from tests.support.nets import net, snapshot, weights

pytestmark = pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.needs(n)) for n in ("torch", "jax")])


@pytest.fixture
def gpu(name):
    """The device's name, and a test of whether a tensor is on it."""
    if name == "torch":
        import torch

        if torch.cuda.is_available():
            return "cuda:0", lambda tensor: tensor.is_cuda
    else:
        import jax

        if jax.default_backend() == "gpu":
            return "gpu:0", lambda tensor: tensor[...].device.platform == "gpu"
    return pytest.skip("no GPU")


def all_on(gpu, tree):
    return all(gpu[1](p.native) for key, p in pk.parameters(tree).items() if not key.startswith("bn."))


def test_a_model_stays_there_through_every_call(name, gpu, tmp_path):
    kit = kits.get(name)
    model = pk.initialize(pk.lazy(lambda: net(kit), name), seed=1, device=gpu[0])
    assert snapshot(model) == snapshot(pk.initialize(pk.lazy(lambda: net(kit), name), seed=1, device="cpu"))
    pk.load(weights(), into=model)
    pk.parameters(model)["mlp.0.bias" if name == "torch" else "mlp.layers.0.bias"].set_data(np.arange(4))
    pk.save(model, tmp_path / "w")
    wanted = snapshot(pk.load(weights() | {"mlp.0.bias": np.arange(4)}, into=net(kit)))
    assert snapshot(model) == snapshot(pk.load(tmp_path / "w")) == wanted
    assert all_on(gpu, pk.initialize(model, force=True))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3001, 2000)])
def test_casts_transposes_and_overlaps(name, gpu, tmp_path, dtype, shape):
    from paramkit.values.dtypes import dtype_named

    values = np.asarray(np.random.default_rng(0).integers(0, 9, shape))
    wanted = values.astype("float32").astype(dtype_named(dtype))
    tree = pk.load({"a": wanted, "b": np.zeros_like(wanted)}, backend=name, device=gpu[0])
    pk.load(tree, into=tree, rename={"a": "b", "b": "a"})
    assert snapshot(tree) == {"a": bytes(wanted.nbytes), "b": wanted.tobytes()}
    pk.save({"t": (wanted if dtype == "bool" else values.astype("float32")).T.copy()}, tmp_path / "w")
    pk.load({"a": pk.open(tmp_path / "w")["t"].T}, into=tree, allow_missing="b")
    pk.save(tree, tmp_path / "w", wait=False).result()
    assert snapshot(pk.load(tmp_path / "w")) == dict.fromkeys("ab", wanted.tobytes())
    assert all_on(gpu, tree)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_host_memory_is_bounded(name, gpu, tmp_path):
    block, resident = np.broadcast_to(np.float32(1), 1 << 29), []

    def sample(*_):
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)

    def round_trip(values):
        pk.save([values], tmp_path / "w")
        tree = pk.load(tmp_path / "w", backend=name, device=gpu[0], progress=sample)
        pk.save(pk.load(tmp_path / "w", into=tree, progress=sample), tmp_path / "w", progress=sample)

    round_trip(block[: 1 << 25])  # the device's libraries take their own memory first
    resident.clear()
    sample()
    round_trip(block)
    assert max(resident) - resident[0] < block.nbytes / 4
    assert pk.load(tmp_path / "w")[0].all()
