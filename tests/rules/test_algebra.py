import numpy as np
import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model, special_feeds


def on_floats(body, opset=18):
    return model("float[n] x", body, opset)


@pytest.mark.parametrize(
    "op", ["Mul($1.0, x)", "Div(x, $[1.0])", "Sub(x, $0.0)", "Add(x, $-0.0)", "Pow(x, $1)"]
)
def test_neutral_operands(op):
    fires("drop_neutral_operand", on_floats(f"a = {op} y = Neg(a)"), "Neg", feeds=special_feeds())


@pytest.mark.parametrize(
    "op",
    [
        "Mul(x, $1.000001)",
        "Div($1.0, x)",
        "Sub($0.0, x)",
        "Add(x, $0.0)",
        "Sub(x, $-0.0)",
        "Mul(x, $[1.0,1.0])",
    ],
)
def test_nearly_neutral_operands(op):
    declines("drop_neutral_operand", on_floats(f"y = {op}"))


def test_added_zero():
    fires("drop_added_zero", on_floats("a = Add($0.0, x) y = Abs(a)"), "Abs")
    declines("drop_added_zero", on_floats("y = Add(x, $1e-30)"))
    declines("drop_added_zero", model("float x", "y = Add(x, $[0.0])"))


def test_double_negation():
    fires("drop_double_negation", on_floats("a = Neg(x) b = Neg(a) y = Abs(b)"), "Abs", feeds=special_feeds())
    declines("drop_double_negation", on_floats("a = Neg(x) b = Abs(a) y = Neg(b)"))


def test_negated_term():
    fires("absorb_negation", model("float[n] x, float[n] z", "a = Neg(x) y = Add(a, z)"), "Sub")
    declines("absorb_negation", model("float[n] x, float[n] z", "a = Neg(x) y = Sub(a, z)"))


@pytest.mark.parametrize("ops", ["Relu Relu", "Abs Abs", "Sign Sign", "Floor Ceil", "Abs Relu"])
def test_repeated_ops(ops):
    first, second = ops.split()
    fires("drop_repeated_op", on_floats(f"a = {first}(x) y = {second}(a)"), first, feeds=special_feeds())


def test_abs_still_clears_the_sign_that_relu_leaves():
    declines("drop_repeated_op", on_floats("a = Relu(x) y = Abs(a)"), feeds=special_feeds())


def test_reciprocal():
    body = "a = Div(${}, z) y = Mul(a, x)"
    fires("multiply_by_reciprocal", model("float[n] x, float[n] z", body.format(1.0)), "Div")
    declines("multiply_by_reciprocal", model("int64[n] x, int64[n] z", body.format(1)))


def test_integer_constants():
    fires("merge_integer_constants", model("int64[n] x", "a = Add(x, $3) y = Add($4, a)"), "Add")
    declines("merge_integer_constants", model("int64[n] x", "a = Add(x, $3) y = Mul($4, a)"))


@pytest.mark.parametrize(
    ("body", "leaves"),
    [
        ("a = Div(x, $6.0) y = Mul($[0.3], a)", "Mul"),
        ("a = Sub($1.0, x) b = Mul(a, $2.0) y = Add(b, $3.0)", "Mul Add"),
        ("a = Neg(x) y = Mul(a, $2.0)", "Mul"),
        ("a = Sub(x, $1.0) y = Add(a, $3.0)", "Add"),
    ],
)
def test_float_constants(body, leaves):
    fires("merge_float_constants", on_floats(body), leaves)


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, $12582912.0) y = Sub(a, $12582912.0)",
        "a = Mul(x, $1e30) y = Mul(a, $1e30)",
        "a = Mul(x, $1e-30) y = Mul(a, $1e-30)",
        "a = Add(x, $2.0) y = Mul(a, $3.0)",
        "a = Div($2.0, x) y = Mul(a, $3.0)",
        "y1 = Mul(x, $2.0) y = Mul(y1, $3.0)",
        "a = Div(x, $1.4142135) b = Erf(a) c = Add(b, $1.0) d = Mul(x, c) e = Mul(d, $0.5) y = Mul(e, $3.0)",
    ],
)
def test_float_constants_that_stay_apart(body):
    declines("merge_float_constants", on_floats(body))


@pytest.mark.parametrize(
    ("body", "leaves"),
    [
        ("a = Relu(x) y = Min($6.0, a)", "Clip"),
        ("a = Min(x, $0.5) y = Max(a, $-0.5)", "Clip"),
        ("a = Max(x, $2.0) y = Min(a, $1.0)", "Clip"),
        ("a = Clip(x, $-1.0, $0.5) y = Relu(a)", "Clip"),
        ("a = Relu(x) y = Clip(a, $0.5)", "Clip"),
        ("a = Max(x, $0.5) y = Relu(a)", "Max"),
    ],
)
def test_clamps(body, leaves):
    fires("merge_clamps", on_floats(body), leaves, feeds=special_feeds())


def test_clamps_in_an_old_opset():
    fires("merge_clamps", on_floats("a = Relu(x) y = Clip<max=0.5>(a)", 9), "Clip", feeds=special_feeds())


def test_clamps_that_stay():
    declines("merge_clamps", on_floats("a = Relu(x) y = Min(a, $[1.0,2.0])"))
    declines("merge_clamps", on_floats("a = Relu(x) y = Min(a, $nan)"))


def test_dropout():
    fires("drop_dropout", on_floats("a, mask = Dropout(x, $0.5) y = Neg(a)"), "Neg")
    fires("drop_dropout", on_floats("a = Dropout<ratio=0.5>(x) y = Neg(a)", 10), "Neg")
    declines("drop_dropout", on_floats("y, y2 = Dropout(x)"))
    declines("drop_dropout", model("float[n] x", "y = Dropout(x, $0.5, on)", on=np.True_), run=False)
