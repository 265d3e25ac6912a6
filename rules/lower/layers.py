"""Pools and reductions."""

import math

from folder.rewriting import (
    BOOL,
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    FLOATS,
    INT32,
    INT64,
    Builder,
    Node,
    Value,
    lowering,
    op,
    reduced_axes,
    require,
)
from folder.rules.lower.tensors import typed_like, widened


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
    require(x.dtype in FLOATS or (x.dtype in (INT32, INT64) and node.op in ("ReduceL1", "ReduceSumSquare")))
    wide = terms = widened(build, x)
    if node.op != "ReduceLogSum":
        terms = build.Abs(wide) if node.op == "ReduceL1" else build.Mul(wide, wide)
    total = _reduced(build, node, "ReduceSum", terms)
    finish = {"ReduceL2": build.Sqrt, "ReduceLogSum": build.Log}.get(node.op)
    return typed_like(build, finish(total) if finish else total, x)


@lowering(op.ReduceLogSumExp("x"), inexact=True)
def spell_log_sum_exp(build: Builder, node: Node, x: Value) -> Value:
    """A ReduceLogSumExp takes the greatest element off first, if that is finite, so nothing overflows."""
    require(x.dtype in FLOATS)
    peak = _reduced(build, node, "ReduceMax", wide := widened(build, x), keepdims=1)
    shift = build.Where(build.Less(build.Abs(peak), math.inf), peak, 0)
    total = _reduced(build, node, "ReduceSum", build.Exp(build.Sub(wide, shift)))
    return typed_like(build, build.Add(build.Log(total), _reduced(build, node, "ReduceSum", shift)), x)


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
    wide = widened(build, x)
    powers = build.Exp(shifted := build.Sub(wide, build.ReduceMax(wide, axes=axes)))
    total = build.ReduceSum(powers, axes=axes)
    y = build.Div(powers, total) if node.op == "Softmax" else build.Sub(shifted, build.Log(total))
    return typed_like(build, y, x)
