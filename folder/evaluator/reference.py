"""Runs an op in `onnx.reference`, and holds its results to what ONNX's shape inference predicts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator

from folder.evaluator.arrays import Array, DType, widen
from folder.evaluator.limits import Declined, insist, insist_on_room
from folder.evaluator.trusted import ACCUMULATING, FIRST_OPSET, TRUSTED, Call
from folder.ops.schemas import Signature, tensor_proto
from folder.ops.types import NUMPY_TYPES, TYPE_CODES

_MAX_SHAPE_OPERAND = 64  # elements in an input that inference may read as data


def run(
    signature: Signature,
    opset: int,
    attributes: Mapping[str, object],
    inputs: Sequence[Array | None],
    output_count: int,
) -> list[Array]:
    schema = signature.schema
    insist(schema.name in TRUSTED)
    node = _make_node(schema, attributes, inputs, output_count)
    feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if array is not None}
    types = {name: _type_of(array) for name, array in feeds.items()}
    small = {name: array for name, array in feeds.items() if array.size <= _MAX_SHAPE_OPERAND}
    inferred = signature.infer(node, types, small, {schema.domain: opset}) or []
    insist(inferred and all(each.tensor_type.elem_type for each in inferred))
    predicted = [_read_type(each.tensor_type) for each in inferred]
    largest = max(math.prod(dim or 1 for dim in dims or ()) for _, dims in predicted)
    insist_on_room([largest], np.float64)
    call = Call(attributes, inputs, largest, output_count)
    insist(all(check(call) for check in TRUSTED[schema.name]))
    if schema.name in ACCUMULATING:
        feeds = {name: widen(array) for name, array in feeds.items()}
    for array in feeds.values():
        insist_on_room(array.shape, np.float64)
    results = _evaluate(node, max(opset, FIRST_OPSET.get(schema.name, 0)), feeds)
    return [_conform(result, *expected) for result, expected in zip(results, predicted, strict=True)]


def _evaluate(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Array]) -> Any:
    # Given a bare node, the reference would run the op's latest version.
    inputs = [onnx.helper.make_value_info(name, _type_of(array)) for name, array in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = onnx.helper.make_graph([node], node.op_type, inputs, outputs)
    try:
        evaluator = ReferenceEvaluator(graph, opsets={node.domain: opset})
        return evaluator.run(None, {name: array.copy() for name, array in feeds.items()})
    except Exception as error:  # it refuses a node with errors of every class
        raise Declined from error


def _make_node(
    schema: OpSchema, attributes: Mapping[str, object], inputs: Sequence[Array | None], output_count: int
) -> onnx.NodeProto:
    names = ["" if array is None else f"x{position}" for position, array in enumerate(inputs)]
    outputs = [f"y{position}" for position in range(output_count)]
    node = onnx.helper.make_node(schema.name, names, outputs, domain=schema.domain)
    for name, value in attributes.items():
        stored = tensor_proto(value) if isinstance(value, np.ndarray) else value
        kind = int(schema.attributes[name].type)  # type: ignore[call-overload]
        node.attribute.append(onnx.helper.make_attribute(name, stored, attr_type=kind))
    return node


def _type_of(array: Array) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(TYPE_CODES[array.dtype], array.shape)


def _read_type(tensor: onnx.TypeProto.Tensor) -> tuple[DType, list[int | None] | None]:
    """The element type, and as much of the shape as is known."""
    dims = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    return NUMPY_TYPES[tensor.elem_type], dims if tensor.HasField("shape") else None


def _conform(result: Array, dtype: DType, dims: list[int | None] | None) -> Array:
    if dims is not None:
        insist(all(dim in (None, actual) for dim, actual in zip(dims, result.shape, strict=True)))
    return result.astype(dtype, copy=False)
