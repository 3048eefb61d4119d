"""Sharded directories: what is stored, what is read, and what a fault leaves behind."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import paramkit as pk
from paramkit.checkpoints import sharded
from paramkit.checkpoints.checkpoint import LiveCheckpoint
from paramkit.errors import FormatError, LayoutError, LoadError, StorageError
from paramkit.formats.native import index
from tests.sharding.layouts import COLUMNS, ROWS, layouts, pieces_in, resharded, rows

VALUES = np.arange(48, dtype="float32").reshape(8, 6)


def blank(like, layout, rank):
    return pk.Parameter(pk.initializer("zeros", like.shape, like.dtype), layout=layout, rank=rank)


def edit_manifest(folder, change):
    record = index.decode((folder / index.NAME).read_bytes())
    change(record)
    (folder / index.NAME).write_bytes(index.encode(record))


@given(st.data(), st.lists(st.integers(0, 9), max_size=3), st.sampled_from([None, 1, 1500]))
def test_any_layout_loads_under_any_other(tmp_path_factory, data, shape, limit):
    folder = tmp_path_factory.mktemp("any")
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    tree = {"a": values.astype("int8"), "b": values.astype("complex128"), "c": (values + 1).astype("float32")}
    tree = {name: np.asarray(array) for name, array in tree.items()}
    resharded(tree, {name: data.draw(layouts(len(shape))) for name in "ab"}, folder, max_shard_bytes=limit)
    wanted = data.draw(layouts(len(shape)))
    rank = data.draw(st.integers(0, wanted.mesh.size - 1))
    loaded = pk.load(folder, into={name: blank(array, wanted, rank) for name, array in tree.items()})
    for name, array in tree.items():
        piece = array[(*wanted.region(array.shape, rank), ...)]
        for found, expected in (loaded[name].native, piece), (pk.load(folder)[name], array):
            assert (found.shape, found.dtype, found.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def test_each_distinct_piece_is_written_once_in_an_ordinary_file(tmp_path):
    replicated = pk.Layout(pk.Mesh((2, 2), ("dp", "mp")), ("mp",))
    for rank in range(4):
        pk.save({"w": pk.Parameter(VALUES, layout=replicated, rank=rank), "b": VALUES[0]}, tmp_path)
    first, second = [safetensors.numpy.load_file(path) for path in pieces_in(tmp_path)]
    assert (set(first), set(second)) == ({"w[0:4, 0:6]", "b[0:6]"}, {"w[4:8, 0:6]"})
    np.testing.assert_array_equal(second["w[4:8, 0:6]"], VALUES[4:])
    assert len(os.listdir(tmp_path)) == 3
    assert json.loads((tmp_path / index.NAME).read_text())["version"] == 1


def test_a_directory_keeps_what_one_file_keeps(tmp_path):
    w = pk.Parameter(VALUES.astype("float16"), attrs=pk.Attrs(lr_scale=2))
    tree = {"model": {"w": w, "again": w}, "__metadata__": np.array(3), "rest": [1.5, (None, "text")], 4: VALUES[:0]}
    for name in "a", "b":
        pk.save(tree, f"{tmp_path}/{name}/")
    pk.save(tree, tmp_path / "one.safetensors")
    assert repr(pk.load(tmp_path / "a")) == repr(pk.load(tmp_path / "one.safetensors"))
    with pk.open(tmp_path / "a" / index.NAME) as stored:
        assert (stored.format, stored.notes.attrs["model.w"].lr_scale) == ("sharded", 2)
        np.testing.assert_array_equal(stored["model.w"].T[1:3, ::2], VALUES.T[1:3, ::2])
    with pytest.raises(StorageError, match="closed"):
        np.asarray(stored["model.w"])
    contents = [{path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab"]
    assert contents[0] == contents[1]


def test_equal_layouts_keep_their_own_number_of_axes(tmp_path):
    resharded({"w": VALUES, "b": VALUES[0]}, {"w": pk.Layout(ROWS.mesh, ("x", None)), "b": ROWS}, tmp_path)
    with pk.open(tmp_path) as stored:
        assert [layout.tensor_map for layout in stored.notes.layouts.values()] == [(0, -1), (0,)]
        np.testing.assert_array_equal(stored["b"], VALUES[0])


def test_which_paths_mean_a_directory(tmp_path):
    def wanted(tree, name, format=None):
        return sharded.is_wanted(LiveCheckpoint(tree), f"{tmp_path}/{name}", format)

    plain, piece = {"w": VALUES}, {"w": pk.Parameter(VALUES, layout=ROWS, rank=1)}
    replica = {"w": pk.Parameter(VALUES, layout=pk.Layout(ROWS.mesh, ()), rank=1)}
    assert all([wanted(plain, "."), wanted(plain, "new/"), wanted(plain, "a.b", "sharded")])
    assert all([wanted(piece, "a.safetensors"), wanted(replica, "run")])
    assert not any([wanted(plain, "run"), wanted(replica, "a.safetensors"), wanted(piece, "a", "safetensors")])
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StorageError, match="is a file"):
        pk.save(piece, tmp_path / "file")


def test_files_stay_within_a_size_limit(tmp_path):
    tree = {f'layer "{i}" é': np.full(50 * i, i, "complex128" if i % 3 else "int8") for i in range(12)}
    resharded(tree | {"large": np.ones(5000)}, {}, tmp_path, max_shard_bytes=12_000)
    sizes = sorted(path.stat().st_size for path in pieces_in(tmp_path))
    assert len(sizes) < 8 and sizes[-2] <= 12_000 and sizes[-1] < 41_000
    loaded = pk.load(tmp_path)
    assert all(np.array_equal(loaded[name], array) for name, array in tree.items())


def test_a_directory_is_resharded_onto_itself(tmp_path):
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    with pk.open(tmp_path) as stored:
        stored.notes.layouts["w"] = COLUMNS
        pk.save(stored, tmp_path)
    assert list(safetensors.numpy.load_file(pieces_in(tmp_path)[1])) == ["w[0:8, 2:4]"]
    np.testing.assert_array_equal(pk.load(tmp_path)["w"], VALUES)
    with pytest.raises(LayoutError, match=r"w: .*2 or more axes"):
        resharded({"w": VALUES[0]}, {"w": COLUMNS}, tmp_path)


def test_a_missing_file_is_named_and_only_needed_ones_are_opened(tmp_path):
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    lost = pieces_in(tmp_path)[2]
    lost.unlink()
    np.testing.assert_array_equal(pk.load(tmp_path, into={"w": blank(VALUES, ROWS, 1)})["w"].native, VALUES[2:4])
    target = {"w": np.zeros_like(VALUES)}
    for verify in True, False:
        with pytest.raises(LoadError, match=rf"{lost.name}.*region \[4:6, 0:6\] of w"):
            pk.load(tmp_path, into=target, verify=verify)
    assert not target["w"].any()
    with pk.open(tmp_path) as stored, pytest.raises(FileNotFoundError, match=lost.name):
        np.asarray(stored["w"])


def test_an_uncovered_region_is_named(tmp_path):
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    edit_manifest(tmp_path, lambda record: record.files.pop(3))
    with pytest.raises(FormatError, match=r"no file covers region \[6:8, 0:6\] of w"):
        pk.load(tmp_path)


def test_only_the_blocks_that_are_read_are_checked(tmp_path):
    values = np.arange(2 << 20, dtype="float32").reshape(8, -1)
    resharded({"w": values}, {"w": rows(2)}, tmp_path)
    with open(pieces_in(tmp_path)[1], "r+b") as stream:
        stream.seek(-1, os.SEEK_END)
        stream.write(b"!")
    np.testing.assert_array_equal(pk.load(tmp_path, into={"w": blank(values, rows(8), 6)})["w"].native, values[6:7])
    for layout in rows(8), pk.Layout(rows(8).mesh, (None, "x")):
        with pytest.raises(LoadError, match=r"00001-of-00002.*checksum of the data of w\[4:8, 0:262144\]"):
            pk.load(tmp_path, into={"w": blank(values, layout, 7)})
    with pk.open(tmp_path) as stored, pytest.raises(FormatError, match="checksum"):
        stored.verify()
    assert (pk.load(tmp_path, verify=False)["w"] != values).sum() == 1


def test_swapped_truncated_and_foreign_files_are_refused(tmp_path):
    for name, values in ("run", VALUES), ("other", -VALUES):
        resharded({"w": values}, {"w": ROWS}, tmp_path / name)
    files = pieces_in(tmp_path / "run")
    own = files[1].read_bytes()
    faults = [
        (files[2].read_bytes(), "another rank"),
        (pieces_in(tmp_path / "other")[1].read_bytes(), "another save"),
        (own[:-1], "truncated"),
        (own + b" ", "another save"),
        (own.replace(b"w[2:4", b"v[2:4"), "checksum of the header"),
    ]
    for contents, problem in faults:
        files[1].write_bytes(contents)
        with pytest.raises(FormatError, match=f"{files[1].name}.*{problem}"):
            pk.load(tmp_path / "run")


def test_a_damaged_manifest_is_refused_with_a_clear_error(tmp_path):
    resharded({"w": VALUES, "b": VALUES[0]}, {"w": ROWS}, tmp_path)
    path = tmp_path / index.NAME
    text = path.read_bytes()
    for place in range(0, len(text), 3):
        path.write_bytes(text[:place] + (b"7" if text[place : place + 1] != b"7" else b"0") + text[place + 1 :])
        with pytest.raises(FormatError, match="checksum of the manifest"):
            pk.open(tmp_path)
        try:
            pk.load(tmp_path, verify=False)
        except pk.ParamkitError as error:
            assert str(tmp_path) in str(error)
    path.write_bytes(text)
    edit_manifest(tmp_path, lambda record: setattr(record, "version", 2))
    with pytest.raises(FormatError, match="version 2"):
        pk.open(tmp_path)


def test_a_manifest_that_stands_for_too_many_pieces_is_refused(tmp_path):
    def inflate(record):
        record.spreads[0] = index.Spread(rows(1 << 20).to_json())
        record.kinds *= 5

    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    edit_manifest(tmp_path, inflate)
    with pytest.raises(FormatError, match="limit"):
        pk.open(tmp_path)


def test_a_plan_notices_a_later_save(tmp_path):
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    plan = pk.plan(tmp_path, into={"w": blank(VALUES, COLUMNS, 0)})
    assert plan.ok
    resharded({"w": -VALUES}, {"w": ROWS}, tmp_path)
    with pytest.raises(LoadError, match="source changed"):
        plan.apply()


_KILLED = """
import os, sys, numpy as np, paramkit as pk
from tests.sharding.layouts import ROWS, resharded
replace, calls = os.replace, iter(range(int(sys.argv[2]), -1, -1))
os.replace = lambda *paths: replace(*paths) if next(calls) else os._exit(9)
resharded({"w": np.zeros((8, 6), "float32")}, {"w": ROWS}, sys.argv[1])
"""


def test_killed_saves_leave_the_previous_one_whole_and_do_not_pile_up(tmp_path):
    strangers = {"notes.txt", "paramkit-000001-mine.safetensors", "ema.safetensors"}
    for name in strangers:
        (tmp_path / name).write_text("mine")
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    for renames in 4, 0, 2, 4:
        assert subprocess.run([sys.executable, "-c", _KILLED, tmp_path, str(renames)], timeout=60).returncode == 9
        np.testing.assert_array_equal(pk.load(tmp_path)["w"], VALUES)
        assert len(os.listdir(tmp_path)) <= len(strangers) + 5 + renames + 1
    resharded({"w": -VALUES}, {"w": rows(2)}, tmp_path)
    np.testing.assert_array_equal(pk.load(tmp_path)["w"], -VALUES)
    assert set(os.listdir(tmp_path)) == {*strangers, index.NAME, *(path.name for path in pieces_in(tmp_path))}
    assert len(pieces_in(tmp_path)) == 2


@pytest.mark.parametrize("name", ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"])
def test_a_folder_never_holds_two_checkpoints_unnoticed(tmp_path, name):
    pk.save({"w": VALUES}, tmp_path / name, format="safetensors")
    with pytest.raises(StorageError, match=rf"already holds {name}.* to .*model\.safetensors, or"):
        pk.save({"w": -VALUES}, tmp_path)
    assert os.listdir(tmp_path) == [name]
    (tmp_path / name).rename(tmp_path / "unrelated.safetensors")
    pk.save({"w": -VALUES}, tmp_path)
    np.testing.assert_array_equal(pk.load(tmp_path)["w"], -VALUES)
    (tmp_path / "unrelated.safetensors").rename(tmp_path / name)
    with pytest.raises(FormatError, match=f"holds several checkpoints .*{name}"):
        pk.open(tmp_path)


def test_a_directory_of_version_1_opens_whole():
    folder = Path(__file__).parents[1] / "data" / "sharded_version_1"
    assert json.loads((folder / index.NAME).read_text())["version"] == 1 and len(pieces_in(folder)) == 3
    with pk.open(folder) as stored:
        stored.verify()
        assert stored.ties == [["w", "tied"]]
        assert stored.notes.layouts["w"] == pk.Layout(pk.Mesh((3,), ("x",)), ("x", None))
    tree = pk.load(folder)
    assert tree.pop("run") == {"step": 100, "name": "first"}
    expected = {"w": VALUES, "tied": VALUES, "columns": VALUES.astype("int8"), "whole": VALUES[0].astype("float16")}
    assert list(tree) == list(expected)
    for name, array in expected.items():
        assert tree[name].dtype == array.dtype and np.array_equal(tree[name], array)


def test_a_failed_save_removes_its_own_files(tmp_path):
    resharded({"w": VALUES}, {"w": ROWS}, tmp_path)
    before = set(os.listdir(tmp_path))
    with pytest.raises(ZeroDivisionError):
        resharded({"w": -VALUES}, {"w": ROWS}, tmp_path, progress=lambda done, total: 1 / (total - done))
    assert set(os.listdir(tmp_path)) == before


def test_background_saves_copy_the_values_and_finish_in_order(tmp_path):
    values = VALUES.copy()
    futures = []
    for _ in range(3):
        values += 1
        futures.append(pk.save({"w": values}, tmp_path, wait=False))
    values[:] = 0
    assert [future.result(60) for future in futures] == [None] * 3
    np.testing.assert_array_equal(pk.load(tmp_path)["w"], VALUES + 3)


def test_more_files_than_descriptors(tmp_path):
    resource = pytest.importorskip("resource")
    values = np.arange(600, dtype="float32").reshape(300, 2)
    resharded({"a": values, "b": -values}, {"a": rows(300), "b": rows(300)}, tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 100, limits[1]))
    try:
        np.testing.assert_array_equal(pk.load(tmp_path)["b"], -values)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (tmp_path / index.NAME).stat().st_size < 300 * 40


def test_a_region_is_found_among_many_pieces():
    parts = np.array_split(np.arange(200).reshape(2, 100), [0, 3, 3, *range(10, 100, 7)], axis=1)
    joined = pk.concat(parts, axis=1)
    for start, stop in (0, 100), (3, 10), (16, 18), (99, 100):
        np.testing.assert_array_equal(joined[:, start:stop], np.concatenate(parts, 1)[:, start:stop])
    assert len(joined.near((slice(0, 2), slice(16, 18)))) == 2
