"""One gloo rank."""

import os
import signal
import warnings

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import paramkit as pk
from paramkit.errors import LayoutError, StorageError, UnsupportedError
from tests.sharding import launch, scenarios
from tests.sharding.layouts import pieces_in
from tests.sharding.scenarios import VALUES, assert_holds

BATCH = torch.linspace(-1, 1, 24).reshape(4, 6)


def line(*spec):
    return pk.Layout(pk.Mesh((dist.get_world_size(),), ("x",)), spec)


def rows(values):
    return pk.shard([torch.tensor(values)], {"0": line("x")})[0]


def network():
    """Sizes that divide by neither 2 nor 4, and that leave some ranks nothing."""
    return nn.Sequential(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 5), nn.LayerNorm(5), nn.Linear(5, 1))


def fsdp(model, **options):
    for layer in model[0], model[2]:
        fully_shard(layer, **options)
    return fully_shard(model, **options)


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (model(BATCH) - 1).square().mean().backward()
        optimizer.step()


def reference(steps):
    model = pk.initialize(pk.lazy(network, "torch"), seed=2)
    train(model, torch.optim.AdamW(model.parameters(), lr=0.01), steps)
    return model


def assert_equals(model, expected, atol=0):
    for name, p in pk.parameters(model).items():
        ((region, piece),) = p.shards()
        np.testing.assert_allclose(piece, pk.parameters(expected)[name].numpy()[region], atol=atol, rtol=0)


def fsdp_trains_and_saves(rank, folder):
    with torch.device("meta"):
        model = network()
    pk.initialize(fsdp(model), seed=2)
    assert_equals(model, reference(0))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    train(model, optimizer, 2)
    with torch.no_grad():
        model(BATCH)  # leaves the root's parameters gathered
    pk.save({"model": model, "optimizer": optimizer, "step": 2}, folder / "fsdp")
    assert len(pieces_in(folder / "fsdp")) == 2
    assert_equals(
        pk.load(folder / "fsdp", into={"model": network()}, ignore=["optimizer.**", "step"])["model"],
        reference(2),
        1e-5,
    )
    with torch.no_grad():
        model(BATCH)
        pk.load(reference(0), into=model)
        torch.testing.assert_close(model(BATCH), reference(0)(BATCH))


@torch.no_grad()
def fsdp_sees_writes_after_a_forward_pass(rank, folder):
    model = fsdp(network())
    bias = pk.parameters(model)["4.bias"]

    def assert_gives(value):
        for _ in range(2):
            assert model(BATCH).flatten().tolist() == [value] * 4
            model.reshard()
        model(BATCH)

    model(BATCH)
    pk.load({"weight": np.zeros((1, 5), "float32"), "bias": np.full(1, 100, "float32")}, into=model[4])
    assert_gives(100)
    bias.set_data(np.full(1, 7, "float32"))
    assert_gives(7)
    gathered = pk.wrap(model[4].bias)
    with pytest.raises(UnsupportedError, match=r"call model.reshard\(\) first"):
        gathered.set_data(np.ones(1, "float32"))
    model.reshard()
    with pytest.raises(UnsupportedError, match="from the model again"):
        gathered.set_data(np.ones(1, "float32"))

    def during_the_pass(*_):
        with pytest.raises(UnsupportedError, match=r"call model.reshard\(\) first"):
            bias.set_data([1.0])
        with pytest.raises(pk.ParamkitError, match=r"call model.reshard\(\) first"):
            pk.load(nn.Linear(5, 1), into=model[4])

    model[3].register_forward_hook(during_the_pass)
    assert_gives(7)


def fsdp_is_refused_where_whole_tensors_are_needed(rank, folder):
    model = fsdp(network())
    for action in (
        lambda: pk.save(model, folder / "x.pt"),
        lambda: pk.save(model, folder / "x.pdparams"),
        lambda: pk.save(model, folder / "x", format="safetensors"),
        lambda: pk.save(model, folder / "x", max_shard_bytes=100),
        lambda: pk.diff(model, network()),
        lambda: pk.diff(network(), model),
    ):
        with warnings.catch_warnings(action="error"), pytest.raises(LayoutError, match=r"whole tensors.* 0\.weight"):
            action()
    assert not list(folder.glob("x*"))
    assert pk.diff({"m": model, "b": VALUES}, {"b": VALUES}, ignore=["m.**"]).equal


