"""Ops that facts show to change nothing."""

from folder.rewriting import VIEW_OPS, Node, Value, cast_target, cuts, high, op, pad_amounts, rule


@rule(op(*VIEW_OPS, "Expand", "Tile")("x"))
def drop_idle_reshape(x: Value, result: Value) -> Value | None:
    """An op that only sets the shape does nothing when the shape stays."""
    return x if x.shape == result.shape else None


@rule(op.Slice("x"))
def drop_idle_slice(node: Node, x: Value, result: Value) -> Value | None:
    """A Slice that takes everything, in order, does nothing."""
    if x.shape != result.shape:
        return None
    return x if all(cut.step > 0 or high(cut.length) <= 1 for cut in cuts(node).values()) else None


@rule(op.Pad("x"))
def drop_idle_pad(node: Node, x: Value) -> Value | None:
    """A Pad that adds and crops nothing does nothing."""
    return x if all(amount == 0 for side in pad_amounts(node) for amount in side) else None


@rule(op("Cast", "CastLike")("x"))
def drop_idle_cast(node: Node, x: Value) -> Value | None:
    """A cast to the type that a value has does nothing."""
    return x if x.dtype is cast_target(node) else None


@rule(op("Concat", "Split", "Sum", "Min", "Max", "Mean")("x"))
def drop_lone_operand_op(node: Node, x: Value) -> Value | None:
    """To join one operand, or to split into one part, does nothing."""
    return x if len(node.outputs if node.op == "Split" else node.inputs) == 1 else None
