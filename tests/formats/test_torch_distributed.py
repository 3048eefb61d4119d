import dataclasses
import pickle
import shutil

import numpy as np
import pytest

from paramkit.errors import NotFoundError
from paramkit.formats import detect
from paramkit.sources.composite import Pieces
from tests.formats.helpers import assert_same, noise, refused
from tests.formats.mutation import check_mutants

pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore")]

TREE = {
    "model": {"fc.weight": noise(5, 4), "fc.bias": noise(5), "steps": np.array(3), "none": noise(0, 2)},
    "groups": [{"lr": 0.1, "betas": (0.9, 0.99), "params": ["fc.weight"]}],
    "epoch": 7,
}


def rank_main(rank, folder):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model = {name: torch.from_numpy(array) for name, array in TREE["model"].items()}
    mesh = init_device_mesh("cpu", (2,))
    for name, axis in ("fc.weight", 1), ("fc.bias", 0):
        model[name] = distribute_tensor(model[name], mesh, [Shard(axis)])
    dcp.save({**TREE, "model": model}, checkpoint_id=f"{folder}/checkpoint")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    import torch.multiprocessing

    folder = tmp_path_factory.mktemp("distributed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.multiprocessing.spawn(rank_main, (str(folder),), nprocs=2)
    return folder / "checkpoint"


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "checkpoint")


def edit(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def test_pieces_structure_and_plain_values(folder):
    for path in folder, folder / ".metadata":
        contents = detect.read(path)
        assert_same(contents.tree, TREE)
    weight = contents.tree["model"]["fc.weight"]
    assert type(weight) is Pieces and weight.convention == contents.convention == "torch"
    assert contents.tree["groups"] == TREE["groups"]
    assert len(contents.files) == 3
    contents.deep_check()


def test_pieces_must_tile_the_tensor(folder):
    def repeat(metadata):
        chunks = metadata.state_dict_metadata["model.fc.weight"].chunks
        chunks[1] = chunks[0]

    edit(folder, repeat)
    refused(folder, "model.fc.weight is incomplete")


def test_files_stay_inside_the_folder(folder):
    def climb(metadata):
        for index, place in metadata.storage_data.items():
            outside = f"../checkpoint/{place.relative_path}"
            metadata.storage_data[index] = dataclasses.replace(place, relative_path=outside)

    edit(folder, climb)
    refused(folder, "outside its folder")


def test_parts_of_a_checkpoint_are_named(folder):
    piece = folder / "__1_0.distcp"
    refused(piece, "whose folder is what to open")
    piece.write_bytes(piece.read_bytes()[:1000])
    refused(folder, "truncated")
    piece.unlink()
    with pytest.raises(NotFoundError, match=r"__1_0\.distcp"):
        detect.read(folder)
    (folder / ".metadata").unlink()
    refused(folder, "no .metadata")


def test_mutated_metadata(folder):
    check_mutants((folder / ".metadata").read_bytes(), folder / ".metadata", 300)
