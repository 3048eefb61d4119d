import gzip
import io
import os
import pickle
import random
import struct
import subprocess
import sys
import zipfile

import pytest
from safetensors.numpy import save

from paramkit.errors import NotFoundError
from paramkit.formats import detect
from paramkit.formats.contents import MAX_NESTING
from tests.formats.helpers import assert_same, read, refused, sample, saved, write
from tests.formats.mutation import check_mutants, index_sample, samples

SAMPLES = samples()


def zipped(name, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def encrypted_zip():
    content = bytearray(zipped("w.npy", SAMPLES["npy"]))
    content[content.index(b"PK\1\2") + 8] |= 1
    return content


IMPOSTORS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML": b"\n\n<!DOCTYPE html>\n<html><body>404</body></html>",
    "XML page": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "no weight_map": b'{"error":{"message": "Repository not found"}}',
    "malformed JSON: Expecting value: line 1": b'// edited\n{"weight_map": {}}',
    "a text file": b"Entry not found",
    "zeros only": bytes(4096),
    "encrypted zip": encrypted_zip(),
    "an encrypted file": b"Salted__" + bytes(range(64)),
    "encrypted or damaged": random.Random(0).randbytes(999),
    "gzip": gzip.compress(SAMPLES["torch"]),
    "zip archive of model.pt": zipped("model.pt", SAMPLES["torch"]),
    "zip method 12": zipped("w.npy", SAMPLES["npy"], zipfile.ZIP_BZIP2),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "GGUF": b"GGUF\3\0\0\0" + bytes(64),
    "pickle with no tensors": pickle.dumps({"vocabulary": ["a"]}),
    "more entries than the limit": struct.pack("<3Q", 0x112, 0, 2**40),
    f"nesting is past the limit of {MAX_NESTING}": b"\x81\xa1a" * 5000 + b"\0",
    "the header claims": struct.pack("<Q", 2**40) + b"{}",
}


@pytest.mark.parametrize("message", IMPOSTORS)
def test_bad_input_is_named(tmp_path, message):
    refused(saved(tmp_path, IMPOSTORS[message], "model.safetensors"), message)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(NotFoundError):
        detect.read(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "pipe", "not a regular file")


@pytest.mark.parametrize("name", SAMPLES)
def test_truncation_is_named_wherever_it_falls(tmp_path, name):
    content = SAMPLES[name]
    for length in range(1, len(content), 1 + len(content) // 150):
        if name == "mindspore" and content[length : length + 3 : 2] == b"\n\n":
            continue  # between two records, which nothing in the format can reveal
        refused(saved(tmp_path, content[:length]), "truncated")


@pytest.mark.parametrize("start", [b"\x80\2", b"\x12\1", b"\x81\xa1", b"\n\x10\n", b"\x1f\x8b", b"PK\3\4"[:3]])
def test_safetensors_length_that_looks_like_a_magic_number(tmp_path, start):
    content = save({"w": sample()})
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].ljust(int.from_bytes(start, "little"))
    assert_same(read(saved(tmp_path, start.ljust(8, b"\0") + header + content[end:])), {"w": sample()})


@pytest.mark.parametrize(("name", "key"), [("mindspore", "abcd{"), ("flax", "abcdef{")])
def test_name_that_looks_like_a_safetensors_header(tmp_path, name, key):
    with open(path := write(name, {key: sample()}, tmp_path), "rb") as stream:
        assert stream.read(9)[8:] == b"{"
    assert_same(read(path), {key: sample()})


def test_safetensors_imports_no_other_reader(tmp_path):
    code = "import sys; from paramkit.formats import detect; detect.read(sys.argv[1]); print(*sys.modules)"
    path = saved(tmp_path, SAMPLES["safetensors"])
    modules = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert not any(
        f"formats.{name}" in modules for name in ("signatures", "binary", "pickles", "folders", "shard_index")
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_files(tmp_path, name):
    check_mutants(SAMPLES[name], tmp_path / "mutant", 300)


def test_mutated_index(tmp_path):
    check_mutants(index_sample(tmp_path), tmp_path / "mutant", 300)
