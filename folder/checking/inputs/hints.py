"""Reads from a graph what values an input may take, by following it to the ops that use it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from folder import files
from folder.checking.graphs import before_casts, constant_tensor, small_constant
from folder.ops.traits import COMPARING_OPS, VIEW_OPS

# Ops whose result holds the elements of their first operand.
_MOVES = VIEW_OPS | {"Cast", "CastLike", "Identity", "OptionalGetElement"}
_MOVES |= {"ArrayFeatureExtractor", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}
# Pairs of an op and the position of an operand.
_LENGTHS = frozenset({("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)})
_POSITIVES = frozenset({("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("Range", 2)})
_LEAST_FILL = 1e4


@dataclass
class Hints:
    table_size: int | None = None  # it indexes a table of this many rows
    thresholds: list[float] = field(default_factory=list)  # it is compared with these
    categories: list[object] = field(default_factory=list)  # an encoder looks it up among these
    is_mask: bool = False
    is_length: bool = False
    is_divisor: bool = False


def read_hints(model: ir.Model, value: ir.Value) -> Hints:
    hints = Hints(is_mask="mask" in (value.name or "").lower())
    for node, position in _uses(model, value):
        hints.is_mask |= _makes_penalty(node, position)
        hints.is_length |= (node.op_type, position) in _LENGTHS
        hints.is_divisor |= (node.op_type, position) in _POSITIVES
        if node.op_type in ("Gather", "GatherElements") and position == 1 and (rows := _rows(node)):
            hints.table_size = min(rows, hints.table_size or rows)
        elif node.op_type in COMPARING_OPS:
            other = small_constant(before_casts(node.inputs[1 - position]))
            if other is None:
                hints.is_length |= node.op_type != "Equal"
            else:
                hints.thresholds += [n for n in other.astype(float).flat if abs(n) < 2**31]
        elif node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.BOOL:
            hints.thresholds.append(0)
        hints.categories += _categories(node)
    is_text = value.dtype == ir.DataType.STRING
    hints.categories = [each for each in dict.fromkeys(hints.categories) if isinstance(each, str) == is_text]
    return hints


def _categories(node: ir.Node) -> Iterator[object]:
    for name, attribute in node.attributes.items():
        if name.startswith(("keys_", "cats_", "classes_", "pool_")) and not attribute.is_ref():
            if attribute.type is ir.AttributeType.TENSOR:
                yield from files.read_array(attribute.value).ravel().tolist()
            elif isinstance(attribute.value, list | tuple):
                yield from attribute.value


def _makes_penalty(node: ir.Node, position: int) -> bool:
    """Whether the operand is the mask in `(1 - mask) * -1e9`."""
    if node.op_type != "Sub" or _magnitude(node.inputs[1 - position]) != 1:
        return False
    uses = node.outputs[0].uses()
    return any(user.op_type == "Mul" and _magnitude(user.inputs[1 - at]) >= _LEAST_FILL for user, at in uses)


def _magnitude(value: ir.Value | None) -> float:
    """Of a constant with one element, or else 0."""
    array = small_constant(before_casts(value))
    return abs(float(array.item())) if array is not None and array.size == 1 else 0


def _uses(model: ir.Model, start: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Where the value's elements arrive, through moves and calls."""
    pending, seen = [start], {start}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            onward = []
            if function := model.functions.get(node.op_identifier()):
                onward = list(function.inputs[position : position + 1])
            elif node.op_type == "Concat" or (node.op_type in _MOVES and position == 0):
                onward = list(node.outputs)
            pending += [value for value in onward if value not in seen]
            seen.update(onward)


def _rows(gather: ir.Node) -> int | None:
    table, axis = before_casts(gather.inputs[0]), gather.attributes.get_int("axis") or 0
    tensor = constant_tensor(table)
    shape = tensor.shape if tensor is not None else table.shape if table else None
    if shape is None or not -len(shape) <= axis < len(shape):
        return None
    rows = shape[axis]
    return rows if isinstance(rows, int) and rows > 0 else None
