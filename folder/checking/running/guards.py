"""Turns conditions into standard ops that fail: assertions, and the contract's demand on Reshape."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Tape, all_nodes, constant_tensor
from folder.ops.assertions import is_assertion
from folder.ops.traits import CONTROL_FLOW_OPS

# Labels of the nodes that fail, and so part of the runtime's error.
ASSERTION = "folder_assertion"
COPIED_DIM = "folder_copied_dim"


def lower(model: ir.Model, assert_domains: Collection[str]) -> bool:
    """Replace each assertion by standard ops, and say whether there was one."""
    assertions = [
        node for node in all_nodes(model) if is_assertion(node.op_type, node.domain, assert_domains)
    ]
    for node in assertions:
        tape = Tape(ASSERTION)
        tape.fail_if_any(tape.add("Not", node.inputs[0]))
        tape.replace(node, *(tape.constant(np.zeros(1, np.int32)) for _ in node.outputs))
    if assertions:
        version = model.opset_imports.setdefault("", 13)
        for function in model.functions.values():
            function.opset_imports.setdefault("", version)
    return bool(assertions)


def guard_reshapes(model: ir.Model) -> bool:
    """Make the model fail where a computed 0 in a Reshape's target copies a dim that is not 0."""
    guarded = False
    for node in all_nodes(model):
        if node.op_type != "Reshape" or node.domain or _may_allow_zero(node):
            continue
        tape = Tape(COPIED_DIM)
        target = node.inputs[1]
        if target is None or _is_literal(target):
            continue
        is_zero = tape.add("Not", tape.add("Cast", _hide_literals(target, tape), to=ir.DataType.BOOL))
        has_size = tape.add("Cast", tape.add("Shape", node.outputs[0]), to=ir.DataType.BOOL)
        tape.fail_if_any(tape.add("And", is_zero, has_size))
        tape.insert_after(node)
        guarded = True
    return guarded


def _may_allow_zero(node: ir.Node) -> bool:
    allowzero = node.attributes.get("allowzero")
    return allowzero is not None and allowzero.value != 0


def _is_literal(value: ir.Value) -> bool:
    """Whether the value comes from constants alone."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if constant_tensor(value) is not None:
            continue
        node = value.producer()
        if node is None or node.op_type in CONTROL_FLOW_OPS:
            return False
        operands = {operand for operand in node.inputs if operand is not None} - seen
        seen |= operands
        pending += operands
    return True


def _hide_literals(target: ir.Value, tape: Tape) -> ir.Value:
    """The target with -1 for each entry that the model spells out, as in Concat([0], computed)."""
    if _is_literal(target):
        entries = tape.add("Cast", target, to=ir.DataType.FLOAT)
        nothing = tape.add("Sub", entries, entries)
        minus_one = tape.add("Sub", nothing, tape.constant(np.ones(1, np.float32)))
        return tape.add("Cast", minus_one, to=ir.DataType.INT64)
    node = target.producer()
    if node is None or node.op_type not in ("Concat", "Cast", "Identity"):
        return tape.add("Cast", target, to=ir.DataType.INT64)
    return tape.add("Concat", *(_hide_literals(part, tape) for part in node.inputs if part), axis=0)
