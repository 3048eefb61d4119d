import hashlib
import json

import numpy as np

from tests.formats.helpers import read, refused


def test_public_files_read_as_their_frameworks_read_them(checkpoints):
    for name, expected in json.loads((checkpoints / "expected.json").read_text()).items():
        if expected is None:
            refused(checkpoints / name, "strategy file")
            continue
        arrays = {key: np.asarray(leaf) for key, leaf in read(checkpoints / name).items() if hasattr(leaf, "shape")}
        found = {
            key: [a.dtype.name, list(a.shape), hashlib.sha256(a.tobytes()).hexdigest()[:16]]
            for key, a in arrays.items()
        }
        assert found == expected, name
