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

ATTRIBUTE_FIELDS = {
    Kind.FLOAT: "f",
    Kind.INT: "i",
    Kind.STRING: "s",
    Kind.TENSOR: "t",
    Kind.GRAPH: "g",
    Kind.SPARSE_TENSOR: "sparse_tensor",
    Kind.TYPE_PROTO: "tp",
    Kind.FLOATS: "floats",
    Kind.INTS: "ints",
    Kind.STRINGS: "strings",
    Kind.TENSORS: "tensors",
    Kind.GRAPHS: "graphs",
    Kind.SPARSE_TENSORS: "sparse_tensors",
    Kind.TYPE_PROTOS: "type_protos",
}
ITEM_KINDS = {kind: ir.AttributeType[kind.name[:-1]] for kind in ATTRIBUTE_FIELDS if kind.name.endswith("S")}
