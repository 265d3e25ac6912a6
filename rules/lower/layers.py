"""Normalizations, pools and reductions."""

import math
from collections.abc import Sequence

from folder.rewriting import (
    BOOL,
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    FLOAT,
    FLOAT16,
    FLOATS,
    INT64,
    Builder,
    Node,
    Replacement,
    Value,
    as_ints,
    known,
    lowering,
    op,
    reduced_axes,
    require,
)
from folder.rules.shapes.spellings import reshaped, reshaped_like


def _widened(build: Builder, x: Value) -> Value:
    return build.Cast(x, to=FLOAT.value) if x.dtype.bitwidth < FLOAT.bitwidth else x


def _typed_like(build: Builder, x: Value, model: Value) -> Value:
    return x if x.dtype is model.dtype else build.Cast(x, to=model.dtype.value)


def _moments(build: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less that, and the variance, in float32 at least."""
    wide = _widened(build, x)
    centred = build.Sub(wide, mean := build.ReduceMean(wide, axes=axes))
    return mean, centred, build.ReduceMean(build.Mul(centred, centred), axes=axes)


def _standardized(build: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    _, centred, variance = _moments(build, x, axes)
    return _typed_like(build, build.Div(centred, build.Sqrt(build.Add(variance, epsilon))), x)


@lowering(op.LayerNormalization("x", "scale", "bias"), inexact=True)
def spell_layer_normalization(
    build: Builder, node: Node, x: Value, scale: Value, bias: Value | None
) -> Replacement:
    """A LayerNormalization is `(x - mean) / sqrt(variance + epsilon) * scale + bias`."""
    mean, centred, variance = _moments(build, x, range(x.axis(node.int("axis")), x.rank))
    spread = build.Sqrt(build.Add(variance, node.number("epsilon")))
    scaled = build.Mul(_typed_like(build, build.Div(centred, spread), x), scale)
    statistics = zip(node.outputs[1:], (mean, build.Div(1, spread)), strict=False)
    extras = [_typed_like(build, new, old) if old.read_count else None for old, new in statistics]
    return [scaled if bias is None else build.Add(scaled, bias), *extras]


@lowering(op.MeanVarianceNormalization("x"), inexact=True)
def spell_mean_variance_normalization(build: Builder, node: Node, x: Value) -> Value:
    """A MeanVarianceNormalization is `(x - mean) / (sqrt(variance) + epsilon)`."""
    _, centred, variance = _moments(build, x, list(map(x.axis, node.ints("axes"))))
    return _typed_like(
        build, build.Div(centred, build.Add(build.Sqrt(variance), node.number("epsilon", 0))), x
    )


def _per_channel(build: Builder, vector: Value, x: Value) -> Value:
    vector = _typed_like(build, vector, x)
    return build.Unsqueeze(vector, axes=range(1, x.rank - 1)) if x.rank > 2 else vector


@lowering(op("InstanceNormalization", "GroupNormalization")("x", "scale", "bias"), inexact=True)
def spell_group_normalization(build: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    """An InstanceNormalization standardizes each channel, and a GroupNormalization each group of them."""
    require(scale.shape == bias.shape == x.shape[1:2])
    if node.op == "InstanceNormalization":
        normal = _standardized(build, x, list(range(2, x.rank)), node.number("epsilon"))
    else:
        (channels,), count = known(as_ints(x.shape[1:2])), node.int("num_groups")
        groups = reshaped(build, x, (x.shape[0], count, channels // count, *x.shape[2:]), [x])
        normal = reshaped_like(
            build, _standardized(build, groups, list(range(2, x.rank + 1)), node.number("epsilon")), x
        )
    return build.Add(build.Mul(normal, _per_channel(build, scale, x)), _per_channel(build, bias, x))


@lowering(op.BatchNormalization("x"), inexact=True)
def spell_batch_normalization(build: Builder, node: Node, x: Value) -> Value:
    """Outside training a BatchNormalization shifts, scales and shifts each channel."""
    require(len(node.outputs) == 1 and not node.int("training_mode", 0) and node.int("spatial", 1))
    require(x.dtype is not FLOAT16)  # the variance may need the range of float32
    scale, bias, mean, variance = (_per_channel(build, each, x) for each in node.operands[1:])
    factor = build.Div(scale, build.Sqrt(build.Add(variance, node.number("epsilon"))))
    return build.Add(build.Mul(build.Sub(x, mean), factor), bias)


@lowering(op("GlobalAveragePool", "GlobalMaxPool")("x"), inexact=True)
def spell_global_pool(build: Builder, node: Node, x: Value) -> Value:
    """A global pool reduces all the axes after the channels."""
    require(x.rank > 2)
    return build.make("ReduceMax" if "Max" in node.op else "ReduceMean", x, axes=range(2, x.rank))[0]


@lowering(op.AveragePool("x", count_include_pad=1, ceil_mode=0), inexact=True)
def spell_pool_padding(build: Builder, node: Node, x: Value) -> Value:
    """Padding that an average counts is a Pad with zeros."""
    pads = node.ints("pads")
    require(any(pads))
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return build.copy(node, build.Pad(x, pads=[0, 0, *before, 0, 0, *after]), pads=None)[0]


def _reduced(build: Builder, like: Node, op_type: str, x: Value, keepdims: int | None = None) -> Value:
    """`x` reduced along the axes of `like`."""
    keepdims = like.int("keepdims") if keepdims is None else keepdims
    if (given := like.input("axes")) is not None and not (given.is_constant or given.fact.shape == (0,)):
        is_noop = like.int("noop_with_empty_axes") or None
        return build.make(op_type, x, axes=given, keepdims=keepdims, noop_with_empty_axes=is_noop)[0]
    axes = reduced_axes(like)
    return build.make(op_type, x, axes=axes, keepdims=keepdims)[0] if axes else x


@lowering(op("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")("x"), inexact=True)
def spell_norm(build: Builder, node: Node, x: Value) -> Value:
    """A norm, a sum of squares or the logarithm of a sum is a ReduceSum, in float32 at least."""
    require(x.dtype in FLOATS)
    wide = terms = _widened(build, x)
    if node.op != "ReduceLogSum":
        terms = build.Abs(wide) if node.op == "ReduceL1" else build.Mul(wide, wide)
    total = _reduced(build, node, "ReduceSum", terms)
    finish = {"ReduceL2": build.Sqrt, "ReduceLogSum": build.Log}.get(node.op)
    return _typed_like(build, finish(total) if finish else total, x)


@lowering(op.ReduceLogSumExp("x"), inexact=True)
def spell_log_sum_exp(build: Builder, node: Node, x: Value) -> Value:
    """A ReduceLogSumExp takes the greatest element off first, if that is finite, so nothing overflows."""
    require(x.dtype in FLOATS)
    peak = _reduced(build, node, "ReduceMax", wide := _widened(build, x), keepdims=1)
    shift = build.Where(build.Less(build.Abs(peak), math.inf), peak, 0)
    total = _reduced(build, node, "ReduceSum", build.Exp(build.Sub(wide, shift)))
    return _typed_like(build, build.Add(build.Log(total), _reduced(build, node, "ReduceSum", shift)), x)


@lowering(op("ReduceMax", "ReduceMin")("x"))
def spell_any_or_all(build: Builder, node: Node, x: Value) -> Value:
    """Any of some booleans is true if their sum is not 0, and all are if none is false."""
    require(x.dtype is BOOL)
    flags = build.Cast(x if node.op == "ReduceMax" else build.Not(x), to=INT64.value)
    is_found = build.Cast(_reduced(build, node, "ReduceSum", flags), to=BOOL.value)
    return is_found if node.op == "ReduceMax" else build.Not(is_found)


@lowering(op("Softmax", "LogSoftmax")("x"), inexact=True)
def spell_softmax(build: Builder, node: Node, x: Value) -> Value:
    """A Softmax is `exp(x - max) / sum(exp(x - max))`."""
    first = x.axis(node.int("axis"))
    axes = range(first, first + 1 if node.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS else x.rank)
    wide = _widened(build, x)
    powers = build.Exp(shifted := build.Sub(wide, build.ReduceMax(wide, axes=axes)))
    total = build.ReduceSum(powers, axes=axes)
    y = build.Div(powers, total) if node.op == "Softmax" else build.Sub(shifted, build.Log(total))
    return _typed_like(build, y, x)
