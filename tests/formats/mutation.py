"""Small files of every format, and the rule that any change to one must keep."""

import io
import json
import pickle
import random
import struct

import numpy as np
from safetensors.numpy import save

from paramkit.errors import ParamkitError
from paramkit.formats import detect
from paramkit.formats.writers import WRITERS
from paramkit.sources.base import Source
from tests.formats.helpers import as_sources, leaves, noise, sample


def samples():
    shared = sample()
    arrays = {"a.w": shared, "a.tied": shared, "b": sample("int64", (3,)), "c": sample("float16", (1, 2, 2))}
    nested = {"model": arrays, "run": [1, 0.5, "text", None, (True, 2j)]}

    def written(write):
        write(stream := io.BytesIO())
        return stream.getvalue()

    def by(name, tree):
        return written(lambda stream: WRITERS[name].write(as_sources(tree), stream))

    rows = struct.pack("<I2i2qi2q5iq", 0xF993FAC9, 1, 2, 1, 2, 2, 3, 2, 1, 0, 0, 6, 1, 1)
    return {
        **{name: by(name, arrays) for name in WRITERS},
        **{f"nested {name}": by(name, nested) for name in ("torch", "paddle", "flax")},
        **{f"pickle {n}": pickle.dumps([nested, np.float32(1), noise(300)], n) for n in (0, 2, 5)},
        "row-sparse": struct.pack("<3Q", 0x112, 0, 1) + rows + struct.pack("<2f2q", 1, 2, 1, 0),
        "compressed npz": written(lambda stream: np.savez_compressed(stream, **arrays, o=nested)),
        "npy": written(lambda stream: np.save(stream, shared.astype(">f4").T)),
        "safetensors": save({name: array.copy() for name, array in arrays.items()}, {"format": "pt"}),
    }


def index_sample(folder):
    (folder / "shard").write_bytes(save({"a": sample(), "b": sample()}))
    return json.dumps({"metadata": {}, "weight_map": {"a": "shard", "b": "shard"}}).encode()


def use(path):
    """Open and read everything. Only a ParamkitError may come of it. Returns whether none did."""
    try:
        contents = detect.read(path)
    except ParamkitError:
        return False
    try:
        for leaf in leaves(contents.tree).values():
            repr(leaf)
            if isinstance(leaf, Source):
                hash(leaf.identity())
                assert np.asarray(leaf if leaf.nbytes < 1 << 20 else leaf[(-1,) * leaf.ndim]).dtype == leaf.dtype
        if contents.deep_check:
            contents.deep_check()
    except ParamkitError:
        return False
    finally:
        for file in contents.files:
            file.close()
    return True


def check_mutants(content, path, count):
    chance = random.Random(0)
    path.write_bytes(content)
    assert use(path)
    survived = 0
    for _ in range(count):
        mutant = bytearray(content)
        for _ in range(chance.choice([1, 1, 2, 4])):
            at, other = chance.randrange(len(mutant)), chance.randrange(len(content))
            new = chance.choice([chance.randbytes(1), b"\0", b"\xff", b"\xff" * 4, content[other : other + 6]])
            mutant[at : at + chance.choice([len(new), len(new), len(new), 0, 3])] = new
        path.write_bytes(mutant)
        survived += use(path)
    assert survived < count
