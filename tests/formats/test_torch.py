import argparse
import collections
import enum
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import paramkit as pk
from paramkit.errors import FormatError, ParamkitError
from paramkit.formats import detect
from paramkit.formats.contents import Placeholder
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import NAMES, dtype_named
from tests.formats.helpers import assert_same, leaves, noise, read, refused, sample, write

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def save(torch, tmp_path):
    def save(tree, **options):
        torch.save(tree, tmp_path / "saved", **options)
        return tmp_path / "saved"

    return save


def arrays(tree):
    import torch

    def array(tensor):
        flat = tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        dtype = dtype_named(str(tensor.dtype).removeprefix("torch."))
        content = bytes(flat.untyped_storage())
        return np.frombuffer(content, dtype).reshape(tensor.shape)

    return {name: array(leaf) if isinstance(leaf, torch.Tensor) else leaf for name, leaf in leaves(tree).items()}


def network(torch):
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2, bias=False))


def views(torch):
    base = torch.arange(24.0).reshape(2, 3, 4)
    waves = torch.tensor([1 + 2j, 3 - 4j])
    return {
        "base": base,
        "tied": base.detach(),
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1, 1:, ::2],
        "row": base[1:, :, :],
        "expanded": torch.arange(3).expand(4, 3),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 4),
        "conj": waves.conj(),
        "neg": waves.clone().conj().imag,
        "parameter": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)),
    }


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", range(6))
def test_views_and_ties_at_every_protocol(torch, save, protocol, zipped):
    tree = views(torch)
    contents = detect.read(save(tree, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped))
    found = contents.tree
    assert_same(found, arrays(tree))
    assert found["base"].identity() == found["tied"].identity() != found["row"].identity()
    assert type(found["row"]) is FileSource and found["row"].strides is None
    assert {contents.convention} == {source.convention for source in found.values()} == {"torch"}


def test_every_dtype(torch, save):
    tree = {name: torch.arange(1.0, 7).reshape(2, 3).to(getattr(torch, name)).T for name in NAMES}
    assert_same(read(save(tree)), arrays(tree))


def rezipped(path, compression, change=lambda name, content: content):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_suffix(".zip"), "w", compression) as new:
        new.writestr("saved/", b"")
        new.writestr("__MACOSX/saved/._data.pkl", b"attributes")
        for name in sorted(old.namelist()):
            new.writestr(name, change(name, old.read(name)))
        new.comment = b"zipped again"
    return path.with_suffix(".zip")


def test_zipped_again_with_compression(torch, save):
    tree = views(torch)
    contents = detect.read(rezipped(save({**tree, "array": noise(30, 30)}), zipfile.ZIP_DEFLATED))
    assert_same(contents.tree, {**arrays(tree), "array": noise(30, 30)})
    assert contents.tree["base"].identity() == contents.tree["tied"].identity()
    contents.deep_check()


def test_big_endian(torch, save):
    def swapped(name, content):
        if "/data/" in name:
            return np.frombuffer(content, "f4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else content

    weight = torch.tensor([[1.5, -2], [3, 4]])
    path = rezipped(save({"a": weight, "b": weight.detach()}), zipfile.ZIP_STORED, swapped)
    found = read(path)
    assert_same(found, arrays({"a": weight, "b": weight}))
    assert found["a"].identity() == found["b"].identity()


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_training_checkpoint(torch, save, protocol):
    model = network(torch)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 2, 3, 3)).sum().backward()
    optimizer.step()
    tree = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3, "counts": noise(40, 9)}
    extras = {
        "args": argparse.Namespace(lr=0.1),
        "best": np.float32(0.5),
        "size": torch.Size([2, 3]),
        "dtype": torch.float16,
        "milestones": collections.Counter([30, 60]),
        "by_mode": {Mode.FAST: 1, Mode.SLOW: 2},
    }
    found = detect.read(save(tree | extras, pickle_protocol=protocol)).tree
    assert {name: found.pop(name) for name in extras} == {
        "args": Placeholder("argparse.Namespace"),
        "best": 0.5,
        "size": (2, 3),
        "dtype": Placeholder("torch.float16"),
        "milestones": {30: 1, 60: 1},
        "by_mode": {"<key 0>": 1, "<key 1>": 2},
    }
    assert_same(found, arrays(tree))
    assert list(found["optimizer"]["state"]) == [0, 1, 2, 3, 4]
    assert found["optimizer"]["param_groups"][0]["betas"] == (0.9, 0.999)


@pytest.mark.parametrize("zipped", [True, False])
def test_whole_module_reads_as_its_state_dict(torch, save, zipped):
    model = network(torch)
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.add_module("again", model[0])
    model[2].owner = [model]
    found = detect.read(save({"ema": model}, _use_new_zipfile_serialization=zipped)).tree["ema"]
    assert list(found) == list(model.state_dict())
    assert_same(found, arrays(model.state_dict()))
    assert found["again.weight"].identity() == found["0.weight"].identity()


def test_tensors_inside_other_objects_are_exposed(torch, save):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.note = "has state"
    optimizer = torch.optim.SGD([weight], momentum=0.9)
    weight.sum().backward()
    optimizer.step()
    subclass = torch.nn.parameter.Buffer(torch.full((2,), 3.0))
    found = read(save({"args": argparse.Namespace(w=weight, n=1), "optimizer": optimizer, "sub": subclass}))
    assert found["args.n"] == 1
    assert found["args.w"].identity() == found["optimizer.param_groups.0.params.0"].identity()
    assert np.asarray(found["optimizer.state.<key 0>.momentum_buffer"]).tolist() == [1, 1]
    assert np.asarray(found["sub"]).tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("kind", ["sparse", "sparse tensor", "quantised", "meta", "nested"])
