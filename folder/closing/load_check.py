"""What a runtime knows of a model as it loads it: ONNX's inference, the declared shapes and the constants.

It looks into every subgraph, whether that will run or not. Only numbers can clash, so dim names are left out.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from folder import files
from folder.graph import links, walks
from folder.ops.einsum import parse_equation
from folder.ops.schemas import Operators
from folder.targets.reference import PICKY_OPS, kernel_refuses

Sizes = tuple[int | None, ...]

_MOST_READ_ELEMENTS = 1024  # inference reads sizes, axes and scales, which are vectors or scalars
_PLAIN_ATTRIBUTES = {kind for kind in ir.AttributeType if kind.name.startswith(("INT", "FLOAT", "STRING"))}


@dataclass(eq=False)
class StaticType:
    """What is seen of one value. The sizes of a sequence or an optional are those of its elements."""

    type: ir.TypeProtocol | None = None
    sizes: Sizes | None = None
    constant: ir.TensorProtocol | None = None

    def __post_init__(self) -> None:
        self.readable = self.constant if self.constant is not None and _is_readable(self.constant) else None
        contents = None if self.readable is None else self.readable.tobytes()
        # All that inference reads of it.
        self.key = self.type.dtype if type(self.type) is ir.TensorType else self.type, self.sizes, contents

    @functools.cached_property
    def proto(self) -> onnx.TypeProto:
        proto = onnx.TypeProto()
        if self.type is not None:
            ir.serde.serialize_type_into(proto, self.type)
            if self.sizes is not None:
                ir.serde.serialize_shape_into(proto, ir.Shape(self.sizes))
        return proto


UNTYPED = StaticType()
Answers = dict[object, list[StaticType] | None]  # of inference, by all that it reads of a node


def sizes_of(shape: ir.Shape | None) -> Sizes | None:
    return None if shape is None else tuple(d if isinstance(d, int) and d >= 0 else None for d in shape)


def clash(a: Sizes | None, b: Sizes | None) -> bool:
    if a is None or b is None or a == b:
        return False
    return len(a) != len(b) or any(x != y and None not in (x, y) for x, y in zip(a, b, strict=True))


class LoadCheck:
    """Goes through plain ONNX in program order. Subclasses act where a runtime would object."""

    def __init__(self, operators: Operators, answers: Answers | None = None) -> None:
        self.operators = operators
        self.types_seen: dict[ir.Value | None, StaticType] = defaultdict(lambda: UNTYPED)
        self._imports = [onnx.helper.make_opsetid(*entry) for entry in operators.opsets.items()]
        # Most nodes are like an earlier one, and so are most values.
        self.answers = {} if answers is None else answers
        self._declared: dict[tuple[StaticType, int], tuple[StaticType, ir.Shape | None]] = {}

    def refused(self, node: ir.Node) -> list[StaticType]:
        """Called for a node that does not load, or is misjudged. Returns what is seen of its outputs."""
        return []

    def is_misjudged(self, node: ir.Node, operands: Sequence[StaticType]) -> bool:
        """Whether inference gives sizes that a run does not."""
        return node.op_type == "Einsum" and _stretches_a_one(node, operands)

    def contradicted(self, value: ir.Value, inferred: Sizes) -> None:
        """Called for a value whose declared shape is not the inferred one."""

    def left(self, owner: ir.Node, body: ir.Graph) -> None:
        """Called after a subgraph's last node."""

    def load(self, graph: ir.Graph, given: Sequence[StaticType] = ()) -> None:
        for value, seen_type in itertools.zip_longest(graph.inputs, given, fillvalue=None):
            if value is not None:
                self.see(value, seen_type or UNTYPED)
        for value in graph.initializers.values():
            if value.const_value is not None and not value.is_graph_input():
                self.types_seen[value] = _of_constant(value.const_value)
        for node in links.nodes(graph):
            self.visit(node)

    def visit(self, node: ir.Node) -> None:
        operands = self.operands(node)
        for body in walks.subgraphs(node):
            self.load(body, self._given(node, body, operands))
            self.left(node, body)
        found = self.infer(node, operands)
        if found is None or self.is_misjudged(node, operands):
            found = self.refused(node) or found or []
        for index, value in enumerate(node.outputs):
            self.see(value, found[index] if index < len(found) else UNTYPED)

    def operands(self, node: ir.Node) -> list[StaticType]:
        return list(map(self.types_seen.__getitem__, node.inputs))

    def see(self, value: ir.Value, inferred: StaticType) -> None:
        shape = value.shape
        if (earlier := self._declared.get((inferred, id(shape)))) is not None:
            self.types_seen[value] = earlier[0]
            return
        sizes, declared = inferred.sizes, sizes_of(shape)
        if is_wrong := clash(sizes, declared):
            self.contradicted(value, sizes or ())
        elif sizes is None or declared is None:
            sizes = declared if sizes is None else sizes
        else:
            sizes = tuple(b if a is None else a for a, b in zip(sizes, declared, strict=True))
        self.types_seen[value] = seen_type = StaticType(
            inferred.type or _declared_type(value), sizes, inferred.constant
        )
        if inferred.type is not None and not is_wrong:
            self._declared[inferred, id(shape)] = seen_type, shape  # which keeps its id taken

    def infer(self, node: ir.Node, operands: Sequence[StaticType]) -> list[StaticType] | None:
        """None if the node does not load with such operands, and nothing where ONNX cannot tell."""
        op, signature = self.operators.identify(node)
        if signature is None:
            return []
        if op == "Constant" and (tensor := files.literal(node)) is not None:
            return [_of_constant(tensor)]
        inputs, outputs = links.ends(node)
        key: list[object] = [id(signature), *map(_identity, links.attributes(node).values())]
        for raw, each in zip(inputs, operands, strict=True):
            if each.type is None and raw:
                return []
            key.append(each.key)
        key += [bool(value.name) for value in outputs]
        if op in PICKY_OPS and kernel_refuses(node, [each.constant for each in operands]):
            return None
        if (question := tuple(key)) not in self.answers:
            proto, types = self._spell(node, operands)
            read = zip(proto.input, operands, strict=True)
            data = {name: files.read_array(each.readable) for name, each in read if each.readable is not None}
            found = signature.infer(proto, types, data, self.operators.opsets)
            if any(dim.dim_value < 0 for each in found or () for dim in each.tensor_type.shape.dim):
                found = None  # a negative size trips the inference of a later node
            self.answers[question] = None if found is None else list(map(_of_type, found))
        return self.answers[question]

    def _given(self, node: ir.Node, body: ir.Graph, operands: Sequence[StaticType]) -> list[StaticType]:
        """What inference hands to a subgraph's inputs."""
        if not body.inputs or not self.operators.is_control_flow(node):
            return []
        proto, types = self._spell(node, operands)
        inputs = [onnx.ValueInfoProto(name=name, type=each) for name, each in types.items()]
        alone = onnx.helper.make_model(
            onnx.GraphProto(node=[proto], input=inputs), opset_imports=self._imports
        )
        attributes = onnx.shape_inference.infer_shapes(alone).graph.node[0].attribute
        return [_of_type(value.type) for each in attributes for value in each.g.input]

    def _spell(
        self, node: ir.Node, operands: Sequence[StaticType]
    ) -> tuple[onnx.NodeProto, dict[str, onnx.TypeProto]]:
        """The node alone. Of a subgraph there is only what has been seen of its outputs."""
        names = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
        outputs = [f"y{index}" if value.name else "" for index, value in enumerate(node.outputs)]
        proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=outputs)
        for attribute in node.attributes.values():
            if attribute.type is not ir.AttributeType.GRAPH:
                proto.attribute.append(ir.serde.serialize_attribute(attribute))
                continue
            stub = proto.attribute.add(name=attribute.name, type=onnx.AttributeProto.GRAPH).g
            for index, value in enumerate(attribute.value.inputs):
                stub.input.add(name=f"in{index}", type=StaticType(_declared_type(value)).proto)
            for index, value in enumerate(attribute.value.outputs):
                stub.output.add(name=f"out{index}", type=self.types_seen[value].proto)
        return proto, {name: each.proto for name, each in zip(names, operands, strict=True) if name}


