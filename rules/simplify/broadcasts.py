"""Expand and uniform tensors: broadcast as late as possible, or leave it to an op that does so anyway."""

import math

from folder.rewriting import (
    BFLOAT16,
    BOOL,
    BROADCASTING_OPS,
    ELEMENTWISE_OPS,
    FLOATS,
    INT32,
    INT64,
    Builder,
    Dims,
    Node,
    Value,
    as_ints,
    broadcast_shapes,
    const,
    known,
    op,
    require,
    rule,
)

_BROADCASTING = op(*BROADCASTING_OPS)
_SMALLEST_SHRUNK = 1024  # elements; a smaller constant, such as a bias, keeps the shape that fusions expect
_FILLABLE = FLOATS - {BFLOAT16} | {BOOL, INT32, INT64}
_NEUTRAL = {"And": 1, "Or": 0, "Xor": 0, "Add": 0, "Mul": 1}


def _shape_stays(node: Node, index: int, shape: Dims) -> bool:
    """Whether the result has the same shape when one input has `shape` instead of its own."""
    shapes = [shape if i == index else value.shape for i, value in enumerate(node.operands)]
    return broadcast_shapes(shapes) == node.result.shape


def _with_input(build: Builder, node: Node, index: int, value: Value) -> Value:
    require(not build.target.has_unstable_bits(node))
    return build.copy(node, *node.inputs[:index], value)[0]


def _broadcast_like(build: Builder, x: Value, result: Value, others: list[Value]) -> Value:
    """`x` in the shape of `result`, which the `others` gave it."""
    if x.shape != result.shape and (static := as_ints(result.shape)) is not None:
        return build.Expand(x, static)
    for other in others:
        if x.shape != result.shape and broadcast_shapes([x.shape, other.shape]) != x.shape:
            x = build.Expand(x, as_ints(other.shape) or build.Shape(other))
    return x


def _only_broadcasts(node: Node) -> bool:
    if node.op not in ("Unsqueeze", "Reshape"):
        return node.op == "Expand"
    old, new = node[0].fact.shape, node.result.fact.shape
    return old is not None and new == (1,) * (len(new or ()) - len(old)) + old


@rule(_BROADCASTING.after("Expand", "Unsqueeze", "Reshape"))
def drop_expand_before_broadcast(build: Builder, node: Node) -> Value | None:
    """An op that broadcasts needs no Expand or leading 1s before it, if other inputs give the shape."""
    for index, value in enumerate(node.operands):
        source = value.producer
        if source is not None and _only_broadcasts(source) and _shape_stays(node, index, source[0].shape):
            return _with_input(build, node, index, source[0])
    return None


@rule(op.MatMul("a", op.Unsqueeze("b").bind("raised")), shared=True)
def drop_unsqueeze_before_matmul(build: Builder, a: Value, b: Value, raised: Node) -> Value | None:
    """MatMul broadcasts a matrix over batch dims by itself."""
    return (
        build.MatMul(a, b)
        if _only_broadcasts(raised) and b.rank >= 2 and a.rank >= raised.result.rank
        else None
    )


@rule(_BROADCASTING("x", op.Gather(const("table"), "indices", axis=0).bind("rows")), shared=True)
def gather_one_row(build: Builder, node: Node, table: Value, indices: Value, rows: Value) -> Value | None:
    """A lookup of one index throughout, such as default token types, is one row that broadcasts."""
    index = node.operands.index(rows)
    if indices.is_constant or indices.fill is None or not _shape_stays(node, index, table.shape[1:]):
        return None
    row = build.Gather(table, build.constant(indices.fill))
    return _with_input(build, node, index, build.stored(row.fact))


@rule(op(*ELEMENTWISE_OPS)(op.ConstantOfShape("shape")), shared=True)
def fill_directly(build: Builder, shape: Value, result: Value) -> Value | None:
    """Arithmetic on a ConstantOfShape is a ConstantOfShape of the result."""
    require(result.shape == shape.elements and result.dtype in _FILLABLE)
    return build.ConstantOfShape(shape, value=known(result.fill).reshape(1))


@rule(op.Expand(op("Expand", "Unsqueeze", "Reshape")("x").bind("first")), shared=True)
def merge_expands(build: Builder, node: Node, first: Node, x: Value, result: Value) -> Value | None:
    """An Expand, or leading 1s, before an Expand are idle where that reaches the same shape alone."""
    require(_only_broadcasts(first))
    if (static := as_ints(result.shape)) is not None:
        return build.Expand(x, static)
    return build.Expand(x, node[1]) if broadcast_shapes([x.shape, node[1].elements]) == result.shape else None


@rule(op(*ELEMENTWISE_OPS).after("Expand"))
def expand_last(build: Builder, node: Node) -> Value | None:
    """An elementwise op on one expanded tensor, and on scalars, runs before the Expand."""
    large = [value for value in node.operands if value.fact.shape is None or value.size != 1]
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


def _is_uniform(node: Node, x: Value) -> bool:
    """A constant in an Add or a Mul is left to `drop_neutral_operand`."""
    return not (x.is_constant and node.op in ("Add", "Mul")) and x.fill is not None


@rule(op(*_NEUTRAL)("x", "uniform").when(lambda node: any(_is_uniform(node, x) for x in node.operands)))
def drop_uniform_operand(build: Builder, node: Node, x: Value, uniform: Value, result: Value) -> Value | None:
    """An operand that is neutral throughout, such as an all-true mask in an And, at most broadcasts."""
    require(_is_uniform(node, uniform))
    require(uniform.fill == _NEUTRAL[node.op] and not (node.op == "Add" and x.dtype in FLOATS))
    return _broadcast_like(build, x, result, [uniform])


@rule(op.Where("condition", "a", "b"))
def decide_where(
    build: Builder, node: Node, condition: Value, a: Value, b: Value, result: Value
) -> Value | None:
    """A Where on a condition that is the same throughout is one of its choices."""
    if condition.fill is None:
        return None
    taken, other = (a, b) if known(condition.fill) else (b, a)
    require(not build.target.has_unstable_bits(node))
    is_cheap = other.is_constant or broadcast_shapes([taken.shape, condition.shape]) == result.shape
    return _broadcast_like(build, taken, result, [condition, other]) if is_cheap else None
