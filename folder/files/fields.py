"""The fields of ONNX's messages. `NODE.op_type` is that field's number, from protobuf's descriptor."""

from types import SimpleNamespace
from typing import Any

import onnx
import onnx_ir as ir

Kind = ir.AttributeType


def _numbers(message: Any) -> SimpleNamespace:
    return SimpleNamespace(**{field.name: field.number for field in message.DESCRIPTOR.fields})


MODEL = _numbers(onnx.ModelProto)
FUNCTION = _numbers(onnx.FunctionProto)
GRAPH = _numbers(onnx.GraphProto)
NODE = _numbers(onnx.NodeProto)
ATTRIBUTE = _numbers(onnx.AttributeProto)
VALUE_INFO = _numbers(onnx.ValueInfoProto)
ANNOTATION = _numbers(onnx.TensorAnnotation)
TENSOR = _numbers(onnx.TensorProto)
SPARSE = _numbers(onnx.SparseTensorProto)
OPSET = _numbers(onnx.OperatorSetIdProto)
ENTRY = _numbers(onnx.StringStringEntryProto)
TYPE = _numbers(onnx.TypeProto)
TENSOR_TYPE = _numbers(onnx.TypeProto.Tensor)
SHAPE = _numbers(onnx.TensorShapeProto)
DIM = _numbers(onnx.TensorShapeProto.Dimension)

# The field of an AttributeProto that holds each kind of value. The others are named as their kind is.
_SHORT = {"FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "TYPE_PROTO": "tp"}
ATTRIBUTE_FIELDS = {kind: _SHORT.get(kind.name, kind.name.lower()) for kind in Kind if kind.value}
ITEM_KINDS = {kind: ir.AttributeType[kind.name[:-1]] for kind in ATTRIBUTE_FIELDS if kind.name.endswith("S")}
