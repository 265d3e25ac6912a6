"""Casts."""

import onnx_ir as ir

from folder.rewriting import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    RANGES,
    Builder,
    Node,
    Value,
    bounds_of,
    cast_target,
    high,
    low,
    op,
    require,
    rule,
)

_DIGITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT: 24, DOUBLE: 53}
_WHOLE_RANGES = RANGES | {dtype: (-(2**digits), 2**digits) for dtype, digits in _DIGITS.items()}


def _holds(dtype: ir.DataType, x: Value) -> bool:
    """Whether every element of `x` is a value of `dtype` too."""
    if x.dtype in FLOATS:
        return dtype in (x.dtype, DOUBLE) or (dtype is FLOAT and x.dtype is not DOUBLE)
    if x.dtype not in RANGES or dtype not in _WHOLE_RANGES:
        return False
    (least, most), (first, last) = _WHOLE_RANGES[dtype], RANGES[x.dtype]
    lower, upper = bounds_of(x.fact) or (first, last)
    return least <= max(low(lower), first) and min(high(upper), last) <= most


@rule(op.CastLike("x"))
def cast_like_to_cast(build: Builder, node: Node, x: Value) -> Value:
    """A CastLike whose type is known is a Cast."""
    return build.Cast(x, to=cast_target(node).value, **node.attributes)


@rule(op.Cast(op.Cast("x").bind("middle")), shared=True)
def merge_casts(build: Builder, node: Node, x: Value, middle: Value) -> Value:
    """Two Casts in a row are one, where the type between them loses nothing."""
    to = cast_target(node)
    require(to in _WHOLE_RANGES and _holds(middle.dtype, x))
    # An integer out of range wraps, but what a float out of range becomes is left open.
    require(not (x.dtype in RANGES and middle.dtype in FLOATS and to in INTEGERS) or _holds(to, x))
    return x if to is x.dtype else build.copy(node, x)[0]


@rule(op("Gather", "GatherElements")("x", op.Cast("indices").bind("cast")), shared=True)
def drop_index_cast(build: Builder, node: Node, x: Value, indices: Value, cast: Value) -> Value:
    """A Gather takes indices of 32 or 64 bits as they are."""
    require(indices.dtype in (INT32, INT64) and _holds(cast.dtype, indices))
    return build.copy(node, x, indices)[0]


@rule(op.Equal(op.Cast("flag"), "number"), shared=True)
def compare_flag(build: Builder, flag: Value, number: Value) -> Value | None:
    """A boolean that is cast and compared with 1 is itself, and with 0 its negation."""
    require(flag.dtype is BOOL and number.is_constant and number.rank <= flag.rank)
    return flag if number.scalar == 1 else build.Not(flag) if number.scalar == 0 else None
