"""Each way in which a change of rounding could change more than the last bits."""

import numpy as np
import pytest

from tests.harness import declines, fires, optimized, parse
from tests.rules.snippets import model

MASKS = [{"x": np.array([0, 1, 1, 0], np.float32)}]
WHOLE = [{"x": np.arange(1, 200, dtype=np.float32)}]


@pytest.mark.parametrize(
    "body",
    [
        "a = Sub($1.0, x) b = Mul(a, $-1e9) y = Add(b, $0.3)",
        "a = Sub($1.0, x) y = Add(a, $1e-9) ",
        "a = Add(x, $12582912.0) y = Sub(a, $12582912.0)",
        "a = Mul(x, $[1e-25, 1.0, 1.0, 1.0]) y = Mul(a, $1e-25)",
        "a = Mul(x, $[1e25, 1.0, 1.0, 1.0]) y = Mul(a, $1e25)",
        "a = Mul(x, $3.0) b = Sub(a, $3e6) y = Mul(b, $0.1)",
    ],
    ids=["mask", "swallowed", "cancelled", "underflow", "overflow", "recentred"],
)
def test_constants_that_would_lose_digits_stay_apart(body):
    declines("merge_float_constants", model("float[4] x", body), feeds=MASKS)


def test_constants_that_keep_their_digits_merge():
    fires("merge_float_constants", model("float[4] x", "a = Sub($1.0, x) b = Mul(a, $3.0) y = Add(b, $0.3)"))
    fires("merge_float_constants", model("float[4] x", "a = Add(x, $4096.0) y = Add(a, $1.0)"), "Add")


def test_the_product_of_doubles_does_not_underflow_unseen():
    text = "a = Mul(x, k) y = Mul(a, k)"
    declines("merge_float_constants", model("double[4] x", text, k=np.float64(1e-200)))


@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm(x, w, b)"])
def test_rounding_by_addition_survives_a_layer(layer):
    body = f"p = {layer} q = Add(p, $12582912.0) y = Sub(q, $12582912.0)"
    assert optimized(model("float[2,3] x", body, w=(3, 3), b=(3,))).counts["Sub"] == 1


def test_a_bias_is_not_swallowed_by_an_earlier_one():
    body = "p = Gemm(x, w, b) y = Add(p, $1e-6)"
    declines("fuse_scale_and_shift", model("float[2,3] x", body, w=(3, 3), b=(3,)))


@pytest.mark.parametrize("step", ["Ceil(b)", "Cast<to = 7>(b)", "Less(b, $15.0)", "Round(b)"])
def test_what_is_scaled_and_then_rounded_keeps_its_bits(step):
    made = model("float[n] x", f"a = Mul(x, $3.0) b = Div(a, $5.0) y = {step}")
    declines("merge_float_constants", made, feeds=WHOLE)


def test_data_that_many_ops_have_rounded_is_not_brittle():
    body = "s = Sin(x) e = Exp(s) a = Mul(e, $3.0) b = Div(a, $5.0) y = Floor(b)"
    fires("merge_float_constants", model("float[n] x", body))


def test_brittleness_does_not_reach_past_an_earlier_step():
    body = "a = Mul(x, $3.0) b = Div(a, $5.0) s = Sin(b) e = Exp(s) r = Round(e) y = Floor(r)"
    fires("merge_float_constants", model("float[n] x", body))


SCALED = """three = Constant<value_float = 3.0>() five = Constant<value_float = 5.0>()
    a = Mul(x, three) b = Div(a, five)"""


@pytest.mark.parametrize(
    "body",
    [
        f"""{SCALED} y = If(c) <then_branch = t () => (float[n] p) {{ p = Ceil(b) }},
                                else_branch = e () => (float[n] q) {{ q = Neg(x) }}>""",
        f"""r = If(c) <then_branch = t () => (float[n] b) {{ {SCALED} }},
                       else_branch = e () => (float[n] q) {{ q = Neg(x) }}> y = Ceil(r)""",
        f"""{SCALED} y = Loop(k, "", b) <body = l (int64 i, bool go, float[n] s) => (bool go, float[n] t)
                {{ t = Ceil(s) }}>""",
    ],
    ids=["read in a branch", "out of a branch", "into a loop"],
)
def test_brittleness_crosses_subgraphs(body):
    feeds = [WHOLE[0] | {"c": np.array(True), "k": np.array(1)}]
    declines(
        "merge_float_constants", f"g (float[n] x, bool c, int64 k) => (float[n] y) {{ {body} }}", feeds=feeds
    )