def buffers_of_a_model_may_differ_by_rank(rank, folder):
    model = fsdp(network())
    model.register_buffer("seen", torch.full((2,), rank))
    for tree in model, pk.parameters(model):
        pk.save({"model": tree, "rng": torch.Generator().manual_seed(0).get_state()}, folder / "buffers")
    with pytest.raises(LayoutError, match="values for rng, and"):
        pk.save({"model": model, "rng": torch.Generator().manual_seed(rank).get_state()}, folder / "buffers")


def fsdp_resumes(rank, folder):
    hybrid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
    for build, options in (lambda: pk.lazy(network, "torch"), {}), (network, {"mesh": hybrid}):
        model = fsdp(build(), **options)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
        with pytest.raises(FileNotFoundError):
            pk.load(folder / ("fsdp" if rank else "absent"), into={"optimizer": optimizer}, ignore=["model.**", "step"])
        state = pk.load(folder / "fsdp", into={"model": model, "optimizer": optimizer, "step": 0})
        assert state["step"] == 2 and isinstance(optimizer.state[model[0].weight]["exp_avg"], DTensor)
        train(model, optimizer, 2)
        assert_equals(model, reference(4), 1e-5)
    pk.save(model, folder / "hybrid")
    assert len(pieces_in(folder / "hybrid")) == 2


