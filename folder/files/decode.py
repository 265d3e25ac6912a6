"""From ModelProto to a validated, sorted onnx_ir model.

onnx_ir's own reader drops or refuses parts of valid models, lets faults pass, and shares tensors with
the proto.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from folder.errors import ModelError
from folder.files.decode_tensors import TensorDecoder, metadata_of
from folder.files.devices import Devices
from folder.files.fields import ATTRIBUTE_FIELDS, ITEM_KINDS
from folder.files.namespaces import Namespace
from folder.files.origin import QUANTIZATION, TRAINING_INFO
from folder.files.payloads import same_contents
from folder.files.scan import take_in
from folder.files.structure import check_calls, in_order
from folder.files.value_types import TypeDecoder
from folder.files.wire import attribute_text, decoded
from folder.graph.links import new_node

Kind = ir.AttributeType

_KINDS = {int(kind): kind for kind in Kind}
_NUMBER_KINDS = {Kind.INT, Kind.INTS, Kind.FLOAT, Kind.FLOATS}
_PLAIN_KINDS = {*_NUMBER_KINDS, Kind.STRING, Kind.STRINGS}
_DENSE_KINDS = {Kind.SPARSE_TENSOR: Kind.TENSOR, Kind.SPARSE_TENSORS: Kind.TENSORS}


def decode_model(proto: onnx.ModelProto, tensors: TensorDecoder) -> ir.Model:
    if not proto.HasField("graph"):
        raise ModelError("the model has no graph")
    model = _Decoder(proto, tensors).model()
    if model.functions:
        check_calls(model)
    return model


class _Decoder:
    def __init__(self, proto: onnx.ModelProto, tensors: TensorDecoder) -> None:
        self._proto = proto
        self._tensors = tensors
        self._types = TypeDecoder()
        self._devices = Devices(getattr(proto, "configuration", ()))  # an old onnx has no such field
        self._plain_attributes: dict[bytes, ir.Attr] = {}
        self._scopes: list[Namespace] = []
        self._unproduced: set[ir.Value] = set()  # values whose node comes later in the file
        self._early_reads = 0
        self._passed_out: list[ir.Value] = []  # outputs of the Identity nodes that were added

    def model(self) -> ir.Model:
        proto = self._proto
        graph = self._graph(proto.graph, None)
        graph.opset_imports.update(_opsets(proto.opset_import))
        model = ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=decoded(proto.producer_name) or None,
            producer_version=decoded(proto.producer_version) or None,
            domain=decoded(proto.domain) or None,
            model_version=proto.model_version or None,
            doc_string=decoded(proto.doc_string) or None,
            metadata_props=metadata_of(proto.metadata_props),
            device_configurations=self._devices.of_model(),
        )
        for function in map(self._function, proto.functions):
            if model.functions.setdefault(function.identifier(), function) is not function:
                raise ModelError(f"the function {function.name!r} is defined twice")
        if proto.training_info:
            model.meta[TRAINING_INFO] = tuple(map(self._training_info, proto.training_info))
        if self._passed_out:
            self._name_passed_out()
        return model

    def _function(self, proto: onnx.FunctionProto) -> ir.Function:
        scope = self._scope(None)
        inputs = [scope.define(name) for name in proto.input]
        nodes = self._nodes(proto.node, scope)
        self._describe_all(proto.value_info, scope)
        graph = ir.Graph(
            inputs,
            [scope[name] for name in proto.output],
            nodes=nodes,
            doc_string=decoded(proto.doc_string) or None,
            opset_imports=_opsets(proto.opset_import),
            metadata_props=metadata_of(proto.metadata_props),
        )
        name, domain = decoded(proto.name), decoded(proto.domain)
        attributes = [ir.Attr(decoded(required), Kind.UNDEFINED, None) for required in proto.attribute]
        attributes += [self._attribute(default, scope, name) for default in proto.attribute_proto]
        domain = "" if domain == "ai.onnx" else domain
        return ir.Function(domain, name, decoded(proto.overload), graph=graph, attributes=attributes)

    def _graph(self, proto: onnx.GraphProto, outer: Namespace | None) -> ir.Graph:
        scope = self._scope(outer)
        inputs = [self._describe(scope.define(info.name), info) for info in proto.input]
        initializers = [self._initializer(t.name, self._tensors.dense(t), scope) for t in proto.initializer]
        for sparse in proto.sparse_initializer:
            initializers.append(self._initializer(sparse.values.name, self._tensors.sparse(sparse), scope))
        nodes = self._nodes(proto.node, scope)
        outputs = [self._output(info, scope, nodes, inputs) for info in proto.output]
        self._describe_all(proto.value_info, scope)
        for annotation in proto.quantization_annotation:
            if annotation.tensor_name in scope:
                parameters = metadata_of(annotation.quant_parameter_tensor_names)
                scope[annotation.tensor_name].meta[QUANTIZATION] = parameters
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            name=decoded(proto.name) or None,
            doc_string=decoded(proto.doc_string) or None,
            metadata_props=metadata_of(proto.metadata_props),
        )

    def _scope(self, outer: Namespace | None) -> Namespace:
        self._scopes.append(Namespace(outer))
        return self._scopes[-1]

    def _initializer(self, name: str, tensor: ir.TensorProtocol, scope: Namespace) -> ir.Value:
        if not name:
            raise ModelError("an initializer has no name")
        value = scope.get(name)
        # Some exporters write a shared weight once for each use, which is not ambiguous.
        if value is None or (value.const_value is not None and not same_contents(value.const_value, tensor)):
            value = scope.define(name)
        if value.type is None:
            value.type, value.shape = ir.TensorType(tensor.dtype), tensor.shape  # type: ignore[assignment]
        value.const_value = tensor
        return value

    def _output(
        self, info: onnx.ValueInfoProto, scope: Namespace, nodes: list[ir.Node], inputs: list[ir.Value]
    ) -> ir.Value:
        value = scope[info.name]
        if info.name not in scope:
            self._early_reads += value in self._unproduced
            nodes.append(ir.Node("", "Identity", [value], outputs=[ir.Value(name=value.name)], name=""))
            value = nodes[-1].outputs[0]
            self._passed_out.append(value)
        elif value.const_value is not None and value not in inputs:
            declared = self._types.decode(info.type)
            if declared[0] == value.type and declared[1] == value.shape:  # It may add denotations.
                value.type, value.shape = declared
        return self._describe(value, info)

    def _name_passed_out(self) -> None:
        taken = {name for scope in self._scopes for name in scope}
        numbers = itertools.count(1)
        for value in self._passed_out:
            value.name = next(name for n in numbers if (name := f"{value.name}_{n}") not in taken)

    def _describe_all(self, infos: Iterable[onnx.ValueInfoProto], scope: Namespace) -> None:
        for info in infos:
            if (value := scope.get(info.name)) is not None:
                self._describe(value, info)

    def _describe(self, value: ir.Value, info: onnx.ValueInfoProto) -> ir.Value:
        """The first declared type holds: an input's, a tensor's, an output's, then value_info's."""
        if value.type is None:
            value.type, value.shape = self._types.decode(info.type)
        if info.doc_string:
            value.doc_string = decoded(info.doc_string)
        if info.metadata_props:
            value.metadata_props.update(metadata_of(info.metadata_props))
        return value

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: Namespace) -> list[ir.Node]:
        protos = protos[:]
        outputs = [[scope.define(name) for name in proto.output[:]] for proto in protos]
        self._unproduced.update(itertools.chain.from_iterable(outputs))
        early_reads = self._early_reads
        nodes = [self._node(proto, values, scope) for proto, values in zip(protos, outputs, strict=True)]
        return nodes if self._early_reads == early_reads else in_order(nodes)

    def _node(self, proto: onnx.NodeProto, outputs: list[ir.Value], scope: Namespace) -> ir.Node:
        name, domain, op_type = decoded(proto.name), decoded(proto.domain), decoded(proto.op_type)
        owner = (outputs[0].name if outputs else name) or op_type
        if not op_type:
            raise ModelError(f"the node {name or owner!r} has no op type")
        inputs = [scope[read] if read else None for read in proto.input[:]]
        if not self._unproduced.isdisjoint(inputs):
            self._early_reads += 1
        attributes = [self._attribute(each, scope, owner) for each in proto.attribute[:]]
        node = new_node(domain, op_type, inputs, attributes, outputs, name, decoded(proto.overload))
        if proto.doc_string:
            node.doc_string = decoded(proto.doc_string)
        if proto.metadata_props:
            node.metadata_props.update(metadata_of(proto.metadata_props[:]))
        if getattr(proto, "device_configurations", None):
            node.device_configurations = self._devices.of_node(proto, scope)
        self._unproduced.difference_update(outputs)
        return node

    def _attribute(self, proto: onnx.AttributeProto, scope: Namespace, owner: str) -> ir.Attr:
        kind = _KINDS[proto.type]
        if kind not in _PLAIN_KINDS:
            return self._new_attribute(proto, kind or _kind_by_contents(proto), scope, owner)
        key = proto.SerializeToString()
        if key not in self._plain_attributes:
            self._plain_attributes[key] = self._new_attribute(proto, kind, scope, owner)
        return self._plain_attributes[key]

    def _new_attribute(self, proto: onnx.AttributeProto, kind: Kind, scope: Namespace, owner: str) -> ir.Attr:
        name, doc_string = decoded(proto.name), decoded(proto.doc_string) or None
        if proto.ref_attr_name:
            return ir.RefAttr(name, decoded(proto.ref_attr_name), kind, doc_string)
        if kind is Kind.UNDEFINED:
            return ir.Attr(name, kind, None, doc_string=doc_string)
        field = getattr(proto, ATTRIBUTE_FIELDS[kind])
        if kind in _NUMBER_KINDS:
            value = field
        elif kind in ITEM_KINDS:
            value = [self._item(item, ITEM_KINDS[kind], scope, owner) for item in field[:]]
        else:
            value = self._item(field, kind, scope, owner)
        return ir.Attr(name, _DENSE_KINDS.get(kind, kind), value, doc_string=doc_string)

    def _item(self, item: Any, kind: Kind, scope: Namespace, owner: str) -> Any:
        match kind:
            case Kind.TENSOR:
                return self._tensors.dense(item, owner)
            case Kind.STRING:
                return attribute_text(item)
            case Kind.GRAPH:
                return self._graph(item, scope)
            case Kind.SPARSE_TENSOR:
                return self._tensors.sparse(item, owner)
        return ir.TypeAndShape(*self._types.decode(item))

    def _training_info(self, original: onnx.TrainingInfoProto) -> bytes:
        """The message with its external data taken in, so that it needs none of the input's files."""
        proto = onnx.TrainingInfoProto()
        proto.CopyFrom(original)
        take_in(proto, lambda tensor: self._tensors.dense(tensor).tobytes())
        return proto.SerializeToString()


def _kind_by_contents(proto: onnx.AttributeProto) -> Kind:
    """The type of an attribute that states none, as early exporters wrote them."""
    present = {field.name for field, _ in proto.ListFields()}
    return next((kind for kind, field in ATTRIBUTE_FIELDS.items() if field in present), Kind.UNDEFINED)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if opset.domain == "ai.onnx" else decoded(opset.domain): opset.version for opset in imports}
