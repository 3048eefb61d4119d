"""What has no exact counterpart is refused, and what is renamed or built differently still finds its place."""

import numpy as np
import pytest

import paramkit as pk
from tests.porting.layers import maker
from tests.porting.layers.canonical import Canonical
from tests.porting.layers.reference import CASES, Case
from tests.support.nets import snapshot

SQUARE = np.arange(9, dtype="float32").reshape(3, 3)
ATTENTION = CASES["attention-square"]


def computes(kit, case, layer, weights):
    found = maker(kit.convention).run(case, layer, *case.arguments())
    np.testing.assert_allclose(found, case.expected(weights), atol=2e-5)
    return True


def recorded(case):
    return pk.load(case.weights(), into=Canonical(case))


@pytest.mark.needs("jax")
def test_nnx_has_no_place_for_a_grus_hidden_bias():
    case = CASES["gru-cell"]
    cell = pk.initialize(maker("nnx").build(case))
    before = snapshot(cell)
    with pytest.raises(ValueError, match=r"dense_i\.bias: this gru has no bias_hh_n.*not zero") as raised:
        pk.load(case.weights(), into=cell)
    assert len(raised.value.problems) == 1
    assert snapshot(cell) == before


@pytest.mark.needs("jax")
def test_two_biases_are_summed_in_the_targets_precision():
    case = CASES["lstm-cell"]
    halves = {name: value.astype("float16") for name, value in case.weights().items()}
    cell = pk.load(halves, into=maker("nnx").build(case))
    exact = halves["bias_ih"].astype("float32") + halves["bias_hh"]
    np.testing.assert_array_equal(cell.dense_h.bias[...], exact)


@pytest.mark.needs("jax")
def test_a_pending_initialiser_fills_a_stored_sum_once():
    cell = maker("nnx").build(CASES["lstm-cell"])
    pk.parameters(cell)["dense_h.bias"].init_data(pk.initializer("ones", (8,), "float32"))
    np.testing.assert_array_equal(cell.dense_h.bias[...], 1)


@pytest.mark.parametrize(
    ("name", "surplus"),
    [("lstm-square", {"weight_hr_l0": (1, 2)}), ("attention-square", {"bias_k": (1, 1, 4), "bias_v": (1, 1, 4)})],
)
def test_projections_and_key_biases_are_never_dropped(framework, name, surplus):
    source = CASES[name].weights() | {key: np.ones(shape, "float32") for key, shape in surplus.items()}
    with pytest.raises(ValueError, match=f"not in the target: {', '.join(surplus)};"):
        pk.load(source, into=maker(framework.convention).build(CASES[name]), convention="torch")


@pytest.mark.needs("torch", "paddle")
@pytest.mark.filterwarnings("ignore")
def test_lstm_projections_load_only_within_a_framework():
    import paddle
    import torch

    theirs, ours = torch.nn.LSTM(3, 4, 2, proj_size=2), paddle.nn.LSTM(3, 4, 2, proj_size=2)
    assert "weight_hr_l1" in "".join(pk.plan(theirs, ours).problems)
    assert "weight_ho" in "".join(pk.plan(ours, theirs).problems)
    assert snapshot(pk.load(ours, into=paddle.nn.LSTM(3, 4, 2, proj_size=2))) == snapshot(ours)


@pytest.mark.needs("paddle")
def test_paddles_slipped_names_follow_their_tensors():
    import paddle

    layer = paddle.nn.LSTM(3, 4, 2, proj_size=2)
    assert layer.weight_hh_l1 is layer[1].cell.weight_ih
    target = Canonical(CASES["lstm-stacked"])
    target.arrays = {"weight_ih_l1": np.zeros((16, 2), "float32")}
    pk.load(layer, into=target, ignore=[name for name in pk.parameters(layer) if name != "weight_hh_l1"])
    np.testing.assert_array_equal(target.arrays["weight_ih_l1"], layer[1].cell.weight_ih.numpy())


@pytest.mark.parametrize("source", [ATTENTION.weights(), recorded(ATTENTION)], ids=["by names", "by roles"])
def test_a_fused_entry_is_used_whole_or_not_at_all(framework, source):
    def model(*names):
        return framework.ready(framework.module(**{name: framework.linear(4, 4) for name in names}))

    plan = pk.plan(source, model("q_proj", "k_proj", "out_proj"), convention="torch")
    assert [problem.split(";")[0] for problem in plan.problems] == [
        f"in_proj_{leaf}: the target has no place for its v_proj.{leaf}" for leaf in ("weight", "bias")
    ]
    whole = pk.load(source, into=model("q_proj", "k_proj", "v_proj", "out_proj"), convention="torch")
    weights, eye = ATTENTION.weights(), np.eye(4, dtype="float32")
    expected = weights["in_proj_weight"][8:].T + weights["in_proj_bias"][8:]
    np.testing.assert_allclose(framework.call(whole.v_proj, eye), expected, atol=1e-6)


def test_plain_projections_fill_an_attention_layer(framework):
    weights = ATTENTION.weights()
    plain = pk.porting.split(weights, "in_proj_*", ["q_proj.*", "k_proj.*", "v_proj.*"], axis=0)
    layer = pk.load(plain, into=maker(framework.convention).build(ATTENTION), convention="torch")
    assert computes(framework, ATTENTION, layer, weights)


@pytest.mark.needs("jax")
def test_linear_layers_named_like_flaxs_fill_its_attention_and_back():
    from tests.support.kits import jax_kit as kit

    names, weights = ["query.*", "key.*", "value.*"], ATTENTION.weights()
    plain = pk.porting.split(weights, "in_proj_*", names, axis=0)
    layer = pk.load(plain, into=maker("nnx").build(ATTENTION), rename={"out_proj.*": "out.*"})
    assert computes(kit, ATTENTION, layer, weights)
    linears = pk.load(layer, into=kit.module(**{name: kit.linear(4, 4) for name in ("query", "key", "value", "out")}))
    np.testing.assert_array_equal(linears.key.kernel[...], weights["in_proj_weight"][4:8].T)


