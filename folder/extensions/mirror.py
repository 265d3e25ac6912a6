"""A small copy of a node's neighbourhood as a plain onnx_ir model, with types and shapes from the facts."""

import itertools
from collections import deque
from collections.abc import Collection, Iterator

import onnx_ir as ir

from folder.facts.declared import type_of
from folder.facts.node import Node
from folder.facts.value import Value
from folder.graph import walks
from folder.symbolic.dims import Dim, spell

_MOST_NODES = 256
_MOST_READERS = 32  # of one value
_IR_VERSION = 10


def neighbourhood(root: Node, ops: Collection[str] | None, reach: int, *, sideways: bool) -> list[Node]:
    """The nodes of these ops (None: of any) within `reach` steps, upstream only unless `sideways`."""

    def neighbours(node: Node) -> Iterator[Node | None]:
        for value in node.operands:
            yield value.producer
        for value in (*node.operands, *node.outputs) if sideways else ():
            yield from itertools.islice(value.readers(), _MOST_READERS)

    def is_eligible(node: Node) -> bool:
        raw, analysis = node.raw, root.scope.analysis
        is_plain = not (walks.is_port(raw) or walks.subgraphs(raw) or node.has_effects)
        is_free = raw not in analysis.kept_nodes and raw not in analysis.faults
        return raw.graph is root.raw.graph and is_plain and is_free

    distances, pending = {root: 0}, deque([root])
    while pending and distances[node := pending.popleft()] < reach:
        for other in itertools.islice(filter(None, neighbours(node)), _MOST_NODES):
            is_new = other not in distances and len(distances) < _MOST_NODES
            if is_new and (ops is None or other.op in ops) and is_eligible(other):
                distances[other] = distances[node] + 1
                pending.append(other)
    return list(distances)


class Mirror:
    """Whatever is done to it leaves the real graph alone. A value that is read elsewhere is an output."""

    def __init__(self, nodes: list[Node]) -> None:
        self._images: dict[Value, ir.Value] = {}
        self.nodes = {self._reflect_node(node): node for node in nodes}
        self.values = {image: value for value, image in self._images.items()}
        sources = [image for image in self.values if image.producer() is None]
        graph = ir.Graph(
            [image for image in sources if image.const_value is None],
            [i for i, value in self.values.items() if i.producer() and value.read_count > len(i.uses())],
            nodes=self.nodes,
            initializers=[image for image in sources if image.const_value is not None],
            opset_imports=dict(nodes[0].scope.analysis.operators.opsets),
        )
        self.model = ir.Model(graph, ir_version=_IR_VERSION)

    def _reflect_node(self, node: Node) -> ir.Node:
        inputs = [None if value is None else self._reflect(value) for value in node.inputs]
        outputs = [self._reflect(value) for value in node.outputs]
        raw = node.raw
        return ir.Node(
            raw.domain, raw.op_type, inputs, raw.attributes.values(), outputs=outputs, name=raw.name
        )

    def _reflect(self, value: Value) -> ir.Value:
        if value not in self._images:
            fact, tensor = value.fact, value.raw.const_value if value.is_constant else None
            self._images[value] = ir.Value(
                name=f"{value.raw.name}#{len(self._images)}",  # real names need not be unique
                type=type_of(fact),
                shape=None if fact.shape is None else ir.Shape(map(_dim, fact.shape)),
                const_value=tensor,
            )
        return self._images[value]


def _dim(dim: Dim) -> int | str:
    """Two dims get one name only if they are equal."""
    return dim if isinstance(dim, int) else spell(dim, lambda symbol: symbol.name or f"#{symbol.serial}")
