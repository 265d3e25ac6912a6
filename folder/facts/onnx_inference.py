"""ONNX's own shape inference for one node, with symbols passed as dim names."""

import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.fact import MAX_ELEMENTS, UNKNOWN, Fact, Kind
from folder.facts.node import Node
from folder.graph import walks
from folder.symbolic.dims import Dim

_TRIAL_SIZE = 2**7 * 3**2 * 5 * 7  # a multiple of most counts of heads, groups and blocks


def infer_with_onnx(node: Node) -> list[Fact]:
    """Returns no facts where inference fails: real models fail it and still run."""
    signature = node.signature
    if signature is None or walks.subgraphs(node.raw):
        return []
    dims: dict[str, Dim] = {}
    proto = onnx.NodeProto(op_type=node.raw.op_type, domain=node.raw.domain)
    proto.output.extend(f"y{i}" if value.name else "" for i, value in enumerate(node.raw.outputs))
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.raw.attributes.values()))
    types, data = {}, {}
    for index, value in enumerate(node.inputs):
        proto.input.append(name := "" if value is None else f"x{index}")
        if value is not None:
            types[name] = onnx.TypeProto()
            if not _write_type(value.fact, types[name], dims):
                return []
            if (small := _small_constant(value.fact)) is not None:
                data[name] = small
    opsets = node.scope.analysis.operators.opsets
    found = signature.infer(proto, types, data, opsets) or []
    if any(value.fact.kind is Kind.TENSOR and value.fact.shape is None for value in node.operands):
        for each in found:  # some inferences read an unknown rank as 0
            if each.HasField("tensor_type"):
                each.tensor_type.ClearField("shape")
    elif dims and any(dim.HasField("dim_value") for each in found for dim in _dims(each)):
        for dim in (dim for each in types.values() for dim in _dims(each) if dim.dim_param):
            dim.dim_value = _TRIAL_SIZE
        _forget_unconfirmed(found, signature.infer(proto, types, data, opsets))
    return [_read_type(each, dims, node) for each in found] or [UNKNOWN] * len(proto.output)


def _dims(proto: onnx.TypeProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return proto.tensor_type.shape.dim


def _forget_unconfirmed(found: list[onnx.TypeProto], trial: list[onnx.TypeProto] | None) -> None:
    """Some inferences read a symbol as 0. A number stands only if it comes out with real sizes too."""
    for index, proto in enumerate(found):
        others = _dims(trial[index]) if trial else ()
        for axis, dim in enumerate(_dims(proto)):
            if dim.HasField("dim_value") and (axis >= len(others) or others[axis] != dim):
                dim.Clear()


def _small_constant(fact: Fact) -> Array | None:
    if fact.constant is None or math.prod(fact.static_shape or ()) > MAX_ELEMENTS:
        return None
    array = fact.constant.array()
    return None if array is None or array.dtype == object else array


def _write_type(fact: Fact, proto: onnx.TypeProto, dims: dict[str, Dim]) -> bool:
    if fact.item is not None:
        container = proto.sequence_type if fact.kind is Kind.SEQUENCE else proto.optional_type
        return _write_type(fact.item, container.elem_type, dims)
    if fact.dtype is None:
        return False
    proto.tensor_type.elem_type = fact.dtype
    if fact.shape is not None:
        proto.tensor_type.shape.SetInParent()
    for dim in fact.shape or ():
        if isinstance(dim, int):
            proto.tensor_type.shape.dim.add(dim_value=dim)
        else:
            dims[dim.key] = dim
            proto.tensor_type.shape.dim.add(dim_param=dim.key)
    return True


def _read_type(proto: onnx.TypeProto, dims: dict[str, Dim], node: Node) -> Fact:
    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return dims[dim.dim_param] if dim.dim_param in dims else node.fresh()

    if proto.HasField("sequence_type"):
        item = _read_type(proto.sequence_type.elem_type, dims, node)
        return facts.sequence(node.fresh(), facts.tensor(item.dtype, None) if item.dtype else UNKNOWN)
    if not proto.tensor_type.elem_type:
        return UNKNOWN
    shape = map(size, proto.tensor_type.shape.dim) if proto.tensor_type.HasField("shape") else None
    return facts.tensor(ir.DataType(proto.tensor_type.elem_type), shape)
