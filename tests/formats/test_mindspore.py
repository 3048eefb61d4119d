import numpy as np
import pytest

from paramkit.errors import FormatError
from paramkit.formats import detect, mindspore_file
from tests.formats.helpers import assert_same, noise, read, refused, sample, saved, write

pytestmark = pytest.mark.needs("mindspore")

DTYPES = ["bool", "bfloat16", "float16", "float32", "float64"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


@pytest.fixture
def ms():
    import mindspore

    return mindspore


def network(ms):
    return ms.nn.SequentialCell(ms.nn.Dense(40, 30), ms.nn.BatchNorm1d(30), ms.nn.Dense(30, 2))


def arrays(model):
    return {parameter.name: parameter.asnumpy() for parameter in model.get_parameters()}


def test_reads_what_mindspore_saves(ms, tmp_path):
    tree = {name: sample(name) for name in DTYPES} | {"scalar": sample(shape=())}
    entries = [
        {"name": name, "data": ms.Tensor(array.astype("f4"), ms.bfloat16) if name == "bfloat16" else ms.Tensor(array)}
        for name, array in tree.items()
    ]
    ms.save_checkpoint(entries, str(tmp_path / "a.ckpt"), append_dict={"epoch": 3, "note": "héllo"})
    contents = detect.read(tmp_path / "a.ckpt")
    assert_same(contents.tree, tree | {"epoch": np.array(3), "note": "héllo"})
    assert contents.convention == contents.tree["bool"].convention == "mindspore"


def test_split_tensors_and_crc(ms, tmp_path, monkeypatch):
    monkeypatch.setattr(ms.train.serialization, "SLICE_SIZE", 1)  # KiB
    model = network(ms)
    ms.save_checkpoint(model, str(tmp_path / "a.ckpt"), crc_check=True)
    content = (tmp_path / "a.ckpt").read_bytes()
    assert content.count(b"0.weight") > 2
    contents = detect.read(tmp_path / "a.ckpt")
    assert_same(contents.tree, arrays(model))
    contents.deep_check()
    with pytest.raises(FormatError, match="CRC"):
        detect.read(saved(tmp_path, content[:99] + bytes([content[99] ^ 1]) + content[100:])).deep_check()
    refused(saved(tmp_path, content[: content.index(b"0.weight", 100) - 5]), "0.weight is truncated")


@pytest.mark.parametrize("mode", ["AES-GCM", "AES-CBC", "SM4-CBC"])
def test_encrypted_file_is_named(ms, tmp_path, mode):
    ms.save_checkpoint(network(ms), str(tmp_path / "a.ckpt"), enc_key=b"0123456789abcdef", enc_mode=mode)
    refused(tmp_path / "a.ckpt", "encrypted MindSpore")


def test_mindspore_loads_what_is_written(ms, tmp_path):
    tree = {name: sample(name) for name in DTYPES} | {"scalar": sample(shape=())}
    plain = {"epoch": 3, "lr": 0.1, "done": True, "note": "héllo", "blank": ""}
    loaded = ms.load_checkpoint(write("mindspore", tree | {"run": plain}, tmp_path))
    for key, value in plain.items():
        found = loaded.pop(f"run.{key}")
        assert (found if isinstance(found, str) else found.asnumpy().item()) == value
    assert loaded["bfloat16"].dtype == ms.bfloat16
    loaded["bfloat16"] = loaded["bfloat16"].float()
    assert_same({name: value.asnumpy() for name, value in loaded.items()}, tree | {"bfloat16": sample()})


def test_written_model_gives_the_same_outputs(ms, tmp_path, monkeypatch):
    monkeypatch.setattr(mindspore_file, "_RECORD_BYTES", 100)
    model, other, x = network(ms), network(ms), ms.Tensor(noise(3, 40))
    path = write("mindspore", arrays(model), tmp_path)
    assert ms.load_param_into_net(other, ms.load_checkpoint(path)) == ([], [])
    assert_same(other(x).asnumpy(), model(x).asnumpy())
    assert_same(read(path), arrays(model))
