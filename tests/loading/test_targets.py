"""Targets that need care: shared memory, read-only arrays, colliding names."""

import numpy as np
import pytest

import paramkit as pk

SQUARE = np.arange(4.0).reshape(2, 2)


def test_views_of_one_array_must_be_given_agreeing_values():
    base = np.zeros((2, 2))
    with pytest.raises(ValueError, match="share memory"):
        pk.load({"w": SQUARE, "t": SQUARE}, into={"w": base, "t": base.T})
    assert not base.any()
    np.testing.assert_array_equal(pk.load({"w": SQUARE, "t": SQUARE.T}, into={"w": base, "t": base.T})["w"], SQUARE)
    pk.load({"left": np.ones(2), "right": np.full(2, 2.0)}, into={"left": base[:, 0], "right": base[::-1, 1]})
    assert base.tolist() == [[1, 2], [1, 2]]


def test_a_read_only_array_is_refused_before_any_write():
    target = {"a": np.zeros(2), "b": np.broadcast_to(np.zeros(1), 2)}
    with pytest.raises(ValueError, match="b: the array is read-only"):
        pk.load({"a": np.ones(2), "b": np.ones(2)}, into=target)
    assert not target["a"].any()


def test_a_big_endian_target_keeps_its_object():
    target = np.zeros((2, 2), ">f8")
    assert pk.load(SQUARE, into=target) is target
    np.testing.assert_array_equal(target, SQUARE)


def test_keys_that_would_collide_are_escaped():
    def tree(make):
        return {"a.b": make(1), "a": {"b": make(2)}, 0: make(3), "0": make(4), "c.d": make(5)}

    source, target = tree(lambda n: np.full(1, n)), tree(lambda n: np.zeros(1, int))
    assert list(pk.parameters(source)) == ["a\\.b", "a.b", "[0]", "0", "c.d"]
    np.testing.assert_equal(pk.load(source, into=target), source)


@pytest.mark.parametrize("option", ["ignore", "allow_missing", "skip_mismatched"])
def test_a_pattern_that_matches_nothing_is_an_error(option):
    with pytest.raises(ValueError, match=f"{option} pattern 'typo'"):
        pk.load({"w": SQUARE}, into={"w": SQUARE.copy()}, **{option: "typo"})


def test_a_rename_may_not_merge_entries():
    with pytest.raises(ValueError, match="a, b to one name"):
        pk.load({"a": SQUARE, "b": SQUARE}, into={"w": SQUARE.copy()}, rename=lambda name: "w")


def test_an_interrupt_says_what_changed():
    def interrupt(done, total):
        raise KeyboardInterrupt

    ones = np.ones(10_000)  # smaller tensors are copied in one step
    target = {"a": ones * 0, "b": ones * 0}
    with pytest.raises(KeyboardInterrupt) as caught:
        pk.load({"a": ones, "b": ones}, into=target, progress=interrupt)
    assert caught.value.__notes__ == ["These may have changed: a."]
    assert not target["b"].any()


def test_damage_inside_a_compressed_file_changes_nothing(tmp_path):
    values = np.random.default_rng(0).normal(size=100_000)
    np.savez_compressed(path := tmp_path / "w.npz", a=values, b=values)
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)
    target = {"a": values * 0, "b": values * 0}
    with pytest.raises(ValueError, match=r"nothing was changed:\n.*damaged: b\.npy"):
        pk.load(path, into=target)
    assert not target["a"].any()


def test_diff_and_save_check_a_zips_crcs(tmp_path):
    np.savez(path := tmp_path / "w.npz", w=np.ones(1000))
    path.write_bytes(path.read_bytes().replace(np.ones(1).tobytes(), bytes(8), 1))
    for use in lambda: pk.diff(path, path), lambda: pk.save(pk.open(path), tmp_path / "out"):
        with pytest.raises(ValueError, match="CRC"):
            use()
    pk.save(pk.open(path, verify=False), tmp_path / "out")