def test_a_rename_inside_a_layer_overrides_the_recorded_role(framework):
    stack, single = CASES["lstm-stacked"], Case("lstm", 3, 3)
    options = {"ignore": "*_l0", "rename": {"*_l1": "*_l0"}}
    layer = pk.load(recorded(stack), into=maker(framework.convention).build(single), **options)
    second = {name.replace("l1", "l0"): value for name, value in stack.weights().items() if "l1" in name}
    assert computes(framework, single, layer, second)


def test_a_stack_is_a_list_of_layers(framework):
    stack, single = CASES["lstm-stacked"], Case("lstm", 3, 3)
    layers = [maker(framework.convention).build(single) for _ in range(2)]
    pk.load(stack.weights(), into=layers, convention="torch")
    back = pk.load(layers, into=Canonical(stack)).arrays
    np.testing.assert_allclose(stack.expected(back), stack.expected(stack.weights()), atol=1e-6)


def test_a_layer_of_another_kind_is_refused():
    with pytest.raises(ValueError, match="weight_hh_l0"):
        pk.load(recorded(Case("lstm", 3, 3)), into=Canonical(Case("gru", 3, 4)))


def test_one_entry_never_fills_two_tensors(framework):
    model = framework.module(a=framework.parameter(SQUARE), b=framework.parameter(SQUARE + 1))
    with pytest.raises(ValueError, match="weight fills another tensor too"):
        pk.load({"weight": SQUARE}, into=model, convention="torch", roles={"a": "linear", "b": "linear"})


def test_several_stated_matrices_of_one_module_keep_their_names(framework):
    model = framework.module(wq=framework.parameter(SQUARE * 0), wk=framework.parameter(SQUARE * 0))
    foreign = "torch" if framework.convention in ("paddle", "nnx") else "paddle"
    pk.load({"wq": SQUARE, "wk": -SQUARE}, into=model, convention=foreign, roles={"w*": "linear"})
    np.testing.assert_array_equal([framework.values(model.wq), framework.values(model.wk)], [SQUARE.T, -SQUARE.T])


def test_roles_are_never_ignored_for_bare_arrays():
    with pytest.raises(ValueError, match="roles= would do nothing for kernel"):
        pk.load({"kernel": SQUARE}, into={"kernel": SQUARE * 0}, roles={"kernel": "linear"})


@pytest.mark.needs("jax")
def test_a_leaf_renamed_by_hand_is_not_assumed_to_be_transposed_too():
    from tests.support.kits.jax_kit import linear

    source = {"kernel": SQUARE, "bias": SQUARE[0]}
    with pytest.raises(ValueError, match="order of its axes is unknown"):
        pk.load(source, into=linear(3, 3), convention="torch")
    layer = pk.load(source, into=linear(3, 3), convention="torch", roles={"kernel": "linear"})
    np.testing.assert_array_equal(layer.kernel[...], SQUARE.T)


@pytest.mark.needs("torch")
def test_conv1d_is_a_linear_layer_stored_the_other_way():
    import torch
    from transformers.pytorch_utils import Conv1D

    model = torch.nn.ModuleDict({"a": Conv1D(3, 3), "b": torch.nn.Linear(3, 3)})
    source = {f"{layer}.{leaf}": value for layer in "ab" for leaf, value in [("weight", SQUARE), ("bias", SQUARE[0])]}
    pk.load(source, into=model, roles={"b.weight": "linear_in_out"})  # a role for one says nothing of the other
    x = torch.randn(2, 3)
    torch.testing.assert_close(model["a"](x), model["b"](x))
    for options in {}, {"roles": {"weight": "linear"}}:
        torch.testing.assert_close(pk.load(model["a"], into=torch.nn.Linear(3, 3), **options)(x), model["a"](x))
        torch.testing.assert_close(pk.load(model["b"], into=Conv1D(3, 3), **options)(x), model["a"](x))


@pytest.mark.needs("mxnet")
def test_gluon_reads_and_writes_the_same_recurrent_names(tmp_path):
    from tests.support.kits import mxnet_kit as kit

    case = CASES["lstm-stacked-both-ways"]
    layer, path = pk.load(case.weights(), into=maker("mxnet").build(case)), str(tmp_path / "w.params")
    layer.save_parameters(path)
    assert set(pk.open(path)) == set(pk.parameters(layer))
    assert computes(kit, case, pk.load(path, into=maker("mxnet").build(case)), case.weights())
    np.testing.assert_equal(pk.load(path, into=Canonical(case)).arrays, case.weights())


@pytest.mark.needs("paddle")
def test_paddles_own_file_holds_each_recurrent_tensor_twice(tmp_path):
    import paddle

    case, path = CASES["lstm-stacked-both-ways"], str(tmp_path / "w.pdparams")
    paddle.save(pk.load(case.weights(), into=maker("paddle").build(case)).state_dict(), path)
    np.testing.assert_equal(pk.load(path, into=Canonical(case)).arrays, case.weights())


@pytest.mark.needs("mxnet")
def test_a_gluon_kernel_may_have_its_channels_last():
    from mxnet.gluon import nn

    weights = CASES["conv2d-square"].weights()
    layer = pk.load(weights, into=nn.Conv2D(2, 2, layout="NHWC", in_channels=2), convention="torch")
    np.testing.assert_array_equal(layer.weight.data().asnumpy(), weights["weight"].transpose(0, 2, 3, 1))