def fsdp_over_tensor_parallel(rank, folder):
    def build():
        return nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 6))

    whole = pk.initialize(pk.lazy(build, "torch"))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(build(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    pk.save(pk.load(whole, into=model), folder / "tp")  # each pair of ranks has a mesh of its own
    assert len(pieces_in(folder / "tp")) == 2
    model = parallelize_module(build(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    pk.load(folder / "tp", into=fsdp(model, mesh=mesh["dp"]))
    assert pk.wrap(model[0].weight).layout.spec == (("tp", "dp"), None)
    torch.testing.assert_close(model(BATCH), whole(BATCH))
    pk.save(model, folder / "2d")
    assert_equals(pk.load(folder / "2d", into=build()), whole)


def meshes_in_any_order(rank, folder):
    meshes = {name: dist.DeviceMesh("cpu", ranks) for name, ranks in {"all": [0, 1, 2, 3], "some": [1, 3]}.items()}
    tree = {n: distribute_tensor(torch.tensor(VALUES), m, [Shard(0)], src_data_rank=None) for n, m in meshes.items()}
    pk.save(tree, folder / "orders")
    assert all(np.array_equal(array, VALUES) for array in pk.load(folder / "orders").values())
    pk.load({"all": -VALUES, "some": -VALUES}, into=tree)
    assert len(pk.wrap(tree["some"]).shards()) == rank % 2
    assert_holds(tree["some" if rank % 2 else "all"], -VALUES)


def shard_keeps_ties_attributes_and_initialisers(rank, folder):
    def build():
        model = nn.ModuleDict({"a": nn.Linear(6, 1), "b": nn.Linear(6, 1), "c": nn.Embedding(8, 6)})
        model.b.weight = model.a.weight
        return model

    attrs = pk.Attrs(trainable=False, lr_scale=0.25)
    whole, lazy, live = (pk.lazy(build, "torch") for _ in range(3))
    for model in whole, lazy, live:
        pk.parameters(model)["c.weight"].set_data(pk.init.Uniform()).attrs = attrs
    for model in lazy, pk.initialize(live, seed=1):
        pk.shard(model, {"b.weight": line("x"), "c.weight": line(None, "x")})
        assert model.a.weight is model.b.weight and isinstance(model.a.weight, DTensor) and model.a.weight.requires_grad
        assert (pk.wrap(model.c.weight).attrs, pk.wrap(model.c.weight).initialized) == (attrs, model is live)
    parameter = lazy.c.weight
    assert_equals(pk.initialize(lazy, seed=1), pk.initialize(whole, seed=1))
    assert_equals(live, whole)
    assert lazy.c.weight is parameter and torch.equal(parameter.full_tensor(), whole.c.weight)
    pk.save(live.state_dict(), folder / "tied")
    with pk.open(folder / "tied") as stored:
        assert stored.ties == [["a.weight", "b.weight"]]
    with pytest.raises(LayoutError, match="another process"):
        pk.shard(live, {"c.weight": line("x")})
    with pytest.raises(TypeError, match="optimiser"):
        pk.shard([whole, torch.optim.SGD(whole.parameters())], {"0.c.weight": line("x")})
    only_here_lazy = pk.shard(pk.lazy(build, "torch"), {"c.weight": line("x")}).c.weight if rank else rows(VALUES)
    with pytest.raises(TypeError, match="no values"):
        pk.save([only_here_lazy], folder / "lazy")


def dtensors_take_values(rank, folder):
    tensor = nn.Parameter(rows(VALUES).to(torch.bfloat16))
    p, loss = pk.wrap(tensor), (tensor * tensor).sum()
    p.set_data(-VALUES, casting="same_kind")
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    assert torch.equal(tensor.full_tensor(), torch.tensor(-VALUES, dtype=torch.bfloat16))
    p.set_data(np.full((4, 6), rank), slice_shape=True)
    assert tensor.full_tensor()[:, 0].tolist() == [0] * 4 + [1] * 4
    with pytest.raises(LayoutError, match="another process"):
        p.numpy()
    pair = {"a": rows(VALUES), "b": rows(-VALUES)}
    pk.load({"a": pair["b"], "b": pair["a"]}, into=pair)
    assert_holds(pair["a"], -VALUES)
    assert_holds(pair["b"], VALUES)


def memory_is_the_pieces_and_little_more(rank, folder):
    from benchmarks.harness import _timed

    def sharded(*spec):
        return pk.shard(pk.lazy(lambda: nn.Linear(8192, 8192), "torch"), {"weight": line(*spec)})

    by_rows, by_columns, piece = sharded("x"), sharded(None, "x"), 8192 * 8192 * 4 / 2e6
    assert not _timed(lambda: pk.initialize(by_rows, rules={"*": "ones"}), None, True)[1] > piece + 64
    assert not _timed(lambda: pk.save(by_rows, folder / "large"), None, True)[1] > 64
    assert not _timed(lambda: pk.load(folder / "large", into=by_columns), None, True)[1] > piece + 64
    assert by_columns.weight.to_local().min() == 1
    for path in pieces_in(folder / "large") if rank == 0 else ():
        path.unlink()


def square_model():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 4))


def exchanges_with_jax(rank, folder):
    """The first directory was written from a JAX mesh. The others are read into one."""
    model = pk.load(folder / "from-jax", into=fsdp(pk.lazy(square_model, "torch")))
    np.testing.assert_allclose(model(torch.eye(8)).detach(), np.load(folder / "outputs.npy"), atol=1e-5)
    pk.save(model, folder / "from-torch")
    pk.save(model, folder / "as-nnx", convention="nnx")


def a_rank_dies_during_a_save(rank, folder):
    pk.save({"w": rows(VALUES)}, folder / "survivor")
    if rank == 1:
        print("passed a_rank_dies_during_a_save", flush=True)
    with pytest.raises(StorageError, match="another rank died"):
        pk.save(
            {"w": rows(-VALUES)}, folder / "survivor", progress=lambda *_: rank and os.kill(os.getpid(), signal.SIGKILL)
        )
    np.testing.assert_array_equal(pk.load(folder / "survivor")["w"], VALUES)
    assert len(pieces_in(folder / "survivor")) == 2


def join(rank, size, port, folder):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous-{port}", rank=rank, world_size=size)


if __name__ == "__main__":
    launch.serve(globals() | scenarios.common(rows, torch.tensor), join)
