"""Booleans, comparisons and Where."""

from folder.rewriting import BOOL, INTEGERS, Builder, Node, Value, const, op, require, rule
from folder.rules.operands import fits_into

_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}


@rule(op.Not(op(*_OPPOSITES)("a", "b").bind("comparison")))
def negate_comparison(build: Builder, comparison: Node, a: Value, b: Value) -> Value:
    """The negation of an integer comparison is the opposite comparison. With floats a NaN would show."""
    require(a.dtype in INTEGERS)
    return build.make(_OPPOSITES[comparison.op], a, b)[0]


@rule(op.Or(op("Less", "Greater")("a", "b").bind("strict"), op.Equal("a", "b")))
def merge_comparisons(build: Builder, strict: Node, a: Value, b: Value) -> Value:
    """Less or Equal is LessOrEqual, and Greater or Equal is GreaterOrEqual."""
    return build.make(f"{strict.op}OrEqual", a, b)[0]


@rule(op("And", "Or")(op.Not("a"), op.Not("b")))
def merge_negations(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """An And or Or of two negations is the negation of the other op."""
    return build.Not(build.Or(a, b) if node.op == "And" else build.And(a, b))


@rule(op.Equal("x", const("truth")))
def compare_with_truth(build: Builder, x: Value, truth: Value) -> Value | None:
    """A boolean compared with true is itself, and with false its negation."""
    if x.dtype is not BOOL or truth.fill is None or not fits_into(truth, x):
        return None
    return x if truth.fill else build.Not(x)


# These two are inexact only as ONNX Runtime turns a -0.0 that it takes from the first choice into 0.0.


@rule(op.Where(op.Not("condition"), "a", "b"), inexact=True, shared=True)
def swap_where_choices(build: Builder, node: Node, condition: Value, a: Value, b: Value) -> Value:
    """A Where on a negation is a Where with its choices swapped."""
    return build.copy(node, condition, b, a)[0]


@rule(op.Where("condition", "x", "x"), inexact=True)
def drop_idle_where(condition: Value, x: Value) -> Value | None:
    """A Where between a value and itself is that value."""
    return x if fits_into(condition, x) else None
