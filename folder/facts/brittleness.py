"""Which values are brittle: their last bit may decide a size, an index or a condition.

A step is an op such as Floor, Less or a Cast to integers, which makes a jump of the least change. A model can
rely on what a step gives only if its operand is steady: it comes from shapes and constants, or from inputs by
ops that IEEE 754 fixes and at most one that it does not. A steady operand of a step is brittle, and so is
all that feeds it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from folder.graph import links, walks
from folder.ops.traits import MEASURING_OPS, Trait, ops_with

_STEPS = ops_with(Trait.STEP)
_RESIZES = ("Resize", "Upsample")
_MAY_STEP = _STEPS | {"Cast", *_RESIZES}
# Sums are exact in any order on whole numbers, such as a mask.
_FIXED = ops_with(Trait.EXACT | Trait.IEEE | Trait.SUMS | Trait.SCATTERS) | {"Cast", walks.PORT}
_REAL_CODES = {dtype.value for dtype in ir.DataType if dtype.is_floating_point()}

# How far a value is from what is known before the run. Each op that IEEE 754 leaves open adds 1 to data.
_KNOWN, _INPUT, _LAST_STEADY = 0, 1, 2


class Brittleness:
    """Reads only the structure of a graph, so it is known before any fact.

    A call counts as a step. In the body of a function the inputs may be anything that is steady.
    `samples` holds a node of each op of the graph.
    """

    def __init__(
        self,
        graph: ir.Graph,
        functions: Collection[ir.OperatorIdentifier],
        is_function: bool,
        samples: Iterable[ir.Node],
    ) -> None:
        self._functions = functions
        self._values: set[ir.Value] = set()
        self._distances: dict[ir.Value | None, int] = defaultdict(int)  # of which the first is `_KNOWN`
        self._distances.update(dict.fromkeys(() if is_function else graph.inputs, _INPUT))
        self._distance = self._distances.__getitem__
        self._crossings: dict[ir.Value, list[ir.Value]] = {}  # into and out of subgraphs, with their sources
        stepped: list[ir.Value] = []
        if is_function or functions or any(node.op_type in _MAY_STEP for node in samples):
            self._measure(graph, stepped)
        self.mark(stepped)

    def __contains__(self, value: ir.Value | None) -> bool:
        return value in self._values

    def touches(self, values: Iterable[ir.Value | None]) -> bool:
        return not self._values.isdisjoint(values)

    def mark(self, values: Iterable[ir.Value]) -> None:
        """The steady ones among these are brittle, and so is all that they are computed from."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self._values or value.const_value is not None or self._distance(value) > _LAST_STEADY:
                continue
            self._values.add(value)
            if value in self._crossings:
                pending += self._crossings[value]
            elif (node := value.producer()) is not None and node.op_type not in MEASURING_OPS:
                is_step = node.op_type not in _RESIZES and self._stepped(node)
                pending += () if is_step else walks.operands(node)

    def _stepped(self, node: ir.Node) -> Sequence[ir.Value]:
        """The operands that the node makes jumps of."""
        op = node.op_type
        if op == "Cast":
            target = node.attributes.get("to")
            return () if target is not None and target.value in _REAL_CODES else walks.operands(node)
        if op in _RESIZES:
            return walks.operands(node)[1:]
        if op in _STEPS or (self._functions and node.op_identifier() in self._functions):
            return walks.operands(node)[: 1 if op == "CastLike" else None]
        return ()

    def _measure(self, graph: ir.Graph, stepped: list[ir.Value]) -> None:
        for node in links.nodes(graph):
            if links.attributes(node) and (bodies := walks.subgraphs(node)):
                self._cross(node, bodies, stepped)
            elif (op := node.op_type) not in MEASURING_OPS:
                inputs, outputs = links.ends(node)
                distance = max(map(self._distance, inputs), default=_KNOWN)
                if (op in _MAY_STEP or self._functions) and (operands := self._stepped(node)):
                    stepped += operands
                    distance = distance if op in _RESIZES else min(distance, _INPUT)
                elif distance:
                    distance += op not in _FIXED
                for value in outputs:
                    self._distances[value] = distance

    def _cross(self, node: ir.Node, bodies: list[ir.Graph], stepped: list[ir.Value]) -> None:
        """What crosses the edge of a subgraph is as steady as the steadiest of its sources."""
        skip = int(node.op_type == "Loop")  # its body gives a condition first, and takes a counter before
        for body in bodies:
            for index, value in enumerate(body.inputs):
                first = node.inputs[index : index + 1]
                self._distances[value] = min(map(self._distance, first), default=_KNOWN)
                fed_back = body.outputs[index - skip : index + 1 - skip]
                self._crossings[value] = [*filter(None, first), *fed_back]
            self._measure(body, stepped)
        for index, value in enumerate(node.outputs, skip):
            sources = [each for body in bodies for each in body.outputs[index : index + 1]]
            self._distances[value] = min(map(self._distance, sources), default=_KNOWN)
            initial = () if node.op_type == "If" else node.inputs[index + skip : index + skip + 1]
            self._crossings[value] = [*sources, *filter(None, initial)]


def brittle_functions(
    graph: ir.Graph, functions: Mapping[ir.OperatorIdentifier, ir.Function]
) -> set[ir.OperatorIdentifier]:
    """Those with a call whose result is brittle. Each of `functions` stands after those that it calls."""
    found: set[ir.OperatorIdentifier] = set()
    callers = [(None, graph), *((key, each.graph) for key, each in reversed(list(functions.items())))]
    for key, body in callers if functions else ():
        brittle = Brittleness(body, functions, key is not None, samples=())
        brittle.mark(body.outputs if key in found else ())
        found.update(node.op_identifier() for node in walks.walk(body) if brittle.touches(node.outputs))
    return found
