"""From an onnx_ir model to the bytes of a ModelProto, with weights left where they are.

Protobuf's own writer needs every weight in memory. Fields come in the order of their numbers,
as protobuf writes them.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from folder.errors import ModelError
from folder.files.fields import (
    ANNOTATION,
    ATTRIBUTE,
    ATTRIBUTE_FIELDS,
    FUNCTION,
    GRAPH,
    ITEM_KINDS,
    MODEL,
    NODE,
    OPSET,
    SPARSE,
    TENSOR,
    VALUE_INFO,
)
from folder.files.origin import QUANTIZATION, TRAINING_INFO
from folder.files.payloads import dims_of, strings_of
from folder.files.tensors import LARGE, SparseTensor, byte_count, raw_data
from folder.files.value_types import TypeEncoder
from folder.files.wire import (
    FIXED32,
    Piece,
    Weight,
    bytes_field,
    encoded,
    entry_field,
    field_key,
    flattened,
    int_field,
    joined,
    message_field,
    optional_text,
    text_field,
)
from folder.graph import links

Kind = ir.AttributeType

# Given a tensor and its size in bytes, returns its external_data entries, or None to keep it inline.
Place = Callable[[ir.TensorProtocol, int], Mapping[str, str] | None]

_FUNCTION_VALUE_INFO_SINCE = 10  # IR version

_NUMBER_OF_KIND = {kind: getattr(ATTRIBUTE, field) for kind, field in ATTRIBUTE_FIELDS.items()}


def keep_inline(tensor: ir.TensorProtocol, size: int) -> None:
    """The `Place` of a model without external data."""


def encode_model(model: ir.Model, place: Place) -> Piece:
    return _Encoder(model, place).model()


class _Encoder:
    def __init__(self, model: ir.Model, place: Place) -> None:
        self._model = model
        self._place = place
        self._types = TypeEncoder()
        self._node_attributes: dict[int, Piece] = {}  # by id: equal attributes are often one object
        self._entries: dict[tuple[int, str, str], bytes] = {}  # Nodes repeat long stack traces.

    def model(self) -> Piece:
        model = self._model
        devices = map(ir.serde.serialize_model_configuration, model.device_configurations)
        parts = [
            int_field(MODEL.ir_version, model.ir_version),
            optional_text(MODEL.producer_name, model.producer_name),
            optional_text(MODEL.producer_version, model.producer_version),
            optional_text(MODEL.domain, model.domain),
            int_field(MODEL.model_version, model.model_version) if model.model_version else b"",
            optional_text(MODEL.doc_string, model.doc_string),
            self._graph(MODEL.graph, model.graph),
            _opsets(MODEL.opset_import, model.opset_imports),
            self._metadata(MODEL.metadata_props, model.metadata_props),
            *(bytes_field(MODEL.training_info, info) for info in model.meta.get(TRAINING_INFO, ())),
            *(self._function(MODEL.functions, function) for function in model.functions.values()),
            *(bytes_field(MODEL.configuration, device.SerializeToString()) for device in devices),
        ]
        return joined(parts)

    def _function(self, number: int, function: ir.Function) -> Piece:
        attributes = function.attributes.values()
        defaults = [each for each in attributes if each.value is not None]
        values = [*function.inputs, *(value for node in function for value in node.outputs)]
        has_value_info = self._model.ir_version >= _FUNCTION_VALUE_INFO_SINCE
        parts = [
            text_field(FUNCTION.name, function.name),
            *(text_field(FUNCTION.input, value.name or "") for value in function.inputs),
            *(text_field(FUNCTION.output, value.name or "") for value in function.outputs),
            *(text_field(FUNCTION.attribute, each.name) for each in attributes if each.value is None),
            *(self._node(FUNCTION.node, node) for node in function),
            optional_text(FUNCTION.doc_string, function.doc_string),
            _opsets(FUNCTION.opset_import, function.opset_imports),
            optional_text(FUNCTION.domain, function.domain),
            *(self._attribute(FUNCTION.attribute_proto, each) for each in defaults),
            self._value_infos(FUNCTION.value_info, values if has_value_info else ()),
            optional_text(FUNCTION.overload, function.overload),
            self._metadata(FUNCTION.metadata_props, function.metadata_props),
        ]
        return message_field(number, parts)

    def _graph(self, number: int, graph: ir.Graph) -> Piece:
        initializers, nodes = list(graph.initializers.values()), links.nodes(graph)
        produced = [value for node in nodes for value in node.outputs]
        interface = {*graph.inputs, *graph.outputs}
        annotated = list(filter(links.has_notes, initializers))
        dense, sparse = _dense_and_sparse(initializers)
        parts = [
            joined([self._node(GRAPH.node, node) for node in nodes]),
            text_field(GRAPH.name, graph.name or "graph"),  # ONNX requires a name.
            *(self._tensor(GRAPH.initializer, tensor, name, self._place) for name, tensor in dense),
            optional_text(GRAPH.doc_string, graph.doc_string),
            *(self._value_info(GRAPH.input, value) for value in graph.inputs),
            *(self._value_info(GRAPH.output, value) for value in graph.outputs),
            self._value_infos(
                GRAPH.value_info, (value for value in annotated + produced if value not in interface)
            ),
            self._quantization(
                GRAPH.quantization_annotation, dict.fromkeys((*graph.inputs, *initializers, *produced))
            ),
            *(self._sparse_tensor(GRAPH.sparse_initializer, tensor, name) for name, tensor in sparse),
            self._metadata(GRAPH.metadata_props, graph.metadata_props),
        ]
        return message_field(number, parts)

    def _value_infos(self, number: int, values: Iterable[ir.Value]) -> bytes:
        described = (v for v in values if v.name and (v.type is not None or links.has_notes(v)))
        return b"".join([self._value_info(number, value) for value in described])

    def _value_info(self, number: int, value: ir.Value) -> bytes:
        body = text_field(VALUE_INFO.name, value.name or "")
        if value.type is not None:
            body += bytes_field(VALUE_INFO.type, self._types.encode(value.type, value.shape))
        return bytes_field(number, body + self._notes(VALUE_INFO, value) if links.has_notes(value) else body)

    def _notes(self, fields: Any, owner: ir.Value | ir.TensorProtocol) -> bytes:
        if not (owner.doc_string or owner.metadata_props):
            return b""
        notes = optional_text(fields.doc_string, owner.doc_string)
        return notes + self._metadata(fields.metadata_props, owner.metadata_props)

    def _quantization(self, number: int, values: Iterable[ir.Value]) -> bytes:
        annotated = (value for value in values if links.has_meta(value, QUANTIZATION))
        return b"".join(
            bytes_field(
                number,
                text_field(ANNOTATION.tensor_name, value.name or "")
                + self._metadata(ANNOTATION.quant_parameter_tensor_names, value.meta[QUANTIZATION]),
            )
            for value in annotated
        )

    def _node(self, number: int, node: ir.Node) -> Piece:
        domain, op_type, overload, _ = links.op_key(node)
        parts: list[Piece] = []
        for field, values in zip((NODE.input, NODE.output), links.ends(node), strict=True):
            for value in values:
                parts.append(text_field(field, (value and value.name) or ""))
        parts += optional_text(NODE.name, node.name), text_field(NODE.op_type, op_type)
        parts += map(self._node_attribute, links.attributes(node).values())
        if domain or overload or links.has_notes(node):
            parts += optional_text(NODE.doc_string, node.doc_string), optional_text(NODE.domain, domain)
            parts += (
                optional_text(NODE.overload, overload),
                self._metadata(NODE.metadata_props, node.metadata_props),
            )
        for device in map(ir.serde.serialize_node_device_configuration, node.device_configurations):
            parts.append(bytes_field(NODE.device_configurations, device.SerializeToString()))
        return message_field(number, parts)

    def _node_attribute(self, attribute: ir.Attr) -> Piece:
        key = id(attribute)
        if key not in self._node_attributes:
            self._node_attributes[key] = self._attribute(NODE.attribute, attribute)
        return self._node_attributes[key]

    def _attribute(self, number: int, attribute: ir.Attr) -> Piece:
        kind, value = _stored_kind(attribute), attribute.value
        items: list[Piece] = []
        if value is not None and kind in ITEM_KINDS:
            items = [self._item(ITEM_KINDS[kind], _NUMBER_OF_KIND[kind], item) for item in value]
        elif value is not None:
            items = [self._item(kind, _NUMBER_OF_KIND[kind], value)]
        parts = [
            text_field(ATTRIBUTE.name, attribute.name),
            *items,
            optional_text(ATTRIBUTE.doc_string, attribute.doc_string),
            int_field(ATTRIBUTE.type, kind),
            optional_text(ATTRIBUTE.ref_attr_name, attribute.ref_attr_name),
        ]
        return message_field(number, parts)

    def _item(self, kind: Kind, number: int, item: Any) -> Piece:
        match kind:
            case Kind.INT:
                return int_field(number, item)
            case Kind.TENSOR:
                return self._tensor(number, item, item.name, self._place)
            case Kind.FLOAT:
                return field_key(number, FIXED32) + array("f", [item]).tobytes()
            case Kind.STRING:
                return bytes_field(number, encoded(item))
            case Kind.GRAPH:
                return self._graph(number, item)
            case Kind.SPARSE_TENSOR:
                return self._sparse_tensor(number, item, item.name)
        return bytes_field(number, self._types.encode(item.type, item.shape))

    def _tensor(self, number: int, tensor: ir.TensorProtocol, name: str | None, place: Place) -> Piece:
        dtype = tensor.dtype
        parts: list[Piece] = [int_field(TENSOR.dims, dim) for dim in dims_of(tensor)]
        parts.append(int_field(TENSOR.data_type, dtype))
        if dtype is ir.DataType.STRING:
            parts += [bytes_field(TENSOR.string_data, string) for string in strings_of(tensor)]
            parts.append(optional_text(TENSOR.name, name))
        else:
            parts += optional_text(TENSOR.name, name), self._data(tensor, place)
        parts.append(self._notes(TENSOR, tensor))
        return message_field(number, parts)

    def _data(self, tensor: ir.TensorProtocol, place: Place) -> Piece:
        size = byte_count(tensor.dtype, tensor.size)
        if entries := place(tensor, size):
            return self._metadata(TENSOR.external_data, entries) + int_field(
                TENSOR.data_location, onnx.TensorProto.EXTERNAL
            )
        if size < LARGE:
            return bytes_field(TENSOR.raw_data, bytes(raw_data(tensor)[:]))
        return message_field(TENSOR.raw_data, [Weight(tensor, size)])

    def _sparse_tensor(self, number: int, tensor: SparseTensor, name: str | None) -> Piece:
        # ONNX's loader does not look for the external data of sparse tensors.
        parts = [
            self._tensor(SPARSE.values, tensor.values, name, keep_inline),
            self._tensor(SPARSE.indices, tensor.indices, tensor.indices.name, keep_inline),
            *(int_field(SPARSE.dims, dim) for dim in tensor.dims),
        ]
        return message_field(number, parts)

    def _metadata(self, number: int, entries: Mapping[str, str]) -> bytes:
        fields = []
        for key, value in entries.items():
            field = self._entries.get((number, key, value))
            if field is None:
                field = self._entries[number, key, value] = entry_field(number, key, value)
            fields.append(field)
        return b"".join(fields)


def _dense_and_sparse(
    initializers: list[ir.Value],
) -> tuple[list[tuple[str | None, ir.TensorProtocol]], list[tuple[str | None, SparseTensor]]]:
    dense, sparse = [], []
    for value in initializers:
        tensor = value.const_value
        if type(tensor) is SparseTensor:
            sparse.append((value.name, tensor))
        elif tensor is not None:
            dense.append((value.name, tensor))
        elif not value.is_graph_input():
            raise ModelError(f"the initializer {value.name!r} has no data")
    return dense, sparse


def _stored_kind(attribute: ir.Attr) -> Kind:
    kind, value = attribute.type, attribute.value
    if kind is Kind.TENSOR and type(value) is SparseTensor:
        return Kind.SPARSE_TENSOR
    if kind is Kind.TENSORS and value and type(value[0]) is SparseTensor:
        return Kind.SPARSE_TENSORS
    return kind


def _opsets(number: int, versions: Mapping[str, int]) -> bytes:
    imports = (
        text_field(OPSET.domain, domain) + int_field(OPSET.version, version)
        for domain, version in versions.items()
    )
    return b"".join(bytes_field(number, opset) for opset in imports)


def without_weights(model: ir.Model, from_size: int) -> tuple[bytes, list[ir.TensorProtocol]]:
    """The model's bytes, in which the location of each tensor of that size is its index in the list."""
    weights: list[ir.TensorProtocol] = []

    def place(tensor: ir.TensorProtocol, size: int) -> dict[str, str] | None:
        if size < from_size:
            return None
        weights.append(tensor)
        return {"location": str(len(weights) - 1)}

    return flattened(encode_model(model, place)), weights
