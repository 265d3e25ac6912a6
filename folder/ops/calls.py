"""Calls of local functions: where a body means the same as in its own opsets, and a copy of it for a call."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from folder.graph import walks
from folder.graph.cloning import Cloner
from folder.ops.schemas import find_signature

Functions = Mapping[ir.OperatorIdentifier, ir.Function]


def means_the_same(function: ir.Function, opsets: Mapping[str, int], functions: Functions) -> bool:
    """Whether each op in the body is the same op under `opsets`. A domain that they lack can be added."""
    changed = {
        domain: (version, opsets[domain])
        for domain, version in function.opset_imports.items()
        if opsets.get(domain, version) != version
    }
    for node in walks.walk(function) if changed else ():
        if node.domain in changed and node.op_identifier() not in functions and node.op_type != "Assert":
            own, other = (find_signature(node.domain, node.op_type, at) for at in changed[node.domain])
            if own is None or other is None or own.schema.since_version != other.schema.since_version:
                return False
    return True


def is_sound(call: ir.Node, function: ir.Function) -> bool:
    """A call may leave out inputs and outputs, and must not ask for one that it gives no value for."""
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        return False
    missing = {formal for formal, given in itertools.zip_longest(function.inputs, call.inputs) if not given}
    return missing.isdisjoint(function.outputs) and not any(a.is_ref() for a in call.attributes.values())


def instantiate(
    call: ir.Node, function: ir.Function, inputs: Sequence[ir.Value | None]
) -> tuple[list[ir.Node], list[ir.Value]]:
    """The body's nodes on these inputs, with the call's attributes or their defaults, and its outputs."""
    defaults = {name: each for name, each in function.attributes.items() if each.value is not None}
    cloner = Cloner(dict(itertools.zip_longest(function.inputs, inputs)), {**defaults, **call.attributes})
    nodes = [cloner.node(node) for node in function]
    return nodes, [image for value in function.outputs if (image := cloner.image(value)) is not None]
