"""A Hugging Face folder that is written over, or damaged."""

import os

import numpy as np
import pytest

import paramkit as pk


def save(folder, value, **options):
    weights = {name: pk.Parameter(np.full(4, value, "float32"), attrs=pk.Attrs(lr_scale=2)) for name in "ab"}
    pk.save(weights, folder, max_shard_bytes=16, **options)


@pytest.mark.parametrize("call", ["replace", "link", "unlink"])
@pytest.mark.parametrize("survived", range(4))
def test_an_interrupt_at_any_step_leaves_one_whole_checkpoint(tmp_path, monkeypatch, call, survived):
    save(tmp_path, 1)
    real, calls = getattr(os, call), iter(range(survived))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, interrupted)
        try:
            save(tmp_path, 2)
        except KeyboardInterrupt:
            patch.undo()
    assert {x for array in pk.load(tmp_path).values() for x in array} in ({1}, {2})
    save(tmp_path, 3)
    assert sorted(path.name for path in tmp_path.glob("model-*")) == [
        f"model-0000{n}-of-00002.safetensors" for n in "12"
    ]


def test_the_shards_checksums_and_attributes_count(tmp_path):
    save(tmp_path, 1)
    assert pk.open(tmp_path).notes.attrs["b"].lr_scale == 2
    shard = tmp_path / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes().replace(b'"F32"', b'"I32"'))
    with pytest.raises(ValueError, match="checksum of the header"):
        pk.load(tmp_path)
