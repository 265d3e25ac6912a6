"""What a model's ops are: their signatures at its opsets, and which ones must be left alone."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx.defs import OpSchema

from folder.graph import links
from folder.graph.walks import op_name, subgraphs
from folder.ops.assertions import is_assertion
from folder.ops.einsum import parse_equation
from folder.ops.traits import CONTROL_FLOW_OPS

OLDEST_OPSET = 7  # before it, broadcasting followed other rules
# ONNX Runtime had the op in the default domain before opset 17 did. No rule may take it for the standard one.
EARLY_NORMALIZATION = "com.microsoft::LayerNormalization"

# Inputs that had another name while they were attributes.
_OLD_NAMES = {"constant_value": "value", "K": "k"}
_NEWEST_OPSETS = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}


@dataclass(frozen=True)
class Signature:
    schema: OpSchema
    formals: Sequence[OpSchema.FormalParameter]  # the inputs; the last may stand for many
    positions: dict[str, int]  # of the inputs
    defaults: dict[str, object]  # of every attribute; None where it has none

    def attribute_name(self, operand: str) -> str | None:
        name = operand if operand in self.defaults else _OLD_NAMES.get(operand)
        return name if name in self.defaults else None

    def formal(self, index: int) -> OpSchema.FormalParameter:
        return self.formals[min(index, len(self.formals) - 1)]

    def takes(self, inputs: Sequence[object]) -> bool:
        """Whether there are enough inputs and not too many, with None only for optional ones."""
        missing = (self.formal(index).option for index, each in enumerate(inputs) if each is None)
        is_counted = self.schema.min_input <= len(inputs) <= self.schema.max_input
        return is_counted and all(option == OpSchema.FormalParameterOption.Optional for option in missing)

    def allows(self, dtypes: Iterable[int | None]) -> bool:
        """Whether each input may be a tensor of its element type, where that is known."""
        return all(_allows(self.formal(index), dtype) for index, dtype in enumerate(dtypes) if dtype)

    def infer(
        self,
        node: onnx.NodeProto,
        types: dict[str, onnx.TypeProto],
        arrays: Mapping[str, NDArray[Any]],
        opsets: Mapping[str, int],
    ) -> list[onnx.TypeProto] | None:
        """The type of each output by ONNX's own inference, or None if that refuses the node."""
        if node.op_type == "Einsum" and not _fits_equation(node, types):
            return None
        data = {name: tensor_proto(array) for name, array in arrays.items()}
        imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
        try:
            found = onnx.shape_inference.infer_node_outputs(self.schema, node, types, data, None, imports)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            return None
        return [found.get(name, onnx.TypeProto()) for name in node.output]


def _fits_equation(einsum: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]) -> bool:
    """An old onnx crashes on an operand with fewer axes than its term has letters."""
    tensors = [types[name].tensor_type for name in einsum.input if name in types]
    equation = b"".join(each.s for each in einsum.attribute).decode(errors="replace")
    ranks = [len(each.shape.dim) for each in tensors if each.HasField("shape")]
    return len(ranks) < len(tensors) or parse_equation(equation, ranks) is not None


def tensor_proto(array: NDArray[Any]) -> onnx.TensorProto:
    """An old onnx takes no array of an ml_dtypes type."""
    if array.dtype == object:
        return onnx.numpy_helper.from_array(array)
    return ir.serde.serialize_tensor(ir.Tensor(array))


@functools.cache
def _allows(formal: OpSchema.FormalParameter, dtype: int) -> bool:
    return f"tensor({ir.DataType(dtype).name.lower()})" in formal.types


@functools.cache
def find_signature(domain: str, op_type: str, opset: int) -> Signature | None:
    """None for an unknown op. In an opset newer than the installed onnx any op may have changed."""
    if not op_type.isascii():  # onnx raises on one that was not UTF-8
        return None
    if opset > _NEWEST_OPSETS.get(domain, 0) or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    positions = {formal.name: index for index, formal in enumerate(schema.inputs)}
    defaults = {name: _default(attribute.default_value) for name, attribute in schema.attributes.items()}
    return Signature(schema, schema.inputs, positions, defaults)


@functools.cache
def standard_ops() -> frozenset[str]:
    return frozenset(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)


def _default(proto: onnx.AttributeProto) -> object:
    value = ir.serde.deserialize_attribute(proto).value if proto.type else None
    return tuple(value) if isinstance(value, list) else value


class Operators:
    """The ops of one graph or function body, under its opset imports."""

    def __init__(self, model: ir.Model, graph: ir.Graph, assert_domains: Collection[str]) -> None:
        self.opsets = {"" if name == "ai.onnx" else name: v for name, v in graph.opset_imports.items()}
        self.opset = self.opsets.get("", 0)
        self.functions, self.main_graph = model.functions, model.graph
        self.has_quantized = False  # once a DequantizeLinear has been identified
        self._assert_domains = assert_domains
        self._identities: dict[links.OpKey, tuple[str, Signature | None]] = {}
        self._effects_of_calls: dict[ir.OperatorIdentifier, bool] = {}

    @property
    def is_newer_than_onnx(self) -> bool:
        return self.opset > _NEWEST_OPSETS[""]

    def identify(self, node: ir.Node) -> tuple[str, Signature | None]:
        """The op's name, with its domain unless that is the default, and its signature."""
        if (identity := self._identities.get(key := links.op_key(node))) is None:
            is_call = node.version is None and node.op_identifier() in self.functions
            signature = None if is_call else find_signature(node.domain, node.op_type, self.version(node))
            is_early = op_name(node) == "LayerNormalization" and not is_call and self.version(node) < 17
            identity = self._identities[key] = EARLY_NORMALIZATION if is_early else op_name(node), signature
            self.has_quantized |= node.op_type == "DequantizeLinear"
        if self.functions and any(attribute.is_ref() for attribute in node.attributes.values()):
            return identity[0], None
        return identity

    def version(self, node: ir.Node) -> int:
        """The opset that the node is written in. It has one of its own only while the graph is converted."""
        return node.version or self.opsets.get(node.domain, 0)

    def change_opset(self, opset: int) -> None:
        self.opset = self.opsets[""] = opset
        self._identities.clear()

    def signature(self, node: ir.Node) -> Signature | None:
        """None also for a call, and for a node that takes an attribute from its function's caller."""
        return self.identify(node)[1]

    def is_control_flow(self, node: ir.Node) -> bool:
        return node.op_type in CONTROL_FLOW_OPS and not node.domain and self.signature(node) is not None

    def is_assertion(self, node: ir.Node) -> bool:
        is_named_so = is_assertion(node.op_type, node.domain, self._assert_domains)
        return is_named_so and node.op_identifier() not in self.functions

    def is_unknown(self, node: ir.Node) -> bool:
        if self.identify(node)[1] is not None:
            return False
        return not self.is_assertion(node) and node.op_identifier() not in self.functions

    def has_effects(self, node: ir.Node) -> bool:
        """Whether the node must run though nothing reads it."""
        if self.identify(node)[1] is not None and not subgraphs(node):
            return False
        if (call := node.op_identifier()) in self.functions:
            if call not in self._effects_of_calls:
                self._effects_of_calls[call] = True  # ends a recursion
                self._effects_of_calls[call] = any(map(self.has_effects, self.functions[call]))
            if self._effects_of_calls[call]:
                return True
        elif node.op_type == "Assert" or not (any(v.name for v in node.outputs) or self.signature(node)):
            return True
        return any(self.has_effects(inner) for body in subgraphs(node) for inner in body)
