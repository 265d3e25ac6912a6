"""Type groups: the operands and results that ONNX demands to be of one type, so that they change together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir
from onnx.defs import OpSchema

from folder.facts.fact import Kind
from folder.facts.node import Node
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS, RANDOM_OPS
from folder.ops.types import FLOAT

Use = tuple[ir.Node, int]  # an operand, by its reader and its position

# Their type is that of a scale, and runtimes pick integer kernels by it.
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul")
# ONNX Runtime's own, on weights of a few bits.
PACKED_LAYERS = frozenset({"com.microsoft::GatherBlockQuantized", "com.microsoft::MatMulNBits"})
OWN_OPS = PACKED_LAYERS | {"com.microsoft::RotaryEmbedding"}  # all the floats of each are of one type
_FIRST_PLAIN_SCAN = 9


class TypeGroup(NamedTuple):
    uses: Sequence[Use]
    results: Sequence[Value]
    node: Node | None = None  # None at the boundary of a graph

    @property
    def operands(self) -> list[ir.Value]:
        return [value for reader, index in self.uses if (value := reader.inputs[index]) is not None]


def groups_of(node: Node, old: ir.DataType, new: ir.DataType) -> Iterator[TypeGroup]:
    """Those that have the old type, and may have the new."""
    if node.is_kept or node.is_quantized:
        return
    if node.signature is None:
        if node.op in OWN_OPS and _has(node.result, old):
            uses = [(node.raw, index) for index, x in enumerate(node.inputs) if x and _has(x, old)]
            yield TypeGroup(uses, node.outputs, node)
    elif node.regions:
        yield from (group for group in boundary_groups(node) if all(_has(x, old) for x in group.results))
    elif node.op == "Cast":
        # One between the two types goes by itself, once both of its sides are alike.
        if _has(node.result, old) and not _has(node[0], new):
            yield TypeGroup((), node.outputs, node)
        elif _has(node[0], old) and _has(node.result, new) and new is FLOAT and node[0].is_constant:
            yield TypeGroup([(node.raw, 0)], (), node)
    elif node.op not in (*_QUANTIZING, *RANDOM_OPS, *MEASURING_OPS, "BitCast", "CastLike"):
        yield from _by_schema(node, node.signature.schema, old, new)


def interface_groups(
    inputs: Sequence[Value], outputs: Sequence[Value], old: ir.DataType
) -> Iterator[TypeGroup]:
    yield from (TypeGroup((), [x]) for x in inputs if _has(x, old) and not x.is_stored)
    yield from (TypeGroup([_port(x)], [x]) for x in dict.fromkeys(outputs) if _has(x, old))


def boundary_groups(node: Node) -> Iterator[TypeGroup]:
    """What an If, a Loop or a Scan passes into and out of its subgraphs."""
    scopes = [region.scope for region in node.regions if region]
    if len(scopes) < len(node.regions) or any(len({*s.graph.outputs}) < len(s.graph.outputs) for s in scopes):
        return
    results = [list(map(scope.value, scope.graph.outputs)) for scope in scopes]
    if node.op == "If":
        for output, *sources in zip(node.outputs, *results, strict=False):
            yield TypeGroup(list(map(_port, sources)), [output, *sources])
    elif node.op == "Loop" or (node.op == "Scan" and node.opset >= _FIRST_PLAIN_SCAN):
        is_loop = node.op == "Loop"
        entries = list(enumerate(map(scopes[0].value, scopes[0].graph.inputs)))[2 * is_loop :]
        carried = len(entries) - (0 if is_loop else node.int("num_scan_inputs"))
        for place, source in enumerate(results[0][is_loop:]):
            entering = entries[:carried][place : place + 1]
            yield TypeGroup(
                [_port(source), *((node.raw, index) for index, _ in entering)],
                [source, *node.outputs[place : place + 1], *(value for _, value in entering)],
            )
        yield from (TypeGroup([(node.raw, index)], [value]) for index, value in entries[carried:])


def _has(value: Value, dtype: ir.DataType) -> bool:
    return value.fact.kind is Kind.TENSOR and value.fact.dtype is dtype


def _port(output: Value) -> Use:
    port = output.raw.producer()
    assert port is not None and walks.is_port(port)
    return port, 0


def _by_schema(node: Node, schema: OpSchema, old: ir.DataType, new: ir.DataType) -> Iterator[TypeGroup]:
    def variable(formals: Sequence[OpSchema.FormalParameter], index: int) -> str | None:
        formal = formals[min(index, len(formals) - 1)]
        takes_both = {f"tensor({dtype.name.lower()})" for dtype in (old, new)} <= set(formal.types)
        return formal.type_str if takes_both else None

    given = [value for value in node.outputs if value.is_given]
    if any(x.fact.kind is not Kind.TENSOR or x.fact.dtype is None for x in (*node.operands, *given)):
        return
    reads = {i: variable(schema.inputs, i) for i, x in enumerate(node.inputs) if x and _has(x, old)}
    writes = {x: variable(schema.outputs, x.index or 0) for x in given if _has(x, old)}
    free = {name for name in reads.values() if name}
    if node.op == "ConstantOfShape" and writes:
        yield TypeGroup((), given, node)
    elif free and free.issuperset(filter(None, writes.values())):  # else an attribute gives the type
        yield TypeGroup([(node.raw, i) for i in reads if reads[i]], [x for x in writes if writes[x]], node)
