"""Writers that share a folder sweep its stale temporary files, and never each other's."""

import os
import sys

import numpy as np
import pytest

import paramkit as pk


@pytest.mark.skipif(sys.platform == "win32", reason="Windows goes by age")
def test_a_temporary_file_stays_locked_until_it_is_swept(tmp_path, monkeypatch):
    """Otherwise a writer that has only just made it could lock it, find it there, and lose it."""
    import fcntl

    from paramkit.formats.atomic import _host

    unlink, removed = os.unlink, []

    def unlink_after_its_writer_tried(path):
        with open(path, "rb") as stream, pytest.raises(BlockingIOError):
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        removed.append(path)
        unlink(path)

    (temporary := tmp_path / f".paramkit-{_host()}-{'0' * 16}.tmp").touch()
    monkeypatch.setattr(os, "unlink", unlink_after_its_writer_tried)
    pk.save({"w": np.ones(2)}, tmp_path / "w")
    assert removed == [str(temporary)]
