"""Work that is done twice, or that does nothing."""

from __future__ import annotations

from collections.abc import Hashable

from folder.rewriting import COMMUTATIVE_OPS, FLOATS, Kind, Node, Replacement, Seen, Value, op, ramp_of, rule


@rule(op.Identity("x"))
def drop_identity(x: Value) -> Value:
    """Identity passes its input on."""
    return x


@rule(op())
def reuse_equal_value(node: Node, seen: Seen) -> Value | None:
    """A value that facts describe in full, such as a shape or a range, is that of any earlier one like it."""
    if len(node.outputs) != 1 or (fact := node.result.fact).kind is not Kind.TENSOR or fact.shape is None:
        return None
    if fact.elements is not None:
        content: Hashable = fact.elements
    elif fact.filler is not None:
        content = fact.filler.tobytes()
    elif fact.ramp is not None:
        content = ("ramp", ramp_of(fact))
    else:
        return None
    twin = seen.earlier(node, (fact.dtype, fact.shape, content))
    return twin.result if twin is not None and node.is_pure else None


@rule(op())
def merge_common_nodes(node: Node, seen: Seen) -> Replacement:
    """The same op on the same inputs gives the same outputs, in either order if the op commutes."""
    if node.op == "DequantizeLinear" or not node.is_pure:  # each quantized op keeps its own
        return None
    operands = [value and value.identity for value in node.inputs]
    commutes = node.op in COMMUTATIVE_OPS and len(operands) == 2 and not _order_shows(node)
    twin = seen.earlier(node, (node.op, frozenset(operands) if commutes else tuple(operands), node.settings))
    return None if twin is None else twin.outputs


def _order_shows(node: Node) -> bool:
    """Of 0.0 and -0.0, Min and Max give whichever stands in a certain place."""
    return node.op in ("Min", "Max") and node[0].fact.dtype in (*FLOATS, None)
