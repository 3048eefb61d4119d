import argparse
import collections
import copy
import os
import pickle
import struct
import sys

import numpy as np
import pytest

from paramkit.formats import detect
from paramkit.formats.contents import MAX_NESTING, Placeholder
from paramkit.sources.stored import FileSource
from tests.formats.helpers import assert_same, noise, read, refused, sample, saved

Pair = collections.namedtuple("Pair", "first second")


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__.update(entries)


class Runs:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def beside_weights(folder, opcodes):
    """A file of {"w": array, "x": whatever the opcodes leave on the stack}."""
    return saved(folder, pickle.dumps({"w": sample()}, 3)[:-1] + b"\x8c\1x" + opcodes + b"s.")


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_plain_values_at_every_protocol(tmp_path, protocol):
    arrays = {
        "small": sample(),
        "large": noise(200, 100),
        "fortran": np.asfortranarray(noise(30, 20)),
        "permuted": noise(2, 3, 4).transpose(1, 0, 2),
        "half": sample("bfloat16"),
        "empty": sample(shape=(0, 2)),
        "scalar": sample(shape=()),
    }
    plain = [None, True, -(2**100), 0.1, 2j, b"", b"\xff" * 2000, "é" * 3000, "a\nb", {(1, "a"): (), 2: {}}]
    tree = {**arrays, "plain": plain, "texts": ["x" * length for length in range(300)]}
    odd = {"swapped": sample().astype(">f4"), "best": np.float64(0.5), "set": {3}, "raw": bytearray(b"ab")}
    found = detect.read(saved(tmp_path, pickle.dumps(tree | odd, protocol))).tree
    assert_same(found, tree | {"swapped": sample(), "best": 0.5, "set": [3], "raw": b"ab"})
    assert found["plain"] == plain
    assert protocol < 3 or type(found["large"]) is FileSource


def test_python_2_strings_hold_the_bytes(tmp_path):
    def array(values):
        return (
            b"cnumpy.core.multiarray\n_reconstruct\n)R(K\1M%b\x85" % struct.pack("<H", values.size)
            + b"cnumpy\ndtype\nU\2f4K\0K\1\x87R(K\3U\1<NNNtb\x89"
            + b"T%b%btb" % (struct.pack("<I", values.nbytes), values.tobytes())
        )

    content = b"\x80\2ccollections\nOrderedDict\n(](U\1a%be](U\1b%bel\x85R." % (array(noise(3)), array(noise(900)))
    assert_same(read(saved(tmp_path, content)), {"a": noise(3), "b": noise(900)})


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_code_runs(tmp_path, protocol):
    marker = tmp_path / "ran"
    tree = {"w": sample(), "a": Runs(os.mkdir, (str(marker),)), "b": Runs(eval, (f"open({str(marker)!r}, 'w')",))}
    found = read(saved(tmp_path, pickle.dumps(tree | {"args": argparse.Namespace(lr=1)}, protocol)))
    assert not marker.exists()
    assert found["b"] == Placeholder("builtins.eval")
    assert repr(found["args"]) == "<placeholder for argparse.Namespace>"
    assert copy.deepcopy(found["a"]) == found["a"]


def test_nothing_is_imported_and_names_stay_text(tmp_path):
    assert read(beside_weights(tmp_path, b"cthis\ns\n"))["x"] == Placeholder("this.s")
    assert "this" not in sys.modules
    assert "\x1b" not in repr(read(beside_weights(tmp_path, b"c\x1b[2J\ns\n"))["x"])


def test_arrays_do_not_vanish_in_unknown_objects(tmp_path):
    config = argparse.Namespace(lr=1)
    config.parent = config
    holder = argparse.Namespace(mean=sample(), config=config)
    holder.itself = holder
    tree = {"holder": holder, "pair": Pair(1, noise(2)), "easy": Attributes(w=noise(3)), "again": holder}
    unknown = Placeholder("argparse.Namespace")
    exposed = {"mean": sample(), "config": unknown, "itself": unknown}
    expected = {"holder": exposed, "pair": (1, noise(2)), "easy": {"w": noise(3)}, "again": exposed}
    assert_same(read(saved(tmp_path, pickle.dumps(tree))), expected)


DOUBLING = b"K\1" + b"2\x86" * 80
HOSTILE = {
    "memo index": (b"Nr\xff\xff\xff\x7f", "malformed pickle"),
    "memo index as text": (b"Np4000000000\n", "malformed pickle"),
    "declared length": (b"\x8e" + struct.pack("<Q", 2**60), "truncated"),
    "huge integer": (b"\x8b" + struct.pack("<I", 5000) + b"\1" * 5000, "limit"),
    "cycle": (b"]2a", "contains itself"),
    "deep": (b"N" + b"\x85" * 200_000, f"limit of {MAX_NESTING}"),
    "shared references": (b"(" + b"N" * 2000 + b"tq\x70(" + b"h\x70" * 2000 + b"t\x86", "more entries"),
    "long names": (b"(" + b"N" * 9000 + b"tq\x70" + b"0}V%b\nh\x70sq\x70" % (b"k" * 30_000), "names are longer"),
    "state of a global": (b"ccollections\nOrderedDict\n}b", "malformed pickle"),
    "extension code": (b"\x82\1", "malformed pickle"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_pickles_past_the_limits_are_refused(tmp_path, kind):
    opcodes, message = HOSTILE[kind]
    refused(beside_weights(tmp_path, opcodes), message)


@pytest.mark.parametrize("key", [DOUBLING, b"N" + b"\x85" * 500_000], ids=["doubling", "deep"])
def test_keys_are_never_hashed_unchecked(tmp_path, key):
    assert detect.read(beside_weights(tmp_path, b"}" + key + b"K\7s")).tree["x"] == {"<key 0>": 7}
