import copy
import json
import math
import pickle
import types

import numpy as np
import pytest

from paramkit.attrs import (
    DEFAULT,
    Attrs,
    ClipByGlobalNorm,
    ClipByNorm,
    ClipByValue,
    DecoupledDecay,
    ErrorClipByValue,
    L1Decay,
    L2Decay,
)
from paramkit.errors import FormatError, OptionError, UnsupportedError

DISTINCT = [
    {},
    {"trainable": False},
    *({"lr_scale": scale} for scale in (1, 0, 5, 5.0, 1e-7, 2**70)),
    *({"regularizer": kind(c)} for kind in (L1Decay, L2Decay, DecoupledDecay) for c in (1e-7, 5, 5.0)),
    *(
        {"clip": kind(*bounds)}
        for kind in (ClipByValue, ErrorClipByValue)
        for bounds in [(1,), (1.0,), (2, 0.5), (-1, -2), (math.inf,), (math.inf, 0), (0, -math.inf)]
    ),
    *({"clip": kind(norm)} for kind in (ClipByNorm, ClipByGlobalNorm) for norm in (1, 1.0, math.inf)),
    *({"clip": ClipByGlobalNorm(math.inf, name)} for name in ("inf", "__import__('os')", '编码器"')),
    *({"model_average": choice} for choice in (True, False)),
    *({"extra": {"a": item}} for item in (1, True, 1.0, math.nan, [1], (1,), 2**200, np.float32(1))),
    *({"extra": {key: None}} for key in (1, "1", True, (1,))),
]


@pytest.mark.parametrize("fields", DISTINCT, ids=repr)
def test_every_copy_keeps_class_and_value(fields):
    attrs = Attrs(**fields)
    text = attrs.to_json()
    json.loads(text, parse_constant=pytest.fail)
    copies = Attrs.from_json(text), pickle.loads(pickle.dumps(attrs)), copy.deepcopy(attrs), attrs.replace()
    for back in copies:
        assert (back, hash(back), back.to_json()) == (attrs, hash(attrs), text)
        assert {name: repr(getattr(back, name)) for name in fields} == {k: repr(v) for k, v in fields.items()}


def test_values_that_serialise_differently_are_different_keys():
    assert len({Attrs(**fields) for fields in DISTINCT}) == len(DISTINCT)


def test_defaults():
    assert DEFAULT == Attrs(True, 1.0, None, None, None, {}) == Attrs.from_json("{}")
    assert DEFAULT.extra == {}
    assert ClipByValue(2) == ClipByValue(2, -2) != ErrorClipByValue(2)
    assert ClipByGlobalNorm(1).group_name == "default_group"
    assert repr(Attrs(regularizer=L2Decay(1.5))) == "Attrs(regularizer=L2Decay(coeff=1.5))"


def test_nothing_changes_a_value():
    given = {"tags": ["a"]}
    attrs = Attrs(clip=ClipByNorm(1), extra=types.MappingProxyType(given))
    given["tags"].append("b")
    attrs.extra["tags"].append("c")
    DEFAULT.extra["new"] = 1
    assert (attrs.extra, DEFAULT.extra) == ({"tags": ["a"]}, {})
    for target, field in (attrs, "trainable"), (attrs, "extra"), (attrs.clip, "clip_norm"):
        with pytest.raises(AttributeError):
            setattr(target, field, 2)


def test_replace_changes_only_what_it_names():
    attrs = Attrs(lr_scale=2, clip=ClipByNorm(1), extra={1: (2,)})
    assert attrs.replace(trainable=False, clip=None) == Attrs(False, 2, extra={1: (2,)})
    with pytest.raises(UnsupportedError, match=r"'lr'.*lr_scale"):
        attrs.replace(lr=2)


def test_numpy_numbers_become_python_numbers_of_the_same_value():
    attrs = Attrs.from_json(Attrs(lr_scale=np.float32(0.1), regularizer=L1Decay(np.int64(3))).to_json())
    assert repr((attrs.lr_scale, attrs.regularizer.coeff)) == "(0.10000000149011612, 3)"


@pytest.mark.parametrize(
    ("kind", "fields", "error"),
    [
        (Attrs, {"trainable": 1}, UnsupportedError),
        (Attrs, {"lr_scale": True}, UnsupportedError),
        (Attrs, {"lr_scale": "2"}, UnsupportedError),
        (Attrs, {"lr_scale": -1}, OptionError),
        (Attrs, {"lr_scale": math.nan}, OptionError),
        (Attrs, {"lr_scale": 10**5000}, OptionError),
        (Attrs, {"regularizer": 0.1}, UnsupportedError),
        (Attrs, {"regularizer": ClipByNorm(1)}, UnsupportedError),
        (Attrs, {"clip": L2Decay(1)}, UnsupportedError),
        (Attrs, {"model_average": 0}, UnsupportedError),
        (Attrs, {"extra": []}, UnsupportedError),
        (Attrs, {"extra": {"a": object()}}, UnsupportedError),
        (L2Decay, {"coeff": -0.1}, OptionError),
        (L1Decay, {"coeff": math.inf}, OptionError),
        (ClipByNorm, {"clip_norm": -1}, OptionError),
        (ClipByGlobalNorm, {"clip_norm": 0}, OptionError),
        (ClipByGlobalNorm, {"group_name": 3, "clip_norm": 1}, UnsupportedError),
        (ClipByGlobalNorm, {"group_name": "a\x1b", "clip_norm": 1}, OptionError),
        (ClipByValue, {"max": -1}, OptionError),
        (ClipByValue, {"max": math.nan}, OptionError),
        (ErrorClipByValue, {"min": 2, "max": 1}, OptionError),
    ],
)
def test_bad_values_name_their_field(kind, fields, error):
    with pytest.raises(error, match=next(iter(fields))):
        kind(**fields)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"trainable": 1}', "trainable"),
        ('{"lr_scale": -1}', "lr_scale"),
        ('{"lr_scale": true}', "lr_scale"),
        ('{"speed": 1}', "speed"),
        ('{"regularizer": {"kind": "L3Decay", "coeff": 1}}', "L3Decay.*regularizer"),
        ('{"regularizer": {"kind": "L2Decay"}}', "coeff"),
        ('{"clip": {"kind": "ClipByNorm", "clip_norm": -1}}', "clip_norm"),
        ('{"clip": {"kind": "ClipByNorm", "clip_norm": "1+1"}}', "clip_norm"),
        ('{"clip": {"kind": "ClipByValue", "max": 1, "mid": 0}}', "mid"),
        ('{"extra": [1]}', "extra"),
        ('{"extra": {"class": "os.system"}}', "extra"),
        ('{"trainable": tr', "attributes"),
        pytest.param('{"extra":' + "[" * 100_000, "attributes", id="deep"),
    ],
)
def test_bad_json_names_its_field(text, named):
    with pytest.raises(FormatError, match=named):
        Attrs.from_json(text)
