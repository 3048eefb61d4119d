"""Resuming gives the same next steps as an uninterrupted run."""

import pytest

import paramkit as pk
from tests.support.nets import snapshot


def torch_state(seed, optimizer="AdamW", dtype="float32", order=1):
    import torch

    torch.manual_seed(seed)
    layers = [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)]
    model = torch.nn.Sequential(*layers).to(getattr(torch, dtype))
    options = {"momentum": 0.9} if optimizer == "SGD" else {}
    opt = getattr(torch.optim, optimizer)([p for layer in layers[::order] for p in layer.parameters()], 0.1, **options)
    return {"model": model, "opt": opt, "schedule": torch.optim.lr_scheduler.MultiStepLR(opt, [1, 4]), "step": 0}


def torch_steps(state, count):
    import torch

    def loss():
        state["opt"].zero_grad()
        value = state["model"](batch).square().sum()
        value.backward()
        return value

    for _ in range(count):
        batch = torch.arange(12).reshape(3, 4).mul(state["step"] + 1).sin().to(state["model"][0].weight.dtype)
        state["opt"].step(loss)
        state["schedule"].step()
        state["step"] += 1
    return state


@pytest.mark.needs("torch")
@pytest.mark.parametrize("steps_before_loading", [0, 2])
@pytest.mark.parametrize("saved_at", [0, 3])
@pytest.mark.parametrize(
    "kind", [("AdamW",), ("AdamW", "bfloat16"), ("SGD",), ("Adafactor",), ("NAdam",), ("LBFGS",)], ids="-".join
)
def test_torch(tmp_path, kind, saved_at, steps_before_loading):
    original = torch_steps(torch_state(0, *kind), saved_at)
    pk.save(original, tmp_path / "w")
    resumed = pk.load(tmp_path / "w", into=torch_steps(torch_state(1, *kind), steps_before_loading))
    assert snapshot(torch_steps(resumed, 3)) == snapshot(torch_steps(original, 3))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("through", ["no template", "torch.save", "live", "lazy"])
def test_torch_by_other_ways(tmp_path, through):
    import torch

    original, resumed = torch_steps(torch_state(0), 3), torch_state(1)
    pk.save(original, path := tmp_path / "w")
    if through == "no template":
        data = pk.load(path, backend="torch")
        for key in "model", "opt", "schedule":
            resumed[key].load_state_dict(data[key])
        resumed["step"] = data["step"]
    elif through == "torch.save":
        torch.save({key: value if key == "step" else value.state_dict() for key, value in original.items()}, path)
        pk.load(path, into=resumed)
    else:
        resumed = pk.lazy(lambda: torch_state(1), "torch") if through == "lazy" else resumed
        pk.plan(original if through == "live" else path, into=resumed).apply()
    assert snapshot(torch_steps(resumed, 3)) == snapshot(torch_steps(original, 3))


@pytest.mark.needs("torch")
def test_an_optimiser_with_its_parameters_in_another_order_is_refused(tmp_path):
    pk.save(torch_steps(torch_state(0), 1), tmp_path / "w")
    target = torch_state(1, order=-1)
    with pytest.raises(ValueError, match="another order"):
        pk.load(tmp_path / "w", into=target)
    assert (target["step"], len(target["opt"].state)) == (0, 0)


@pytest.mark.needs("jax")
def test_nnx(tmp_path):
    import jax.numpy as jnp
    import optax
    from flax import nnx

    def start(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.BatchNorm(4, rngs=rngs))
        return {"model": model, "opt": nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)}

    def steps(state):
        for _ in range(2):
            gradients = nnx.grad(lambda model: (model(jnp.arange(12.0).reshape(3, 4)) ** 3).sum())(state["model"])
            state["opt"].update(state["model"], gradients)
        return state

    pk.save(original := steps(start(0)), tmp_path / "w")
    wanted = snapshot(steps(original))
    for target in start(1), nnx.eval_shape(lambda: start(1)), pk.lazy(lambda: start(1), "jax"):
        assert snapshot(steps(pk.load(tmp_path / "w", into=target))) == wanted


@pytest.mark.needs("jax")
def test_equinox_with_optax_and_a_random_key(tmp_path):
    import equinox as eqx
    import jax
    import optax

    adam = optax.adam(optax.linear_schedule(0.1, 0.01, 5))

    def start(seed):
        model = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(seed))
        return model, adam.init(eqx.filter(model, eqx.is_array)), jax.random.key(seed, impl="rbg")

    def steps(state):
        model, moments, key = state
        for _ in range(2):
            key, use = jax.random.split(key)
            updates, moments = adam.update(
                eqx.filter_grad(lambda m, k: m(jax.random.normal(k, (3,))).sum())(model, use), moments
            )
            model = eqx.apply_updates(model, updates)
        return model, moments, key

    pk.save(original := steps(start(0)), tmp_path / "w")
    assert snapshot(steps(pk.load(tmp_path / "w", into=start(1)))) == snapshot(steps(original))
    assert pk.load(tmp_path / "w", backend="jax")[2] == original[2]
    tree = pk.TensorTree(start(1))
    assert list(map(id, tree.tensors())) == [id(leaf) for leaf in jax.tree.leaves(tree.data) if eqx.is_array(leaf)]
    assert snapshot(steps(tree.update(original))) == snapshot(steps(original))


@pytest.mark.needs("jax")
def test_a_weakly_typed_scalar_stays_one(tmp_path):
    import jax.numpy as jnp

    pk.save({"weak": jnp.asarray(0.1), "strong": jnp.float32(0.1)}, tmp_path / "w")
    swapped = {"weak": jnp.float32(0), "strong": jnp.asarray(0.0)}
    for state in pk.load(tmp_path / "w", into=swapped), pk.load(tmp_path / "w", backend="jax"):
        assert (state["weak"].weak_type, state["strong"].weak_type, state["weak"]) == (True, False, jnp.float32(0.1))
    pk.save(state, tmp_path / "w.npz")


@pytest.mark.needs("torch")
def test_a_torch_generator_resumes(tmp_path):
    import torch

    pk.save({"data": (original := torch.Generator().manual_seed(3))}, tmp_path / "w")
    resumed = pk.load(tmp_path / "w", into={"data": torch.Generator()})["data"]
    assert torch.equal(torch.rand(3, generator=resumed), torch.rand(3, generator=original))
