"""The names of what rules build.

A layer keeps its name through every fusion, a changed weight's name starts with that of the old one, and no
value takes a name that meant something else.
"""

from collections.abc import Container, Sequence

import onnx_ir as ir

from folder.facts.fact import MAX_ELEMENTS
from folder.facts.node import Node
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.traits import LAYER_OPS

_LONGEST_STEM = 200


def name_node(
    node: ir.Node,
    like: ir.Node | None,
    matched: Sequence[Node],
    anchor: Node | None,
    taken: Container[str | None],
) -> bool:
    """Names a new node, its outputs and its new constants. Says whether it keeps the name of an old node.

    `like` is the node that it copies, and `anchor` the one before which it will stand.
    """
    if like is None and node.op_type in LAYER_OPS:
        layers = [each.raw for each in matched if each.op in LAYER_OPS]
        like = max(layers, key=lambda each: len({*each.inputs} & {*node.inputs}), default=None)
    origin = like or (anchor.raw if anchor else None)
    if node.name is None:
        node.name = (origin.name if origin else None) or ""
        node.name += f"_{node.op_type}" if node.name and like is None else ""
        node.metadata_props.update(origin.metadata_props if origin else {})
    stem = origin.outputs[0].name if origin is not None and origin.outputs else None
    for value in node.outputs:
        if value.name is None:
            value.name = _derived(stem, node.op_type, taken)
    for index, operand in enumerate(node.inputs):
        if operand is not None and operand.name is None and like is not None and not _is_integer(operand):
            operand.name = _constant_name(like, index, taken)
    return bool(like and like.name)


def _is_integer(value: ir.Value) -> bool:
    """Axes and sizes are shared by many nodes, and named after none."""
    return value.const_value is not None and value.const_value.dtype.is_integer()


def _constant_name(like: ir.Node, index: int, taken: Container[str | None]) -> str | None:
    """After the constant that stood in its place, or else after the node's weight."""
    for old in (*like.inputs[index : index + 1], *like.inputs):
        if old is not None and old.const_value is not None and old.name:
            is_successor = old in like.inputs[index : index + 1]
            return _derived(old.name, "fused" if is_successor or index != 2 else "bias", taken)
    return None


def folded_name(old: Value, taken: Container[str | None]) -> str | None:
    """A fold of a weight, such as its Transpose, is named after the weight."""
    node = old.raw.producer()
    for source in walks.operands(node) if node is not None else ():
        tensor = source.const_value
        is_weight = tensor is not None and tensor.size > MAX_ELEMENTS and source.name
        if is_weight and node is not None and (source.name or "") not in (old.raw.name or ""):
            return _derived(source.name, node.op_type, taken)
    return old.raw.name


def _derived(stem: str | None, ending: str, taken: Container[str | None]) -> str:
    name = (stem or "value")[-_LONGEST_STEM:]
    name = name if name.endswith("_fused") and ending == "fused" else f"{name}_{ending}"
    while name in taken:
        name += "_"
    return name
