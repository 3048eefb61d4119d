"""inspect, diff, verify and backends."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import paramkit as pk

ONES = np.ones((2, 3), "float32")


def test_inspect_shows_ties_attributes_and_values(run):
    frozen = pk.Parameter(ONES, attrs=pk.Attrs(trainable=False, lr_scale=0.5))
    pk.save({"a": frozen, "b": frozen, "step": 7, "loss": np.nan}, "w.safetensors")
    out = run("inspect", "w.safetensors").out
    assert all(text in out for text in ("float32 [2, 3]", "tied to a", "trainable=False", "= 7", "6 values, 24 B"))
    report = run("inspect", "w.safetensors", "--json").json
    assert (report["ties"], report["bytes"], report["values"]) == ([["a", "b"]], 24, {"step": 7, "loss": "nan"})
    assert report["tensors"][0]["attrs"]["lr_scale"] == 0.5


def test_a_tree_shows_repeats_once(run):
    tree = {f"h.{i}.fc.{leaf}": ONES.copy() for i in range(12) for leaf in "wb"} | {"h.12.fc.w": ONES[0]}
    pk.save(tree, "w.npz")
    out = run("inspect", "w.npz", "--tree").out
    assert "{0..11}.fc" in out
    assert "12.fc.w" in out
    assert run("inspect", "w.npz", "--tree", "--all").out.count("[2, 3]") == 24
    assert run("inspect", "w.npz", "--select", "h.3.**").out.count("h.3.fc.") == 2


def test_statistics(run):
    tree = {
        "f": np.array([0, 1, 8, np.nan, np.inf], ml_dtypes.bfloat16),
        "wide": np.float64([-1.7e308, 1.7e308]),
        "i": np.int64([2**62 + 1, 0]),
        "nan": np.float32([np.nan]),
        "empty": np.zeros(0),
        "mask": np.array([True, False]),
        "long": np.arange(1_000_000, dtype="float32"),
    }
    pk.save(tree, "w")
    ran = run("inspect", "w", "--stats", "--json")
    stats = {entry["name"]: entry["stats"] for entry in ran.json["tensors"]}
    assert stats["f"] == {"min": 0, "max": 8, "mean": 3, "nan": 1, "inf": 1, "histogram": [1, 1, 0, 0, 0, 0, 0, 1]}
    assert (stats["i"]["max"], stats["wide"]["mean"], stats["nan"]["min"]) == (2**62 + 1, 0, None)
    assert stats["long"]["histogram"] == [125_000] * 8
    assert not ran.err
    assert "1 NaN, 1 inf" in run("inspect", "w", "--stats").out


def test_every_public_file(run, checkpoints):
    for path in sorted(checkpoints.glob("*/*")):
        status = 2 if "strategy" in path.name else 0
        assert run("inspect", path, "--tree", "--stats").status == status
        assert run("convert", path, "w.safetensors").status == status
        assert run("diff", path, "w.safetensors").status == status


def test_diff(run):
    pk.save({"w": ONES, "v": ONES[0]}, "a.pt")
    pk.save({"w": ONES + 0.25, "v": ONES[0]}, "b.npz")
    pk.save({"w": ONES * np.nan, "x": ONES[0]}, "c.npz")
    assert run("diff", "a.pt", "b.npz")[:2] == (
        1,
        "w: differs by up to 0.25\n1 difference; 2 tensors compared; largest difference 0.25\n",
    )
    assert run("diff", "a.pt", "b.npz", "--atol", 0.25).status == 0
    report = run("diff", "a.pt", "c.npz", "--json").json
    assert (report["equal"], report["max_abs"], report["only_a"], report["only_b"]) == (False, "nan", ["v"], ["x"])
    assert run("diff", "a.pt", "c.npz", "--ignore", "w", "--rename", "v=x").status == 0


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt", "w.npz"])
def test_damage_is_found_by_verify_and_stops_convert(run, name):
    pk.save({"w": np.full(100, 7, "uint8")}, name)
    assert run("verify", name, "--json").json["files"][0]["checksums"]
    Path(name).write_bytes(Path(name).read_bytes().replace(b"\7" * 100, b"\7" * 99 + b"\6"))
    ran = run("verify", name, "--json")
    assert (ran.status, ran.json["ok"]) == (1, False)
    assert run("convert", name, "out.safetensors").status == 2
    assert not Path("out.safetensors").exists()
    assert run("convert", name, "out.safetensors", "--no-verify").status == 0


def test_verify_says_where_there_is_no_checksum(run):
    pk.save({"w": ONES}, "w.params")
    ran = run("verify", "absent", "w.params")
    assert (ran.status, ran.err) == (2, "error: absent: No such file or directory\n")
    assert "no checksums" in ran.out


def test_backends(run):
    rows = {row["name"]: row for row in run("backends", "--json").json["backends"]}
    assert rows["numpy"] == {"name": "numpy", "installed": True, "version": np.__version__}
    assert ".pdparams" in run("backends").out


@pytest.mark.parametrize(
    "arguments",
    [["inspect"], ["nope"], ["inspect", "absent"], ["inspect", "."], ["diff", "a", "b", "--atol", "x"]],
)
def test_an_error_is_one_line(run, arguments):
    ran = run(*arguments, "--json")
    assert (ran.status, ran.err) == (2, f"error: {ran.json['error']}\n")


def test_text_from_a_file_stays_text(run, monkeypatch):
    name = "\x1b]0;title\x07[bold red]a\n\x9b2J\u202e.weight"
    safetensors.numpy.save_file({name: ONES[:, :2].copy()}, "w", {name: name, "format": "pt"})
    pk.save({"other": name}, "v")
    monkeypatch.setattr("click.utils.should_strip_ansi", lambda *_: False)
    commands = [["inspect", "w", "--tree"], ["inspect", "v"], ["diff", "w", "v"], ["convert", "w", "o.pdparams"]]
    for command in [*commands, ["convert", "w", "o.pt"], ["inspect", "w", "--json"]]:
        text = "".join(run(*command)[1:])
        assert "[bold red]a" in text
        assert not any(control in text for control in ("\x1b]", "\x07", "a\n", "\x9b", "\u202e"))
