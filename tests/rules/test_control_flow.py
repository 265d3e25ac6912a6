import numpy as np
import pytest

from tests.flow import ROWS, if_, model
from tests.harness import declines, fires, optimized

RELU, NEG, PASS = "_r = Relu(x)", "_r = Neg(x)", "_r = Identity(x)"
TWO = "float[?,?] _r, float[?,?] _s"


def test_a_decided_if_is_its_branch():
    fires("inline_decided_if", model(ROWS + "k = Less(rows, zero) y = " + if_("k", RELU, NEG)), "Neg")
    declines("inline_decided_if", model(ROWS + "k = Less(rows, one) y = " + if_("k", RELU, NEG)))


@pytest.mark.parametrize("declared", ["bool c", "bool[1] c", "bool[] c"])
def test_a_condition_is_known_in_its_branch(declared):
    code = "y = " + if_("c", "_r = " + if_("c", RELU, "_r = Abs(x)"), NEG)
    feeds = [
        {"x": np.float32([[1, -2, 3]]), "c": np.array([c] if "[" in declared else c)} for c in (True, False)
    ]
    fires("inline_decided_if", model(code, inputs=f"float[n,3] x, {declared}"), "If Relu Neg", feeds=feeds)


def test_a_dim_is_known_in_its_branch_only():
    code = ROWS + "k = Equal(rows, one) y = " + if_("k", "_r = Size(x)", "_r = Size(x)", "int64 _r")
    [branch] = [node for node in optimized(model(code, "int64 y")).model.graph.node if node.op_type == "If"]
    bodies = {each.name: [node.op_type for node in each.g.node] for each in branch.attribute}
    assert bodies["then_branch"] == ["Constant"] != bodies["else_branch"]


@pytest.mark.parametrize("rows", [1, 2])
def test_the_rank_check_round_squeeze_goes_once_the_dim_is_decided(rows):
    code = ROWS + "k = Equal(rows, one) s = " + if_("k", "_r = Squeeze(x, axis0)", PASS, "float[] _r")
    result = fires("inline_decided_if", model(code + "y = Flatten<axis = 0>(s)"), dims={"n": rows})
    assert "If" not in result.ops


@pytest.mark.parametrize(
    ("then", "otherwise", "are_equal"),
    [
        ("_a = Relu(x) _r = Elu<alpha = 2.0>(_a)", "_b = Relu(x) _r = Elu<alpha = 2.0>(_b)", True),
        ("_r = " + if_("d", RELU, NEG), "_r = " + if_("d", RELU, NEG), True),
        ("_r = " + if_("d", RELU, NEG), "_r = " + if_("d", NEG, RELU), False),
        ("_r = Elu<alpha = 2.0>(x)", "_r = Elu<alpha = 3.0>(x)", False),
        ("_r = LeakyRelu<alpha = 0.0>(x)", "_r = LeakyRelu<alpha = -0.0>(x)", False),
        ("_a = Sin(x) _r = Sub(_a, x)", "_a = Sin(x) _r = Sub(x, _a)", False),
        ("_r = RandomUniformLike<seed = 1.0>(x)", "_r = RandomUniformLike<seed = 1.0>(x)", False),
    ],
)
def test_equal_branches(then, otherwise, are_equal):
    tested = model("y = " + if_("c", then, otherwise), inputs="float[n,3] x, bool c, bool d")
    fires("merge_equal_branches", tested) if are_equal else declines("merge_equal_branches", tested)


def test_a_negated_condition_swaps_the_branches():
    fires("swap_branches", model("k = Not(c) y = " + if_("k", RELU, NEG)), "If Relu Neg")
    code = "k = Xor(c, d) y = " + if_("k", RELU, NEG)
    declines("swap_branches", model(code, inputs="float[n,3] x, bool c, bool d"))


def test_an_output_that_both_branches_pass_leaves():
    outputs = "float[?,?] y, float[?,?] z"
    code = "a = Sin(x) y, z = " + if_("c", RELU + " _s = Identity(a)", NEG + " _s = Identity(a)", TWO)
    fires("bypass_if", model(code, outputs), "Sin If Relu Neg")
    code = "a = Sin(x) y, z = " + if_("c", RELU + " _s = Identity(a)", NEG + " _s = Identity(x)", TWO)
    declines("bypass_if", model(code, outputs))


def test_an_unread_output_leaves():
    code = "y, z = " + if_("c", RELU + " _s = Sin(x)", NEG + " _s = Cos(x)", TWO)
    fires("drop_unread_if_outputs", model(code), "If Relu Neg")
    declines("drop_unread_if_outputs", model(code, "float[?,?] y, float[?,?] z"))


@pytest.mark.parametrize(
    ("shape", "truths", "left"),
    [("", (1, 0), "And"), ("", (0, 1), "Not And"), ("[1,1]", (1, 0), "Unsqueeze And")],
)
def test_branches_of_true_and_false_are_the_condition(shape, truths, left):
    sides = (f"_r = Constant<value = bool{shape} {{{truth}}}>()" for truth in truths)
    code = "k = " + if_("c", *sides, f"bool{shape} _r") + "y = And(k, d)"
    result = fires("use_condition_as_result", model(code, f"bool{shape} y", "bool c, bool d"))
    assert len(result.ops) == len(left.split())


def test_branches_of_several_booleans_stay():
    sides = (f"_r = Constant<value = bool[2] {{{truth}, {truth}}}>()" for truth in (1, 0))
    declines("use_condition_as_result", model("y = " + if_("c", *sides, "bool[2] _r"), "bool[2] y"))


def test_an_if_gives_the_sizes_that_both_branches_agree_on():
    code = "a = " + if_("c", RELU, "_r = Concat<axis = 0>(x, x)") + "s = Shape(a) y = Gather(s, {})"
    assert optimized(model(code.replace("{})", "one)"), "int64 y")).constants["y"] == 3
    assert "If" in optimized(model(code.replace("{})", "zero)"), "int64 y")).ops


def test_a_kept_value_inside_a_branch_is_not_copied_away():
    code = "k = Not(c) y = " + if_("k", "held = Sin(x) _r = Relu(held)", NEG)
    declines("swap_branches", model(code), keep=["held"])


def test_ifs_nested_to_the_limit_fold():
    code = RELU
    for _ in range(28):
        code = "_r = " + if_("c", code, NEG)
    assert optimized(model("y = " + if_("c", code, NEG))).counts == {"If": 1, "Relu": 1, "Neg": 1}


CLASH = """g (float[3] x, float[%d] w, bool c) => (float[?] y) <float one = {1}, int64[1] zero = {0}> {
    shape = Shape(x) size = Abs(shape) ones = Expand(one, size)
    y = If(c) <then_branch = t () => (float[?] a) { %s }, else_branch = e () => (float[?] b) { b = Neg(x) }>
}"""


@pytest.mark.parametrize("code", ["a = Sub(ones, w)", "p = MatMul(ones, w) a = Unsqueeze(p, zero)"])
def test_a_branch_whose_shapes_turn_out_to_clash_goes(code):
    fires("drop_impossible_branch", CLASH % (4, code), "Neg")
    declines("drop_impossible_branch", CLASH % (3, code))
