"""Arithmetic that does nothing, or that one op can do."""

import math

from folder.rewriting import (
    FLOATS,
    INTEGERS,
    Builder,
    Node,
    Replacement,
    Value,
    const,
    known,
    op,
    require,
    rule,
)
from folder.rules.fuse.coefficients import rounded
from folder.rules.operands import ARITHMETIC, REALS, affine, fits_into, private_producer

_ROUNDING = op("Ceil", "Floor", "Round")
_CLAMPS = op("Clip", "Relu", "Min", "Max")


@rule(op("Add", "Sub", "Mul", "Div", "Pow")("x", const("neutral")))
def drop_neutral_operand(build: Builder, node: Node, x: Value, neutral: Value) -> Value | None:
    """To multiply, divide or raise by 1, to subtract 0, or to add an integer 0 does nothing."""
    if (fill := neutral.fill) is None or fill != (node.op not in ("Add", "Sub")) or not fits_into(neutral, x):
        return None
    require(not build.target.has_unstable_bits(node))
    if fill == 0 and neutral.dtype in FLOATS and (math.copysign(1, fill.item()) < 0) != (node.op == "Add"):
        return None  # -0.0 + 0.0 is 0.0
    return x


@rule(op("Add", "Sub")("x", const("zero")), inexact=True)
def drop_added_zero(x: Value, zero: Value) -> Value | None:
    """To add 0.0 changes nothing but the sign of a zero."""
    return x if zero.fill == 0 and fits_into(zero, x) else None


@rule(op.Neg(op.Neg("x")), op.Not(op.Not("x")), op.BitwiseNot(op.BitwiseNot("x")))
def drop_double_negation(x: Value) -> Value:
    """Two negations cancel."""
    return x


@rule(op("Add", "Sub")("a", op.Neg("b")), shared=True)
def absorb_negation(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """To add a negation is to subtract, and to subtract one is to add."""
    return build.Sub(a, b) if node.op == "Add" else build.Add(a, b)


@rule(
    op.Abs(op.Abs().bind("x")),
    op.Relu(op("Abs", "Relu").bind("x")),
    op.Sign(op.Sign().bind("x")),
    _ROUNDING(_ROUNDING.bind("x")),
    op("And", "Or", "Min", "Max", "BitwiseAnd", "BitwiseOr")("x", "x"),
)
def drop_repeated_op(node: Node, x: Value) -> Value:
    """An op such as Relu, Abs or Floor does nothing to what has been through it, nor And to twin operands."""
    if node.op == "Relu" and known(x.producer).op == "Abs":
        require(x.dtype in FLOATS)  # the Abs of the least integer is negative
    return x


@rule(op.Mul("x", op.Reciprocal("y")), op.Mul("x", op.Div(1, "y")), inexact=True)
def multiply_by_reciprocal(build: Builder, x: Value, y: Value) -> Value:
    """To multiply by a reciprocal is to divide."""
    require(y.dtype in REALS)
    return build.Div(x, y)


@rule(
    op.Add(op.Add("x", const("a")), const("b")),
    op.Mul(op.Mul("x", const("a")), const("b")),
)
def merge_integer_constants(build: Builder, node: Node, x: Value, a: Value, b: Value) -> Value:
    """Two additions, or two multiplications, of integer constants are one."""
    require(x.dtype in INTEGERS and (fits_into(a, b) or fits_into(b, a)))
    return build.copy(node, x, build.stored(build.copy(node, a, b)[0].fact))[0]


def _has_one_variable(node: Node) -> bool:
    return [x.is_constant for x in node.operands].count(False) == 1


@rule(ARITHMETIC.after(*ARITHMETIC.ops).when(_has_one_variable), inexact=True)
def merge_float_constants(build: Builder, node: Node) -> Value | None:
    """A chain of additions and multiplications by constants is one Mul and one Add at most."""
    inner = (private_producer(x, *ARITHMETIC.ops) for x in node.operands)
    if not any(map(_has_one_variable, filter(None, inner))):
        return None
    steps, length = None, 0
    source: Node | None = node
    while source is not None and _has_one_variable(source):
        step = affine(build, source)
        steps, length = step if steps is None else step.then(steps), length + 1
        x, scale, shift = steps
        if length > max(1, (scale is not None) + (shift is not None)):
            x = x if scale is None else build.Mul(x, rounded(build, scale, x.dtype))
            return x if shift is None else build.Add(x, rounded(build, shift, x.dtype))
        source = private_producer(x, *ARITHMETIC.ops)
    return None


def _limits(node: Node) -> tuple[Value, float, float]:
    """What a clamp works on, and between which numbers. Clip's own defaults are finite."""
    if node.op == "Relu":
        return node[0], 0, math.inf
    if node.op == "Clip":
        dtype = node[0].dtype
        require(dtype in REALS or dtype in INTEGERS)
        most = float(dtype.max) if dtype in REALS else math.inf
        return node[0], node.number("min", -most), node.number("max", most)
    require(len(node.inputs) == 2)
    x, limit = node.operands[::-1] if node[0].is_constant else node.operands
    require(limit.is_constant and fits_into(limit, x))
    return (x, limit.scalar, math.inf) if node.op == "Max" else (x, -math.inf, limit.scalar)


@rule(_CLAMPS(_CLAMPS.bind("inner")), op("Min", "Max")(_CLAMPS.bind("inner"), None), inexact=True)
def merge_clamps(build: Builder, node: Node, inner: Node) -> Value:
    """Two of Clip, Relu, Min and Max in a row, with constant limits, are one."""
    (x, least, most), (middle, lower, upper) = _limits(inner), _limits(node)
    require(middle is inner.result and least <= most and lower <= upper)
    least, most = (min(max(limit, lower), upper) for limit in (least, most))
    if most == math.inf:
        if least == -math.inf:
            return x
        return build.Max(x, least)
    return build.Min(x, most) if least == -math.inf else build.Clip(x, min=least, max=most)


@rule(op.Dropout("x"))
def drop_dropout(node: Node, x: Value) -> Replacement:
    """Outside training, a Dropout whose mask nothing reads does nothing."""
    return x if node.is_pure or node.number("ratio", 0.5) == 0 else None