@pytest.mark.parametrize(("last", "merges"), [("Ceil", False), ("Neg", True)])
def test_brittleness_enters_a_function_that_stays(last, merges):
    text = f"""g (float[n] x) => (float[n] y) {{ b = local.Scale(x) y = {last}(b) }}
        <domain: "local", opset_import: ["": 18]> Scale (raw) => (b) {{ x = Cast<to = 1>(raw) {SCALED} }}"""
    result = optimized(parse(text, domains=["local"]), feeds=WHOLE, keep_functions=True)
    assert ("merge_float_constants" in result.fired) == merges


def buckets(numbers):
    body = "l = Log(n) base = Log($2.0) q = Div(l, base) f = Floor(q) y = Add(x, f)"
    return model(f"float[{len(numbers)}] x", body, n=np.array(numbers, np.float32))


def test_a_fold_far_from_a_step_is_made():
    assert optimized(buckets([1, 3, 5, 1000])).ops == ["Add"]


def test_a_fold_close_to_a_step_is_left_to_the_runtime():
    result = optimized(buckets([3, 8, 8192, 32768]))
    assert result.counts["Log"] == 2
    assert "other side of a step" in result.report.held_back[0].reason


def test_a_rounded_constant_that_meets_a_size_before_a_step_stays():
    body = "s = Shape(x) n = Cast<to = 1>(s) k = Log($7.0) p = Mul(n, k) y = Floor(p)"
    assert optimized(model("float[n] x", body)).counts["Log"] == 1


@pytest.mark.parametrize("exact", ["Pow($256.0, $0.5)", "Pow($2.0, $10.0)", "ReduceProd($[3.0, 5.0])"])
def test_exact_powers_and_sums_fold_before_a_step(exact):
    assert optimized(model("float[n] x", f"k = {exact} f = Floor(k) y = Add(x, f)")).ops == ["Add"]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(x) y = Max(a, zero)",
        "a = Abs(x) y = Abs(a)",
        "a = Neg(x) y = Neg(a)",
        "a = Abs(x) y = Less(a, zero)",
        "a = Neg(x) y = Sub(zero, a)",
        "a = Mul(x, least) y = Mul(a, least)",
        "a = Add(x, least) y = Add(a, least)",
        "a = Max(x, least) y = Min(a, zero)",
        "a = Clip(x) y = Clip(a)",
    ],
)
def test_the_least_integer_wraps_as_it_did(dtype, body):
    limits = np.iinfo(dtype)
    made = model(f"{dtype}[n] x", body, zero=np.zeros((), dtype), least=np.array(limits.min, dtype))
    optimized(made, feeds=[{"x": np.array([limits.min, limits.min + 1, -1, 0, limits.max], dtype)}])


def test_the_abs_of_an_integer_may_be_negative():
    feeds = [{"x": np.array([-128, -3], np.int8)}]
    declines("drop_repeated_op", model("int8[n] x", "a = Abs(x) y = Relu(a)"), feeds=feeds)


def test_exact_keeps_a_power_of_int64():
    made = model("int64[n] x", "y = Pow(x, $1)")
    declines("drop_neutral_operand", made, exact=True, feeds=[{"x": np.array([2**53 + 1])}])


def test_a_factor_does_not_go_into_a_narrower_scale():
    body = "n = BatchNormalization(x, s, s, b, b) y = Mul(n, $1.0004)"
    declines("fuse_scale_and_shift", model("float[2,1] x", body, s=np.ones(1, np.float16), b=(1,)))


def test_max_is_not_made_to_broadcast_before_it_could():
    text = "g (float[2,2] x) => (float[2,2] y) { a = Relu(x) y = Clip<min = 1.0, max = inf>(a) }"
    declines("merge_clamps", text, opset=7)
    fires("merge_clamps", text, "Max", opset=8)


def test_a_huge_factor_stays_out_of_the_weights():
    declines("fuse_scale_and_shift", model("float[2,3] x", "p = MatMul(x, w) y = Mul(p, $1e9)", w=(3, 3)))


def test_a_shift_of_the_input_swamps_no_element_of_the_bias():
    bias = np.array([1, 1e-20], np.float32)
    made = model("float[1,2,3] x", "a = Sub(x, $0.5) y = Conv(a, w, b)", w=(2, 2, 1), b=bias)
    declines("fuse_input_scale_and_shift", made)