def _stretches_a_one(einsum: ir.Node, operands: Sequence[StaticType]) -> bool:
    """Inference takes a letter's size from the first operand that has it, even a 1 that broadcasts."""
    shapes = [each.sizes for each in operands if each.sizes is not None]
    equation = parse_equation(einsum.attributes.get_string("equation") or "", list(map(len, shapes)))
    return equation is not None and any(
        sizes[0] == 1 and set(sizes) != {1} for sizes in equation.sizes(shapes)
    )


def _identity(attribute: ir.Attr) -> object:
    """Plain values are compared. A tensor, a type or a graph is like no other."""
    is_plain = attribute.type in _PLAIN_ATTRIBUTES
    value = attribute.value if is_plain else object()
    return attribute.name, tuple(value) if isinstance(value, list) else value


def _is_readable(tensor: ir.TensorProtocol) -> bool:
    if len(files.dims_of(tensor)) > 1 or tensor.dtype is ir.DataType.STRING:
        return False
    most = _MOST_READ_ELEMENTS if tensor.dtype.is_integer() else math.isqrt(_MOST_READ_ELEMENTS)
    return tensor.size <= most


def _declared_type(value: ir.Value) -> ir.TypeProtocol | None:
    """None for a map, too."""
    leaf = value.type
    while isinstance(leaf, ir.SequenceType | ir.OptionalType):
        leaf = leaf.elem_type
    return value.type if isinstance(leaf, ir.TensorType) else None


def _of_constant(tensor: ir.TensorProtocol) -> StaticType:
    return StaticType(ir.TensorType(tensor.dtype), files.dims_of(tensor), tensor)


def _of_type(proto: onnx.TypeProto) -> StaticType:
    return _of_serialized_type(proto.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _of_serialized_type(serialized: bytes) -> StaticType:
    proto = onnx.TypeProto.FromString(serialized)
    try:
        shape = ir.serde.deserialize_type_proto_for_shape(proto)
        return StaticType(ir.serde.deserialize_type_proto_for_type(proto), sizes_of(shape))
    except ir.serde.SerdeError:  # a map, for which onnx_ir has no type
        return UNTYPED
