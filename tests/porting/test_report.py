"""A plan tells people what happens, and what to do when it cannot."""

import ast
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import paramkit as pk
from paramkit.plans import report
from paramkit.values.patterns import compact
from tests.porting.layers import maker
from tests.porting.layers.canonical import Canonical
from tests.porting.layers.reference import CASES, Case


def blocks(depth=4, **sizes):
    return {"h": [{name: Canonical(Case("linear", *pair)) for name, pair in sizes.items()} for _ in range(depth)]}


def weights(depth=4, **sizes):
    return {"h": [{name: Case("linear", *pair).weights() for name, pair in sizes.items()} for _ in range(depth)]}


def pasted(plan, option):
    return ast.literal_eval(next(p for p in plan.problems if f"{option}={{" in p).partition(f"{option}=")[2])


def test_repeated_layers_are_one_row_with_source_transform_and_cast():
    source = {
        f"block.{i}.fc.{leaf}": np.zeros(shape) for i in range(12) for leaf, shape in [("kernel", (4, 6)), ("bias", 6)]
    }
    plan = pk.plan(source, blocks(12, up=(4, 6)), convention="linen", rename={"block.*.fc.*": "h.*.up.*"})
    _, header, weight, bias = (" ".join(line.split()) for line in str(plan).splitlines())
    assert header == "target shape source transform cast"
    assert weight == "h.{0..11}.up.weight (6, 4) block.{0..11}.fc.kernel transposed from (4, 6) float64 to float32"
    assert bias == "h.{0..11}.up.bias (6,) block.{0..11}.fc.bias float64 to float32"


@pytest.mark.needs("jax")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lstm-cell", "bias_ih, bias_hh summed from (8,)"),
        ("attention-square", "in_proj_weight split, axes rearranged from (12, 4)"),
        ("conv_transpose2d", "axes rearranged, kernel mirrored from (4, 5, 2, 3)"),
    ],
)
def test_transforms_are_named(name, words):
    assert words in " ".join(str(pk.plan(CASES[name].weights(), maker("nnx").build(CASES[name]))).split())


def test_names_are_merged_only_where_every_combination_exists():
    assert compact(["a.0.b.0", "a.0.b.1", "a.2.b.0", "a.2.b.1"]) == ["a.{0,2}.b.{0,1}"]
    assert compact(["a.0.b.0", "a.1.b.1", "ln_1"]) == ["a.0.b.0", "a.1.b.1", "ln_1"]


def test_the_nearest_names_come_with_a_rename_that_works():
    source = weights(attention_query=(4, 4), attention_key=(4, 4), intermediate=(4, 16))
    target = blocks(key=(4, 4), query=(4, 4), fc=(4, 16))
    plan = pk.plan(source, target)
    assert "h.*.query <- h.*.attention_query or h.*.attention_key" in str(plan)
    rename = pasted(plan, "rename")
    assert rename == {
        "h.*.attention_query.*": "h.*.query.*",
        "h.*.attention_key.*": "h.*.key.*",
        "h.*.intermediate.*": "h.*.fc.*",
    }
    assert pk.plan(source, target, rename=rename).ok


def test_abbreviations_are_understood_and_ties_are_left_to_the_reader():
    square = (4, 4)
    source = weights(query=square, value=square, key=square, first=(4, 6), second=(4, 6))
    plan = pk.plan(source, blocks(v_proj=square, k_proj=square, q_proj=square, fc1=(4, 6), fc2=(4, 6)))
    assert pasted(plan, "rename") == {f"h.*.{name}.*": f"h.*.{name[0]}_proj.*" for name in ("query", "value", "key")}
    assert "h.*.fc1 <- h.*.first or h.*.second" in str(plan)


def test_an_unexpected_flip_points_at_square_siblings():
    source, target = weights(up=(4, 6), mix=(4, 4)), blocks(up=(4, 6), mix=(4, 4))
    for block in source["h"]:
        block["up"]["weight"] = block["up"]["weight"].T
    plan = pk.plan(source, target)
    (problem,) = plan.problems
    assert "so may be the square h.{0..3}.mix.weight" in problem
    halfway = pk.plan(source, target, roles=pasted(plan, "roles"))
    assert halfway.ok
    assert "caution: roles= gives the orientation of some linear weights, but not of the square h.{0..3}.mix" in str(
        halfway
    )
    assert "caution" not in str(pk.plan(source, target, roles={"**.weight": "linear_in_out"}))


@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize("kind", ["layer_norm", "batch_norm"])
def test_a_differing_epsilon_is_pointed_out(framework, other, kind, through_a_file, tmp_path):
    source = pk.initialize(other.module(norm=maker(other.convention).build(CASES[kind])), force=True)
    if through_a_file:
        pk.save(source, source := tmp_path / "w")
    plan = pk.plan(source, framework.module(norm=getattr(framework, kind)(4)))
    assert plan.ok
    assert "caution: epsilon is 0.001 in the source and 1e-05 in the target, in norm" in str(plan)


@pytest.mark.gap("mxnet", "Gluon has no attention layer")
def test_a_differing_number_of_heads_is_pointed_out(framework):
    case, build = CASES["attention-square"], maker(framework.convention).build
    target = (
        build(replace(case, groups=4)) if framework.name != "jax" else maker("equinox").build(replace(case, groups=4))
    )
    assert "heads is 2 in the source and 4 in the target" in str(
        pk.plan(pk.initialize(build(case), force=True), target)
    )


def test_names_from_a_file_stay_text():
    name, found = "<script>x</script>&\x1b[2J", []
    plan = pk.plan({name: np.zeros(2), f"extra{name}": np.zeros(2)}, {name: np.zeros(2)})
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: found.append(tag)
    parser.handle_data = found.append
    parser.feed(report.render_html(plan._transfer))
    assert "table" in found
    assert "script" not in found
    assert "<script>x</script>&\\x1b[2J" in found
    assert "\x1b" not in str(plan) + "".join(found)
