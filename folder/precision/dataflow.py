"""How numbers flow through a graph and its subgraphs, and the kinds of op that matter to their precision."""

from collections.abc import Iterator

import onnx_ir as ir

from folder.facts.node import Node
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS, Trait, ops_with
from folder.ops.types import FLOATS
from folder.precision.groups import PACKED_LAYERS, boundary_groups


def ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


MOVES = (ops_with(Trait.EXACT) - ops_with(Trait.STEP)) | {"Cast"}
PRODUCTS = ops("Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN")
SUMS = ops("CumSum GlobalLpPool LpPool ReduceL1 ReduceL2 ReduceLogSum ReduceSum ReduceSumSquare")
MEANS = ops("AveragePool GlobalAveragePool ReduceMean")
NORMALIZATIONS = ops(
    "Attention BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "
    "LpNormalization MeanVarianceNormalization RMSNormalization"
)


def may_be_float(value: Value) -> bool:
    """A sequence may hold floats, and an unknown op may give them."""
    return value.fact.dtype is None or value.fact.dtype in FLOATS


def floats(node: Node) -> list[Value]:
    return list(filter(may_be_float, node.operands))


def is_layer(node: Node) -> bool:
    """Whether it multiplies by a matrix of weights."""
    shapes = (x.fact.static_shape or () for x in node.operands if x.is_stored)
    is_product = node.op in PRODUCTS and any(sum(size > 1 for size in shape) > 1 for shape in shapes)
    return is_product or node.op in PACKED_LAYERS


class Dataflow:
    def __init__(self, root: Scope) -> None:
        self.root = root
        self.nodes = list(_nodes(root))  # in program order; a subgraph precedes its owner
        self.producers = {x.raw: node for node in self.nodes for x in node.outs}
        self.crossings: dict[ir.Value, list[Value]] = {}  # into and out of subgraphs, with their sources
        self.feedback: dict[Value, Value] = {}  # what a loop carries, with what an iteration makes of it
        for node in self.nodes:
            if regions := list(filter(None, node.regions)):
                sources = [*node.operands, *(x for region in regions for x in region.ports)]
                self.crossings |= dict.fromkeys(node.raw.outputs, sources)  # unless a group says which
                self._cross(node)

    def sources(self, value: Value) -> list[Value]:
        """The values whose elements this one is computed from."""
        if value.raw in self.crossings:
            return self.crossings[value.raw]
        node = self.producers.get(value.raw)
        return [] if node is None or node.op in MEASURING_OPS else node.operands

    def _cross(self, node: Node) -> None:
        for group in boundary_groups(node):
            ports = [x for x in group.results if (source := self.producers.get(x.raw)) and source.is_port]
            entering = [node[index] for reader, index in group.uses if reader is node.raw]
            for value in group.results:
                if value not in ports:
                    self.crossings[value.raw] = [*entering, *ports]
                if ports and value.raw.is_graph_input():
                    self.feedback[value] = ports[0]


def _nodes(scope: Scope) -> Iterator[Node]:
    for raw in scope.graph:
        for body in filter(None, map(scope.analysis.scopes.get, walks.subgraphs(raw))):
            yield from _nodes(body)
        yield scope.node(raw)
