"""Calls of local functions: where a body means the same as in its own opsets, and a copy of it for a call."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from folder.graph import walks
from folder.graph.cloning import Cloner
from folder.ops.schemas import Signature, find_signature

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


def definition(
    node: ir.Node, signature: Signature, opset: int, types: Sequence[onnx.TypeProto]
) -> ir.Function | None:
    """The function by which the spec defines a node's op for inputs of these types, if there is one."""
    schema: Any = signature.schema
    fixed, fitted = (
        max((version for version in versions if version <= opset), default=None)
        for versions in (schema.function_opset_versions, schema.context_dependent_function_opset_versions)
    )
    if fitted is not None:
        inputs = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
        outputs = [f"y{index}" if value.name else "" for index, value in enumerate(node.outputs)]
        settings = map(ir.serde.serialize_attribute, node.attributes.values())
        alone = onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=settings)
        spelled = alone.SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(
            fitted, spelled, [each.SerializeToString() for each in types]
        )
    else:
        body = fixed and schema.get_function_with_opset_version(fixed)
    if not body:
        return None
    proto = onnx.FunctionProto.FromString(body)
    if not proto.node or any(attribute.HasField("g") for each in proto.node for attribute in each.attribute):
        return None  # a tool that lacks the op will not take a Loop or an If for it
    made = {name for each in proto.node for name in each.output}
    proto.output[:] = [name if name in made else proto.output[0] for name in proto.output]  # those left out
    del proto.attribute[:]
    proto.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
    return ir.serde.deserialize_function(proto)
