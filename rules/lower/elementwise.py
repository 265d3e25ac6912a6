"""Arithmetic and activations, element by element."""

import math

import numpy as np

from folder.rewriting import (
    BOOL,
    FLOATS,
    INT32,
    INTEGERS,
    Builder,
    Node,
    Value,
    cast_target,
    known,
    lowering,
    op,
    require,
)
from folder.rules.lower.tensors import plus


@lowering(op.IsNaN("x"))
def spell_is_nan(build: Builder, x: Value) -> Value:
    """Only a NaN is neither above -1 nor below 1. Some runtimes take it for equal to itself."""
    return build.Not(build.Or(build.Greater(x, -1), build.Less(x, 1)))


@lowering(op.IsInf("x"))
def spell_is_inf(build: Builder, node: Node, x: Value) -> Value:
    """Only an infinity lies beyond the largest number."""
    require(x.dtype in FLOATS)
    largest, (up, down) = x.dtype.max, map(node.int, ("detect_positive", "detect_negative"))
    side = build.Abs(x) if up and down else build.Neg(x) if down else x
    return build.Greater(side, largest if up or down else math.inf)


@lowering(op.CastLike("x"))
def spell_cast_like(build: Builder, node: Node, x: Value) -> Value:
    """A CastLike to one of the older types is a Cast without settings."""
    require((to := cast_target(node)).bitwidth > 8 or to in (*INTEGERS, BOOL))
    return build.Cast(x, to=to.value)


