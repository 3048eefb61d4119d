import pickle

import numpy as np
import pytest

from paramkit.formats import detect
from paramkit.sources.stored import FileSource
from tests.formats.helpers import assert_same, leaves, noise, read, sample, saved, write

DTYPES = "bool uint8 int8 int16 int32 int64 bfloat16 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905


@pytest.fixture
def paddle():
    import paddle

    return paddle


def network(paddle):
    nn = paddle.nn
    model = nn.Sequential(nn.Linear(40, 40), nn.BatchNorm1D(40), nn.Linear(40, 40))
    model[2].weight = model[0].weight
    return model


def arrays(tree):
    return {name: leaf.numpy() if hasattr(leaf, "numpy") else leaf for name, leaf in leaves(tree).items()}


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_reads_what_paddle_saves(paddle, tmp_path, protocol, nested):
    state = network(paddle).state_dict()
    state["half"] = paddle.to_tensor([1.0, 2.0]).astype("bfloat16")
    paddle.save({"model": state, "epoch": 2} if nested else state, str(tmp_path / "saved"), protocol=protocol)
    contents = detect.read(tmp_path / "saved")
    found = contents.tree["model"] if nested else contents.tree
    assert_same(found, arrays(state) | {"half": sample("bfloat16", (2,))})
    assert found["0.weight"].identity() == found["2.weight"].identity()
    assert found["0.bias"].identity() != found["2.bias"].identity()
    assert protocol == 2 or type(found["0.weight"]) is FileSource
    assert {contents.convention} == {source.convention for source in found.values()} == {"paddle"}


@pytest.mark.needs("paddle")
def test_equal_internal_names_with_other_values_are_no_tie(paddle, tmp_path):
    models = {}
    for name in "teacher", "student":
        with paddle.utils.unique_name.guard():
            models[name] = paddle.nn.Linear(3, 3).state_dict()
    assert models["teacher"]["weight"].name == models["student"]["weight"].name
    paddle.save(models, str(tmp_path / "both"))
    found = read(tmp_path / "both")
    assert_same(found, arrays(models))
    assert found["teacher.weight"].identity() != found["student.weight"].identity()


@pytest.mark.needs("paddle")
def test_optimizer_state_and_dense_tensors(paddle, tmp_path):
    model = paddle.nn.Linear(2, 2)
    optimizer = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=model.parameters())
    model(paddle.ones([1, 2])).sum().backward()
    optimizer.step()
    paddle.save(optimizer.state_dict(), str(tmp_path / "optimizer"))
    assert_same(read(tmp_path / "optimizer"), arrays(optimizer.state_dict()))
    paddle.save([model.weight.value().get_tensor()], str(tmp_path / "dense"))
    assert_same(read(tmp_path / "dense"), [model.weight.numpy()])


def test_arrays_split_for_old_protocols(tmp_path):
    whole = noise(5, 300)
    parts = {"w@@.0": whole.reshape(-1)[:777], "w@@.1": whole.reshape(-1)[777:]}
    tables = {
        "StructuredToParameterName@@": {"w": "linear_0.w_0"},
        "UnpackBigParamInfor@@": {"w": {"OriginShape": whole.shape, "slices": list(parts)}},
    }
    found = read(saved(tmp_path, pickle.dumps(parts | tables, 2)))
    assert_same(found, {"w": whole})
    assert_same(found["w"][1:4, 100:200].T, whole[1:4, 100:200].T)


def test_bare_arrays_are_paddles_only_by_suffix(tmp_path):
    content = pickle.dumps({"w": noise(2, 2)})
    assert detect.read(saved(tmp_path, content, "a.pdparams")).tree["w"].convention == "paddle"
    assert detect.read(saved(tmp_path, content, "a.pkl")).tree["w"].convention is None


@pytest.mark.needs("paddle")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extra", [{}, {"more": {"epoch": 3, "pair": ("name", sample()), "none": None}}])
def test_paddle_loads_what_is_written(paddle, tmp_path, extra):
    tree = {name: sample(name) for name in DTYPES} | {"scalar": sample(shape=()), "empty": sample(shape=(0, 2))}
    loaded = paddle.load(write("paddle", tree | extra, tmp_path))
    assert [str(loaded[name].dtype) for name in DTYPES] == [f"paddle.{name}" for name in DTYPES]
    assert_same(arrays(loaded), tree | extra | {"bfloat16": tree["bfloat16"].view(np.uint16)})


@pytest.mark.needs("paddle")
def test_written_state_dict_gives_the_same_outputs(paddle, tmp_path):
    model, other, x = network(paddle), network(paddle), paddle.to_tensor(noise(3, 40))
    model(x)
    state = arrays(model.state_dict())
    state["2.weight"] = state["0.weight"]
    assert other.set_state_dict(paddle.load(write("paddle", state, tmp_path))) == ([], [])
    model.eval(), other.eval()
    assert_same(other(x).numpy(), model(x).numpy())
