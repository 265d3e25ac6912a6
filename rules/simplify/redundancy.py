"""Work that is done twice, or that does nothing."""

import contextlib
from collections.abc import Hashable

from folder.rewriting import (
    COMMUTATIVE_OPS,
    FLOATS,
    Node,
    Replacement,
    Seen,
    Undecided,
    Value,
    op,
    ramp_of,
    rule,
)


@rule(op.Identity("x"))
def drop_identity(x: Value) -> Value:
    """Identity passes its input on."""
    return x


def _is_described(node: Node) -> bool:
    if len(node.outs) != 1 or (fact := node.outs[0].fact).shape is None:
        return False
    return fact.elements is not None or fact.filler is not None or fact.ramp is not None


@rule(op().when(_is_described))
def reuse_equal_value(node: Node, seen: Seen) -> Value | None:
    """A value that facts describe in full, such as a shape or a range, is that of any earlier one like it."""
    if (fact := node.result.fact).elements is not None:
        content: Hashable = fact.elements
    else:
        content = ("ramp", ramp_of(fact)) if fact.filler is None else fact.filler.tobytes()
    twin = seen.earlier(node, (fact.dtype, fact.shape, content))
    return twin.result if twin is not None and node.is_pure else None


@rule(op())
def merge_common_nodes(node: Node, seen: Seen) -> Replacement:
    """The same op on the same inputs gives the same outputs, in either order if the op commutes."""
    if node.op in ("QuantizeLinear", "DequantizeLinear") or not node.is_pure:  # a runtime fuses each pair
        return None
    operands = node.identities
    commutes = node.op in COMMUTATIVE_OPS and len(operands) == 2 and not _order_shows(node)
    key = node.op, frozenset(operands) if commutes else operands
    if (first := seen.earlier(node, key)) is None:  # as for most, whose settings then do not matter
        return None
    with contextlib.suppress(Undecided):
        seen.earlier(first, (key, first.settings))
    twin = seen.earlier(node, (key, node.settings))
    return None if twin is None else twin.outputs


def _order_shows(node: Node) -> bool:
    """Of 0.0 and -0.0, Min and Max give whichever stands in a certain place."""
    return node.op in ("Min", "Max") and node[0].fact.dtype in (*FLOATS, None)
