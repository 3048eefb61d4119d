"""Real jobs on loopback. One launch runs many scenarios, and each is reported as a test."""

import numpy as np
import pytest

import paramkit as pk
from tests.sharding.launch import launch
from tests.sharding.scenarios import COMMON

TORCH_ON_2 = [
    "fsdp_trains_and_saves",
    "fsdp_sees_writes_after_a_forward_pass",
    "fsdp_is_refused_where_whole_tensors_are_needed",
    "buffers_of_a_model_may_differ_by_rank",
    "shard_keeps_ties_attributes_and_initialisers",
    "dtensors_take_values",
    "memory_is_the_pieces_and_little_more",
    *COMMON,
    "a_rank_dies_during_a_save",
]
TORCH_ON_4 = ["fsdp_resumes", "fsdp_over_tensor_parallel", "meshes_in_any_order"]
JAX = ["models_are_initialised_saved_and_resharded", "devices_may_come_in_any_order", *COMMON]
PADDLE = ["regions_are_paddles_own", "models_are_sharded_saved_and_resharded", *COMMON]


@pytest.fixture(scope="module")
def torch_jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    return launch("torch_ranks", 2, folder, TORCH_ON_2) | launch("torch_ranks", 4, folder, TORCH_ON_4)


@pytest.fixture(scope="module")
def jax_job(tmp_path_factory):
    environment = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    return launch("jax_ranks", 2, tmp_path_factory.mktemp("jax"), JAX, lambda rank, port: environment)


@pytest.fixture(scope="module")
def paddle_job(tmp_path_factory):
    def environment(rank, port):
        return {
            "PADDLE_DISTRI_BACKEND": "gloo",
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_TRAINERS_NUM": "2",
            "PADDLE_CURRENT_ENDPOINT": f"127.0.0.1:{port + rank}",
            "PADDLE_TRAINER_ENDPOINTS": f"127.0.0.1:{port},127.0.0.1:{port + 1}",
            "PADDLE_MASTER": f"127.0.0.1:{port}",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
        }

    return launch("paddle_ranks", 2, tmp_path_factory.mktemp("paddle"), PADDLE, environment)


def assert_passed(failures):
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("scenario", TORCH_ON_2 + TORCH_ON_4)
def test_torch(torch_jobs, scenario):
    assert_passed(torch_jobs[scenario])


@pytest.mark.needs("jax")
@pytest.mark.parametrize("scenario", JAX)
def test_jax(jax_job, scenario):
    assert_passed(jax_job[scenario])


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("scenario", PADDLE)
def test_paddle(paddle_job, scenario):
    assert_passed(paddle_job[scenario])


@pytest.mark.needs("torch", "jax")
def test_a_jax_mesh_and_two_torch_ranks_exchange_a_model(tmp_path):
    """The square kernel shows that the change of axis order composes with the change of layout."""
    from flax import nnx

    def sharded(*spec):
        def build():
            rngs = nnx.Rngs(0)
            norm = nnx.LayerNorm(8, epsilon=1e-5, rngs=rngs)
            return nnx.Sequential(nnx.Linear(8, 8, rngs=rngs), norm, nnx.Linear(8, 4, rngs=rngs))

        return pk.shard(pk.lazy(build, "jax"), {"**.kernel": pk.Layout(pk.Mesh((2, 4), ("dp", "mp")), spec)})

    model = pk.initialize(sharded("dp", "mp"), rules={"**": "normal"})
    outputs = np.asarray(model(np.eye(8, dtype="float32")))
    np.save(tmp_path / "outputs.npy", outputs)
    pk.save(model, tmp_path / "from-jax")
    assert_passed(launch("torch_ranks", 2, tmp_path, ["exchanges_with_jax"])["exchanges_with_jax"])
    for name in "from-torch", "as-nnx":
        loaded = pk.parameters(pk.load(tmp_path / name, into=sharded("mp", "dp")))
        assert all(np.array_equal(p.numpy(), loaded[key].numpy()) for key, p in pk.parameters(model).items())
    with pk.open(tmp_path / "as-nnx") as stored:
        assert {layout.spec for key, layout in stored.notes.layouts.items() if "kernel" in key} == {(None, "d0")}