def test_tensors_with_no_dense_values_are_refused_by_name(torch, save, kind, zipped):
    tensor = {
        "sparse": lambda: torch.eye(2).to_sparse_csc(),
        "sparse tensor": lambda: torch.eye(2).to_sparse_csr(),
        "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(3)]),
        "quantised": lambda: torch.quantize_per_tensor(torch.eye(2), 0.1, 0, torch.qint8),
        "meta": lambda: torch.empty(2, 2, device="meta"),
    }[kind]()
    path = save({"dense": torch.ones(2), "layer": {"w": tensor}}, _use_new_zipfile_serialization=zipped)
    shape = (4,) if kind == "nested" else (2, 2)
    assert read(path)["layer.w"].shape == shape
    target = {"dense": np.zeros(2, "f4"), "layer": {"w": np.zeros(shape, "f4")}}
    for into in None, target:
        with pytest.raises(ParamkitError, match=rf"layer\.w [^/]*{kind}"):
            pk.load(path, into)
    assert not target["dense"].any()
    assert pk.load(path, ignore="layer.w")["dense"].tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipped", [True, False])
def test_sparse_coo_tensors_are_read_as_dense(torch, save, zipped):
    dense = torch.arange(60.0).reshape(4, 5, 3) * (torch.arange(20).reshape(4, 5, 1) % 3 == 0)
    tensors = {
        "elements": dense.to_sparse(),
        "rows": dense.bfloat16().to_sparse(2),
        "mask": dense.bool().to_sparse(),
        "repeats": torch.sparse_coo_tensor([[3, 0, 3, 1], [1, 2, 1, 0]], [1, 2, 4, 8], (4, 3)),
        "zeros": torch.zeros(4, 3).to_sparse(),
        "parameter": torch.nn.Parameter(dense.to_sparse(1)),
    }
    path = save(tensors, _use_new_zipfile_serialization=zipped)
    expected = arrays({name: tensor.detach().to_dense() for name, tensor in tensors.items()})
    assert_same(pk.load(path), expected)
    with pk.open(path) as opened:
        for name, source in opened.items():
            assert_same(np.asarray(source[1:, 1:3].T), expected[name][1:, 1:3].T)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("index", [-1, 3])
def test_a_sparse_index_out_of_range_is_refused_before_any_write(torch, save, index):
    path = save({"a": torch.ones(2), "w": torch.sparse_coo_tensor([[index]], [1.0], (3,), check_invariants=False)})
    target = {"a": np.zeros(2, "f4"), "w": np.zeros(3, "f4")}
    with pytest.raises(ParamkitError, match="w has indices outside its shape"):
        pk.load(path, target)
    assert not target["a"].any()
    assert pk.load(path, ignore="w")["a"].tolist() == [1, 1]


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_written_by_pickle_itself(torch, tmp_path, protocol):
    state = network(torch).state_dict()
    (tmp_path / "state.pkl").write_bytes(pickle.dumps(state, protocol))
    contents = detect.read(tmp_path / "state.pkl")
    assert contents.convention == "torch"
    assert_same(contents.tree, arrays(state))


def test_tar_of_the_first_releases(torch, tmp_path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "20" if value is ... else None

    def pickles(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    Pickler(root := io.BytesIO(), 2).dump(collections.OrderedDict(w=...))
    storages = pickles(1, (10, "cpu", torch.FloatStorage)) + struct.pack("<q8f", 8, *range(8))
    members = {
        "storages": storages + pickles([(11, 10, 1, 7)]),
        "tensors": pickles(1, (20, 11, None)) + struct.pack("<6q", 2, 2, 3, 1, 2, 1),
        "pickle": root.getvalue(),
    }
    with tarfile.open(tmp_path / "old.pth", "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 0.5
            archive.addfile(info, io.BytesIO(content))
    assert_same(read(tmp_path / "old.pth"), arrays(torch.load(tmp_path / "old.pth", weights_only=False)))


@pytest.mark.filterwarnings("ignore")
def test_files_without_weights_are_named(torch, save, tmp_path):
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "script.pt")
    refused(tmp_path / "script.pt", "TorchScript")
    refused(save(argparse.Namespace(lr=1)), "argparse.Namespace and no tensors")


def test_deep_check_finds_a_flipped_bit(torch, save):
    path = save({"w": torch.full((8,), 1.5)})
    detect.read(path).deep_check()
    path.write_bytes(path.read_bytes().replace(struct.pack("<f", 1.5), struct.pack("<f", 1.75), 1))
    with pytest.raises(FormatError, match="data/0 does not match its CRC"):
        detect.read(path).deep_check()


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_loads_what_is_written(torch, tmp_path, mmap):
    shared = noise(3, 2)
    tree = {
        "dtypes": {name: sample(name) for name in NAMES},
        "shapes": [sample(shape=()), sample(shape=(0, 4)), (shared, shared, shared.T)],
        "plain": {0: None, (1, "a"): True, "é": -(2**70), "f": 0.1, "c": 1j, "b": b"\xff", "none": b"", "e": ()},
    }
    loaded = torch.load(write("torch", tree, tmp_path), mmap=mmap)
    assert_same(arrays(loaded), tree)
    assert loaded["plain"] == tree["plain"]
    first, second, _ = loaded["shapes"][2]
    assert first.data_ptr() == second.data_ptr() and first.data_ptr() % 64 == 0


def test_written_state_dict_gives_the_same_outputs(torch, tmp_path):
    model, other, x = network(torch), network(torch), torch.from_numpy(noise(2, 2, 3, 3))
    model(x)
    other.load_state_dict(torch.load(write("torch", arrays(model.state_dict()), tmp_path)))
    assert torch.equal(model.eval()(x), other.eval()(x))
