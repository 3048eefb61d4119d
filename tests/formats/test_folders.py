import json
import os

import pytest
from safetensors.numpy import save_file

from paramkit.errors import FormatError, NotFoundError
from paramkit.formats import detect
from paramkit.formats.folders import preferred_weights
from paramkit.formats.shard_index import shard_names
from tests.formats.helpers import assert_same, noise, read, refused, write

INDEX = "model.safetensors.index.json"
TREE = {"a.weight": noise(2, 3), "é.bias": noise(3), "b.weight": noise(4)}
SHARDS = {name: f"model-0000{1 + place % 2}-of-00002.safetensors" for place, name in enumerate(TREE)}


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for shard in set(SHARDS.values()):
        save_file({name: TREE[name] for name in TREE if SHARDS[name] == shard}, folder / shard, {"format": "pt"})
    write_index(folder, SHARDS)
    for stray in "training_args.bin", "config.json", "pytorch_model.bin", "tf_model.h5":
        (folder / stray).write_text("unread")
    return folder


def test_folder_or_index(folder):
    for path in folder, folder / INDEX:
        contents = detect.read(path)
        assert list(contents.tree) == list(TREE)
        assert_same(contents.tree, TREE)
    assert (contents.convention, contents.metadata, len(contents.files)) == ("torch", {"format": "pt"}, 3)
    assert shard_names(folder / INDEX) == sorted(set(SHARDS.values()))


def test_links_to_blobs_as_in_the_hub_cache(folder, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(folder.iterdir())):
        path.rename(tmp_path / "blobs" / str(number))
        path.symlink_to(f"../blobs/{number}")
    assert_same(read(folder), TREE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 0, 4, "\t"])
@pytest.mark.parametrize(("newline", "before"), [("\n", ""), ("\r\n", ""), ("\n", "\n"), ("\r\n", " " * 8)])
def test_index_as_people_save_it(folder, encoding, indent, newline, before):
    text = before + json.dumps({"weight_map": SHARDS}, indent=indent, ensure_ascii=False) + "\n"
    (folder / INDEX).write_text(text, encoding, newline=newline)
    assert_same(read(folder), TREE)


@pytest.mark.parametrize("name", ["../outside", "sub/../../outside", "..\\outside", "C:outside", "", "a\0", None])
def test_index_cannot_point_outside(folder, name):
    save_file(TREE, folder.parent / "outside")
    write_index(folder, dict.fromkeys(TREE, str(folder.parent / "outside") if name is None else name))
    refused(folder, "outside its folder")
    with pytest.raises(FormatError, match="outside its folder"):
        shard_names(folder / INDEX)


def test_index_and_shards_that_disagree(folder):
    write_index(folder, {name: SHARDS[name] for name in list(TREE)[:2]})
    assert_same(read(folder), TREE)
    write_index(folder, SHARDS | {"c": SHARDS["a.weight"]})
    refused(folder, "lack c (in model-00001")
    write_index(folder, {"a": INDEX})
    refused(folder, "where a shard should be")
    write_index(folder, {"a": "gone.safetensors"})
    with pytest.raises(NotFoundError, match=r"gone\.safetensors"):
        detect.read(folder)
    (folder / INDEX).write_text('{"weight_map": {"a": "x", "a": "y"}}')
    refused(folder, "a is listed twice")


def test_conventions_of_the_shards(folder):
    save_file({"é.bias": TREE["é.bias"]}, folder / SHARDS["é.bias"])
    assert {source.convention for source in read(folder).values()} == {"torch"}
    save_file({"é.bias": TREE["é.bias"]}, folder / SHARDS["é.bias"], {"format": "flax"})
    refused(folder, "different conventions")


def test_shard_that_is_an_lfs_pointer(folder):
    (folder / SHARDS["a.weight"]).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FormatError, match=r"00001-of-00002\.safetensors: a Git LFS pointer"):
        detect.read(folder)


def test_flax_shards(tmp_path):
    weight_map = {}
    for name, array in TREE.items():
        os.rename(write("flax", {name: array}, tmp_path), tmp_path / name)
        weight_map[name.replace(".", "/")] = name
    write_index(tmp_path, weight_map)
    assert_same(read(tmp_path), TREE)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("pytorch_model.bin flax_model.msgpack model.safetensors", "model.safetensors"),
        (f"pytorch_model.bin {INDEX} model-00001-of-00002.safetensors consolidated.safetensors", INDEX),
        ("training_args.bin optimizer.pt pytorch_model.bin.index.json", "pytorch_model.bin.index.json"),
        ("training_args.bin rng_state_0.pth vit.pth vit.safetensors ._vit.pth", "vit.safetensors"),
        ("model.safetensors.index.fp16.json model.fp16-00001-of-00002.safetensors", f"{INDEX[:-4]}fp16.json"),
        ("best.pt last.pt", None),
        ("unet/model.safetensors training_args.bin", None),
        ("model-00001-of-00002.safetensors", None),
    ],
)
def test_preferred_weights(names, chosen):
    assert preferred_weights(names.split()) == chosen


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no weights"),
        (["best.pt", "last.pt"], "several checkpoints (best.pt, last.pt)"),
        (["model-00001-of-00002.safetensors"], "not their index"),
        (["_CHECKPOINT_METADATA"], "Orbax"),
    ],
)
def test_folder_without_clear_weights(tmp_path, names, message):
    for name in names:
        (tmp_path / name).touch()
    refused(tmp_path, message)


@pytest.mark.needs("torch")
def test_folders_saved_by_transformers_and_torch(tmp_path):
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    model = transformers.BertModel(config)
    model.save_pretrained(tmp_path / "hub", max_shard_size="2KB")
    state = model.state_dict()
    expected = {name: tensor.numpy() for name, tensor in state.items()}
    found = read(tmp_path / "hub")
    assert len(shard_names(tmp_path / "hub" / INDEX)) > 1
    assert_same(found, expected)
    weight_map = {name: f"pytorch_model-0000{place % 2}-of-00002.bin" for place, name in enumerate(state)}
    for shard in set(weight_map.values()):
        torch.save({name: state[name] for name in state if weight_map[name] == shard}, tmp_path / shard)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_same(read(tmp_path), expected)
    detect.read(tmp_path).deep_check()
