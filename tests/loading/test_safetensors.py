"""The safetensors reader, on good and malformed files."""

import json

import numpy as np
import pytest

import paramkit as pk


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def write(path, header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"w": entry(offsets=(0, 4))}, "needs 8 bytes"),
        ({"w": entry(dtype="F99"), "v": entry(shape=(-2,))}, "w: dtype 'F99'.*v: has the impossible"),
        ({"w": entry(shape=(2**40, 2**40))}, "impossible"),
        ({"w": entry(shape=(1,) * 99 + (2,))}, "axes"),
        ({"w": entry(), "v": entry()}, "overlaps"),
        ({"w": entry((1,), (4, 8))}, "gap"),
        ({"w": entry((1,), (0, 4))}, "4 bytes follow"),
        ({"w": entry((4,), (0, 16))}, "truncated: the data of w"),
        ({"w": 3}, "w: Expected"),
        ({"__metadata__": {"a": 1}, "w": entry()}, "malformed"),
        (b'{"w": {"dtype"', "malformed"),
        (b'{"\xff": 1}', "malformed"),
        (b'{"w":' + b"[" * 100_000, "malformed"),
        (
            b'{"w": %s, "w": %s}' % tuple(json.dumps(entry((1,), span)).encode() for span in [(0, 4), (4, 8)]),
            "repeated",
        ),
        (b'{"w": %s, "w": %s}' % tuple(json.dumps(entry(dtype=code)).encode() for code in ["F32", "I32"]), "repeated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_files_are_named(tmp_path, header, words):
    with pytest.raises(pk.errors.FormatError, match=words):
        pk.open(write(tmp_path / "w", header))


def test_entries_may_be_unordered_unaligned_and_empty(tmp_path):
    header = {"b": entry((), (1, 5)), "e": entry((0, 3), (1, 1)), "a": entry((1,), (0, 1), "U8"), "__metadata__": None}
    loaded = pk.load(write(tmp_path / "w", header, b"\x07" + np.float32(2).tobytes()))
    assert (loaded["a"].tolist(), loaded["b"].tolist(), loaded["e"].shape) == ([7], 2, (0, 3))


def test_names_cannot_drive_a_terminal(tmp_path):
    plan = pk.plan(write(tmp_path / "w", {"\x1b[2J": entry()}), {"w": np.zeros(2)})
    assert "\x1b" not in str(plan) + "".join(plan.problems)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        pk.load(tmp_path / "absent")
    assert isinstance(caught.value, pk.ParamkitError)


@pytest.mark.parametrize("columns", [4096, 3000])
@pytest.mark.parametrize("has_writer", [False, True])
def test_a_file_truncated_during_a_load_is_an_error(tmp_path, columns, has_writer):
    """Another thread is in the middle of a chunk, where a plain mapping would kill the process."""
    path = tmp_path / "w"
    pk.save({"w": np.ones((4096, 4096), "float32")}, path)
    source = pk.open(path)["w"][:, :columns]
    with open(path, "ab" if has_writer else "rb"):  # a writer rules out mapping
        assert pk.load(source, into=np.zeros(source.shape, "float64")).all()
        with pytest.raises(pk.errors.PartialLoadError, match="truncated"):
            pk.load(source, into=np.zeros(source.shape, "float64"), progress=lambda *_: path.write_bytes(b""))
