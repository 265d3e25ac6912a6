"""Expand and uniform tensors: broadcast as late as possible, or leave it to an op that does so anyway."""

from __future__ import annotations

import math

from folder.facts.fact import as_ints
from folder.facts.ops.elementwise import BROADCASTING_OPS, UNARY_OPS, broadcast_shapes
from folder.facts.types import FLOATS
from folder.rewriting import Builder, Dims, Node, Value, known, op, require, rule

_BROADCASTING = op(*BROADCASTING_OPS)
_FIRST_WITH_BROADCASTING_VARIADICS = 8
_SMALLEST_SHRUNK = 1024  # elements; a smaller constant, such as a bias, keeps the shape that fusions expect
_NEUTRAL = {"And": 1, "Or": 0, "Xor": 0, "Add": 0, "Mul": 1}


def _shape_stays(node: Node, index: int, shape: Dims) -> bool:
    """Whether the result has the same shape when one input has `shape` instead of its own."""
    require(node.opset >= _FIRST_WITH_BROADCASTING_VARIADICS)
    shapes = [shape if i == index else value.shape for i, value in enumerate(node.operands)]
    return broadcast_shapes(shapes) == node.result.shape


def _with_input(build: Builder, node: Node, index: int, value: Value) -> Value:
    require(node.op != "Pow" or not node.options.exact)  # a scalar exponent takes a path of its own
    return build.copy(node, *node.inputs[:index], value)[0]


def _broadcast_like(build: Builder, x: Value, result: Value, others: list[Value]) -> Value:
    """`x` in the shape of `result`, which the `others` gave it."""
    if x.shape != result.shape and (static := as_ints(result.shape)) is not None:
        return build.Expand(x, static)
    for other in others:
        if x.shape != result.shape and broadcast_shapes([x.shape, other.shape]) != x.shape:
            x = build.Expand(x, as_ints(other.shape) or build.Shape(other))
    return x


@rule(_BROADCASTING())
def drop_expand_before_broadcast(build: Builder, node: Node) -> Value | None:
    """An op that broadcasts needs no Expand before it, where its other inputs give the same shape."""
    for index, value in enumerate(node.operands):
        source = value.producer
        if source is not None and source.op == "Expand" and _shape_stays(node, index, source[0].shape):
            return _with_input(build, node, index, source[0])
    return None


@rule(op.Expand(op.Expand("x")), shared=True)
def merge_expands(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """Of two Expands in a row the first is idle, where the second reaches the same shape alone."""
    if (static := as_ints(result.shape)) is not None:
        return build.Expand(x, static)
    return build.Expand(x, node[1]) if broadcast_shapes([x.shape, node[1].elements]) == result.shape else None


@rule(op(*UNARY_OPS, "Cast")(op.Expand("x", "target")), op("Where", *BROADCASTING_OPS)())
def expand_last(build: Builder, node: Node) -> Value | None:
    """An elementwise op on one expanded tensor, and on scalars, runs before the Expand."""
    large = [value for value in node.operands if value.fact.shape != ()]
    if len(large) != 1 or (source := large[0].producer) is None or source.op != "Expand":
        return None
    require(large[0].read_count == 1 and node.op not in ("Div", "Mod") and node.result.fill is None)
    inner = _with_input(build, node, node.operands.index(large[0]), source[0])
    return build.Expand(inner, source[1])


@rule(_BROADCASTING())
def shrink_uniform_operand(build: Builder, node: Node) -> Value | None:
    """An operand that repeats one number becomes that number, where the other inputs give the same shape."""
    for index, value in enumerate(node.operands):
        fact = value.fact
        is_large = fact.constant is None or math.prod(fact.static_shape or ()) > _SMALLEST_SHRUNK
        if is_large and (fill := fact.fill) is not None and _shape_stays(node, index, ()):
            return _with_input(build, node, index, build.constant(fill))
    return None


@rule(op(*_NEUTRAL)("x", "uniform"))
def drop_uniform_operand(build: Builder, node: Node, x: Value, uniform: Value, result: Value) -> Value | None:
    """An operand that is neutral throughout, such as an all-true mask in an And, at most broadcasts."""
    if (uniform.is_constant and node.op in ("Add", "Mul")) or (fill := uniform.fill) is None:
        return None
    require(fill == _NEUTRAL[node.op] and not (node.op == "Add" and x.dtype in FLOATS))
    return _broadcast_like(build, x, result, [uniform])


@rule(op.Where("condition", "a", "b"))
def decide_where(
    build: Builder, node: Node, condition: Value, a: Value, b: Value, result: Value
) -> Value | None:
    """A Where on a condition that is the same throughout is one of its choices."""
    if condition.fill is None:
        return None
    taken, other = (a, b) if known(condition.fill) else (b, a)
    # ONNX Runtime turns a -0.0 that it takes from the first choice into 0.0.
    require(not (node.options.exact and taken is a and a.dtype in FLOATS))
    is_cheap = other.is_constant or broadcast_shapes([taken.shape, condition.shape]) == result.shape
    return _broadcast_like(build, taken, result, [condition, other]) if is_cheap else None
