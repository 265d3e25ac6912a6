"""Spelled-out activations and normalizations become the op that the opset has for them."""

import numpy as np

from folder.rewriting import (
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    FLOAT,
    FLOAT16,
    Builder,
    Node,
    Value,
    as_ints,
    const,
    known,
    op,
    reduced_axes,
    require,
    rule,
)
from folder.rules.fuse.coefficients import require_kept
from folder.rules.fuse.formulas import (
    GELU,
    LAYER_NORMALIZATION,
    RMS_NORMALIZATION,
    TANH_GELU,
    quotient,
    scaled,
)
from folder.rules.operands import ARITHMETIC, affine, fits_into


def _normalization(build: Builder, op_type: str, x: Value, spread: Node, epsilon: Value) -> Value:
    """With a scale of ones, which `fuse_scale_and_shift` then replaces by the model's own."""
    axes = reduced_axes(spread)
    require(axes and axes == tuple(range(axes[0], x.rank)) and epsilon.rank <= x.rank)
    shape = known(as_ints(x.shape[axes[0] :]))
    require(x.dtype in (FLOAT, FLOAT16) and all(shape))  # these ops take their statistics in float32
    ones = build.constant(np.broadcast_to(np.ones((), x.dtype.numpy()), shape))
    return build.make(op_type, x, ones, axis=-len(axes), epsilon=epsilon.scalar)[0]


@rule(LAYER_NORMALIZATION, inexact=True)
def compose_layer_normalization(build: Builder, x: Value, mean: Node, spread: Node, epsilon: Value) -> Value:
    """`(x - mean) / sqrt(variance + epsilon)` over the last axes is a LayerNormalization."""
    require(reduced_axes(mean) == reduced_axes(spread))
    return _normalization(build, "LayerNormalization", x, spread, epsilon)


@rule(RMS_NORMALIZATION, inexact=True)
def compose_rms_normalization(build: Builder, x: Value, spread: Node, epsilon: Value) -> Value:
    """`x / sqrt(mean(x * x) + epsilon)` over the last axes is an RMSNormalization."""
    return _normalization(build, "RMSNormalization", x, spread, epsilon)


@rule(op.Cast(op("LayerNormalization", "RMSNormalization")(op.Cast("x")).bind("norm")), inexact=True)
def narrow_normalization(build: Builder, norm: Node, x: Value, result: Value) -> Value:
    """A normalization of float16 needs no Casts around it: it takes its statistics in float32 anyway."""
    require(x.dtype is result.dtype is FLOAT16 and norm[0].dtype is norm.result.dtype is FLOAT)
    require(len(norm.outputs) == 1 and norm.int("stash_type") == FLOAT.value)
    wide = [each.array for each in norm.operands[1:]]
    with np.errstate(over="ignore"):
        narrow = [array.astype(np.float16) for array in wide]
    require(all(map(np.array_equal, wide, narrow)))
    return build.copy(norm, x, *map(build.constant, narrow))[0]


@rule(GELU, inexact=True)
def compose_gelu(build: Builder, x: Value) -> Value:
    """`x / 2 * (1 + erf(x / sqrt(2)))` is a Gelu."""
    return build.Gelu(x)


@rule(TANH_GELU, inexact=True)
def compose_tanh_gelu(build: Builder, x: Value) -> Value:
    """The approximation of Gelu by Tanh is a Gelu that says so."""
    return build.Gelu(x, approximate="tanh")


_RELU6 = op.Clip("x", min=0, max=6)
_GATE = op.Clip(op.Add("x", 3), min=0, max=6)


@rule(scaled(_RELU6, 1 / 6), inexact=True)
def compose_hard_sigmoid(build: Builder, x: Value) -> Value:
    """`clip(x, 0, 6) / 6` is a HardSigmoid."""
    return build.HardSigmoid(x, alpha=1 / 6, beta=0.0)


@rule(op.HardSigmoid(ARITHMETIC.bind("step")), op.Clip(ARITHMETIC.bind("step"), min=0, max=1), inexact=True)
def fuse_into_hard_sigmoid(build: Builder, node: Node, step: Node) -> Value:
    """A scalar factor or term before a HardSigmoid, or before a Clip to [0, 1], is a HardSigmoid's own."""
    x, scale, shift = affine(build, step)
    require(all(part is None or part.size == 1 for part in (scale, shift)))
    alpha, beta = node.number("alpha", 1.0), node.number("beta", 0.0)
    term = 0.0 if shift is None else alpha * shift.item()
    require_kept(np.array(term), 1, x.dtype)  # the result lies between 0 and 1
    alpha, beta = alpha * (1.0 if scale is None else scale.item()), beta + term
    require(float(x.dtype.tiny) <= abs(alpha) <= float(x.dtype.max) and abs(beta) <= float(x.dtype.max))
    return build.HardSigmoid(x, alpha=alpha, beta=beta)


@rule(scaled(op.Mul("x", _GATE), 1 / 6), inexact=True)
def compose_hard_gate(build: Builder, x: Value) -> Value:
    """`x * clip(x + 3, 0, 6) / 6` is `x` times its HardSigmoid."""
    return build.Mul(build.HardSigmoid(x, alpha=1 / 6, beta=0.5), x)


@rule(op.Mul("x", op.HardSigmoid("x", alpha="alpha", beta="beta")), inexact=True)
def compose_hard_swish(build: Builder, x: Value, alpha: float, beta: float) -> Value | None:
    """`x` times its HardSigmoid of slope 1/6 is a HardSwish."""
    return build.HardSwish(x) if np.float32(alpha) == np.float32(1 / 6) and np.float32(beta) == 0.5 else None


@rule(op.Mul("x", op.HardSigmoid("x").bind("gate")), shared=True)
def put_gate_first(build: Builder, node: Node, x: Value, gate: Value) -> Value | None:
    """`x` times its HardSigmoid has the HardSigmoid first. Else Qualcomm's NPU multiplies by `x` twice."""
    return build.copy(node, gate, x)[0] if node[0] is x else None


@rule(op.Mul("x", op.Tanh(op.Softplus("x"))), inexact=True)
def compose_mish(build: Builder, x: Value) -> Value:
    """`x * tanh(softplus(x))` is a Mish."""
    return build.Mish(x)


@rule(
    op.Max("x", op.Mul("x", const("slope"))),
    op.Where(op("Greater", "GreaterOrEqual")("x", 0), "x", op.Mul("x", const("slope"))),
    inexact=True,
)
def compose_leaky_relu(build: Builder, x: Value, slope: Value) -> Value | None:
    """`max(x, x * slope)`, for a slope between 0 and 1, is a LeakyRelu."""
    return build.LeakyRelu(x, alpha=slope.scalar) if fits_into(slope, x) and 0 < slope.scalar < 1 else None


_POWERS = op.Exp(op.Sub("x", op.ReduceMax("x", keepdims=1).bind("peak"))).bind("powers")


@rule(quotient(_POWERS, op.ReduceSum("powers", keepdims=1).bind("total")), inexact=True)
def compose_softmax(build: Builder, x: Value, peak: Node, total: Node) -> Value:
    """`exp(x - max)` divided by its sum is a Softmax."""
    axes = reduced_axes(total)
    require(len(axes) == 1 and axes == reduced_axes(peak))
    require(build.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS or axes[0] == x.rank - 1)
    return build.Softmax(x, axis=axes[0])