@lowering(op.Mod("a", "b"))
def spell_mod(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """An integer remainder is what a division leaves, with the divisor's sign unless `fmod` is set."""
    require(a.dtype in INTEGERS)
    rest = build.Sub(a, build.Mul(build.Div(a, b), b))
    if node.int("fmod") or not a.dtype.is_signed():
        return rest
    below = build.And(build.Less(rest, 0), build.Greater(b, 0))
    above = build.And(build.Greater(rest, 0), build.Less(b, 0))
    return build.Add(rest, build.Mul(b, build.Cast(build.Or(below, above), to=a.dtype.value)))


@lowering(op("Max", "Min")("x"))
def spell_extreme(build: Builder, node: Node, x: Value) -> Value:
    """The greater or lesser of integers is picked by a comparison."""
    require(x.dtype in INTEGERS)
    for other in node.operands[1:]:
        x = build.Where(build.Less(x, other), *((other, x) if node.op == "Max" else (x, other)))
    return x


@lowering(op("Clip", "Relu")("x"))
def spell_clamp(build: Builder, node: Node, x: Value) -> Value:
    """A Clip or a Relu is a Max and a Min, which may give a zero the other sign."""
    require(x.dtype in INTEGERS or not node.options.exact)
    most = x.dtype.max if x.dtype in FLOATS and node.op == "Clip" else None
    limits = [node.get("min") if node.op == "Clip" else 0, node.get("max")]
    defaults = (None, None) if most is None else (-most, most)
    for op_type, given, default in zip(("Max", "Min"), limits, defaults, strict=True):
        if (limit := default if given is None else given) is None:
            continue
        if x.dtype in INTEGERS or not build.target.allows(op_type):
            x = build.Where(build.make("Less" if op_type == "Max" else "Greater", x, limit)[0], limit, x)
        else:
            (x,) = build.make(op_type, x, limit)
    return x


@lowering(op("Neg", "Reciprocal")("x"), inexact=True)
def spell_inverse(build: Builder, node: Node, x: Value) -> Value:
    """Neg multiplies by -1, and Reciprocal divides 1."""
    return build.Mul(x, -1) if node.op == "Neg" else build.Div(1, x)


@lowering(op.Pow("x", "exponent"), inexact=True)
def spell_power(build: Builder, x: Value, exponent: Value, result: Value) -> Value:
    """A square or a cube is a product."""
    require(exponent.is_constant and exponent.scalar in (2, 3) and result.shape == x.shape)
    return build.Mul(x, x if exponent.scalar == 2 else build.Mul(x, x))


@lowering(op("Sum", "Mean")("x"), inexact=True)
def spell_sum(build: Builder, node: Node, x: Value) -> Value:
    """A Sum or Mean of several tensors is a chain of Adds."""
    for other in node.operands[1:]:
        x = build.Add(x, other)
    return x if node.op == "Sum" else build.Div(x, len(node.operands))


@lowering(op("GreaterOrEqual", "LessOrEqual")("a", "b"))
def spell_weak_comparison(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """`a >= b` is `a > b or a == b`, and of integers `not a < b`."""
    a, b = (a, b) if node.op == "GreaterOrEqual" else (b, a)
    return (
        build.Not(build.Less(a, b)) if a.dtype in INTEGERS else build.Or(build.Less(b, a), build.Equal(a, b))
    )


@lowering(op("HardSigmoid", "HardSwish")("x"), inexact=True)
def spell_hard_sigmoid(build: Builder, node: Node, x: Value) -> Value:
    """A HardSigmoid is a line that is clipped to [0, 1], and a HardSwish is `x` times one."""
    alpha, beta = node.number("alpha", 1 / 6), node.number("beta", 0.5)
    gate = None
    with build.tentatively():
        gate = build.HardSigmoid(x, alpha=alpha, beta=beta)
    gate = gate or build.Clip(build.Add(build.Mul(x, alpha), beta), min=0.0, max=1.0)
    return gate if node.op == "HardSigmoid" else build.Mul(x, gate)


@lowering(op("LeakyRelu", "PRelu")("x"), inexact=True)
def spell_leaky_relu(build: Builder, node: Node, x: Value) -> Value:
    """A LeakyRelu or a PRelu scales what is negative."""
    return build.Where(build.Less(x, 0), build.Mul(x, node.get("slope") or node.number("alpha")), x)


@lowering(op("Elu", "Celu", "Selu")("x"), inexact=True)
def spell_elu(build: Builder, node: Node, x: Value) -> Value:
    """Below 0 an Elu is `alpha * (exp(x) - 1)`. A Celu divides `x` by alpha there, and a Selu scales all."""
    alpha = node.number("alpha")
    require(node.op != "Celu" or alpha > 0)
    curve = build.Mul(build.Sub(build.Exp(build.Div(x, alpha) if node.op == "Celu" else x), 1), alpha)
    y = build.Where(build.Less(x, 0), curve, x)
    return build.Mul(y, node.number("gamma")) if node.op == "Selu" else y


@lowering(op("Shrink", "ThresholdedRelu")("x"), inexact=True)
def spell_threshold(build: Builder, node: Node, x: Value) -> Value:
    """A ThresholdedRelu is 0 up to a limit, and a Shrink between two."""
    require(x.dtype in FLOATS)
    if node.op == "ThresholdedRelu":
        return build.Where(build.Greater(x, node.number("alpha", 1.0)), x, 0)
    limit, bias = node.number("lambd"), node.number("bias")
    upper = build.Where(build.Greater(x, limit), build.Sub(x, bias), 0)
    return build.Where(build.Less(x, -limit), build.Add(x, bias), upper)


@lowering(op.Softsign("x"), inexact=True)
def spell_softsign(build: Builder, x: Value) -> Value:
    """A Softsign is `x / (1 + abs(x))`."""
    return build.Div(x, build.Add(build.Abs(x), 1))


@lowering(op.Softplus("x"), inexact=True)
def spell_softplus(build: Builder, x: Value) -> Value:
    """A Softplus is `relu(x) + log(1 + exp(-abs(x)))`, which cannot overflow."""
    return build.Add(build.Relu(x), build.Log(build.Add(build.Exp(build.Neg(build.Abs(x))), 1)))


@lowering(
    op(*(f"com.microsoft::{kind}Gelu" for kind in ("", "Bias", "Fast", "Quick")))("x", "bias"), inexact=True
)
def spell_own_gelu(build: Builder, node: Node, x: Value, bias: Value | None) -> Value:
    """ONNX Runtime's Gelus add a bias first. The fast one approximates by Tanh, the quick one by Sigmoid."""
    x, is_fast = plus(build, x, bias), "Fast" in node.op
    if "Quick" in node.op:
        return build.Mul(x, build.Sigmoid(build.Mul(x, node.number("alpha", 1.702))))
    with build.tentatively():
        return build.Gelu(x, approximate="tanh" if is_fast else None)
    if is_fast:
        cubic = build.Add(x, build.Mul(build.Pow(x, build.constant(3, x.dtype)), 0.044715))
        curve = build.Tanh(build.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = build.Erf(build.Div(x, math.sqrt(2)))
    return build.Mul(build.Mul(x, build.Add(curve, 1)), 0.5)


@lowering(op("Affine", "ImageScaler")("x"), inexact=True)
def spell_scaler(build: Builder, node: Node, x: Value) -> Value:
    """Affine and ImageScaler, which opset 10 removed, scale and shift. The latter shifts each channel."""
    if node.op == "Affine":
        return build.Add(build.Mul(x, node.number("alpha", 1.0)), node.number("beta", 0.0))
    return build.Add(build.Mul(x, node.number("scale", 1.0)), np.reshape(known(node.get("bias")), (-1, 1, 1)))


# On short integers each gives what it does in a wider type, after the Cast back has cut that to size.
_SAME_WHEN_WIDER = "Add Clip Div Equal Greater Less Max Min Mul Neg Pad Sub"
_SHORT = 16  # bits


@lowering(op(*_SAME_WHEN_WIDER.split())("x"))
def widen_integers(build: Builder, node: Node, x: Value, result: Value) -> Value:
    """Integers of 8 or 16 bits, which an older opset may not take, go through int32."""
    require(x.dtype in INTEGERS and x.dtype.bitwidth <= _SHORT)
    wide = [build.Cast(v, to=INT32.value) if v and v.dtype is x.dtype else v for v in node.inputs]
    (y,) = build.respell(node, *wide)
    return y if y.dtype is result.dtype else build.Cast(y, to=result.dtype.value)
