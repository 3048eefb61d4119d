import pytest

import paramkit as pk
from paramkit.values import patterns

NAMES = ["bias", "a.bias", "a.c_attn.bias", "a.attn.bias", "a", "a.b[0]"]


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("**.bias", NAMES[:4]),
        ("*.bias", ["a.bias"]),
        ("**.attn.bias", ["a.attn.bias"]),
        ("a.*attn.*", NAMES[2:4]),
        ("a.**", NAMES[1:]),
        ("a.**.bias", NAMES[1:4]),
        ("**", NAMES),
        ("*.b[0]", ["a.b[0]"]),
        ("ias", []),
    ],
)
def test_globs_cover_whole_names(pattern, wanted):
    assert list(patterns.select(pattern, NAMES)[0]) == wanted


def test_the_first_match_wins_and_captures_go_in_order():
    rename = {"h.*.ln_*.**": "blocks.*.norm*.**", "**.w": "net.**.weight", "h.**": "never.**"}
    new, idle = patterns.renamed(rename, ["h.0.ln_1.w", "h.1.w", "w", "other"])
    assert (list(new.values()), idle) == (["blocks.0.norm1.w", "net.h.1.weight", "net.weight", "other"], [])


@pytest.mark.parametrize("rename", [{"a**": "b"}, {"a": "*"}, {"a": None}, lambda name: None, "a"])
def test_senseless_renames_are_refused(rename):
    with pytest.raises(pk.errors.OptionError):
        patterns.renamed(rename, ["a"])
