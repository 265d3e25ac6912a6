"""Work that is done twice, or that does nothing."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from folder import files
from folder.engine.patterns import COMMUTATIVE_OPS
from folder.facts.contents import ramp_of
from folder.facts.fact import Kind
from folder.facts.types import FLOATS
from folder.rewriting import Node, Replacement, Seen, Undecided, Value, op, rule

_LARGEST_COMPARED = 1024  # bytes of a tensor attribute; up to here its fingerprint is its contents


@rule(op.Identity("x"))
def drop_identity(x: Value) -> Value:
    """Identity passes its input on."""
    return x


@rule(op())
def reuse_equal_value(node: Node, seen: Seen) -> Value | None:
    """A value that facts describe in full, such as a shape or a range, is that of any earlier one like it."""
    if len(node.raw.outputs) != 1 or (fact := node.result.fact).kind is not Kind.TENSOR or fact.shape is None:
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
    raw = node.raw
    if node.op == "DequantizeLinear" or not node.is_pure:  # each quantized op keeps its own
        return None
    inputs: Hashable = tuple(raw.inputs)
    if node.op in COMMUTATIVE_OPS and len(raw.inputs) == 2 and not _order_shows(node):
        inputs = frozenset(raw.inputs)
    given = tuple(bool(value.name) for value in raw.outputs)
    twin = seen.earlier(node, (node.op, inputs, given, _settings(node)))
    return None if twin is None else twin.outputs


def _order_shows(node: Node) -> bool:
    """Of 0.0 and -0.0, Min and Max give whichever stands in a certain place."""
    return node.op in ("Min", "Max") and node[0].fact.dtype in (*FLOATS, None)


def _settings(node: Node) -> Hashable:
    """The attributes that differ from their defaults. `repr` keeps 0.0 and -0.0 apart."""
    defaults = node.signature.defaults if node.signature else {}
    found = []
    for name, attribute in node.raw.attributes.data.items():
        value = attribute.value
        if attribute.type is ir.AttributeType.TENSOR and files.stored_bytes(value) <= _LARGEST_COMPARED:
            found.append((name, files.fingerprint(value)))
        elif not isinstance(value, int | float | str | bytes | tuple):
            raise Undecided
        elif repr(value) != repr(defaults.get(name)):
            found.append((name, repr(value)))
    return frozenset(found)
