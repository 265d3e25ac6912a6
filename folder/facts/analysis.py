"""The analysis: one pass in program order that gives every value its fact, a scope for each graph."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from folder.errors import ModelError
from folder.facts import fact as facts
from folder.facts.brittleness import Brittleness
from folder.facts.declared import Declarations
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.facts.inference import infer
from folder.facts.outcomes import Fault, Obstacle
from folder.facts.views import Node, Value
from folder.graph import walks
from folder.ops.schemas import CONTROL_FLOW_OPS, Operators
from folder.ops.types import RANGES
from folder.options import Options
from folder.symbolic.dims import Dim, Poly, high, low
from folder.symbolic.knowledge import Knowledge, Symbols

_LONGEST_FORMULA = 160  # characters of a dim's key; past it the dim becomes a symbol
_MOST_FRESH_ELEMENTS = 8


class Analysis:
    """The facts of one graph or function body, with all its subgraphs."""

    def __init__(
        self,
        graph: ir.Graph,
        operators: Operators,
        options: Options,
        pinned: frozenset[ir.Node] = frozenset(),
        constants: dict[ir.Value, Fact] | None = None,
    ) -> None:
        self.operators, self.options, self.pinned = operators, options, pinned
        self.constants = {} if constants is None else constants  # may outlive this analysis
        self.brittle = Brittleness(graph, operators.functions, is_function=graph is not operators.main_graph)
        self.symbols = Symbols()
        self.declarations = Declarations(self.symbols)
        self.scopes: dict[ir.Graph | None, Scope] = {}
        self.faults: dict[ir.Node, str] = {}
        self.obstacles: dict[ir.Node, Obstacle] = {}
        self.proved: set[ir.Node] = set()  # assertions
        self.steps = self.steps_in_loops = 0  # nodes inferred: in all, and in running loops over constants
        self.is_teaching = False
        self.root = Scope(self, graph, None, Knowledge(self.symbols), is_certain=True)
        self.has_run = False

    def run(self, inputs: Sequence[Fact]) -> None:
        # What an op needs in order to succeed must never prove an assertion that guards it.
        self.is_teaching = not self.operators.may_assert(self.root.graph)
        self.root.analyse(inputs)
        self.is_teaching, self.has_run = False, True

    def forget(self) -> None:
        """Frees the facts at once. They refer to each other, and the collector may be paused."""
        for scope in self.scopes.values():
            scope.forget()

    def is_pure(self, graph: ir.Graph) -> bool:
        scope = self.scopes.get(graph)
        nodes = (Node(raw, scope) for raw in graph if not walks.is_port(raw)) if scope else ()
        return scope is not None and all(node.is_pure for node in nodes)

    def report(self, node: Node, fault: Fault) -> None:
        message = f"{walks.describe(node.raw)}: {fault}"
        if node.scope.is_certain and not self.has_run:
            raise ModelError(message)
        self.faults[node.raw] = message

    def abbreviate(self, dim: Dim) -> Dim:
        """Keeps formulas short, so that dims which nest deeper in each layer cost no more each time."""
        if isinstance(dim, int) or len(dim.key) <= _LONGEST_FORMULA:
            return dim
        return self.symbols.fresh(dim.low, dim.high)


class Scope:
    """One graph, with what is known wherever it runs. `is_certain`: it runs whenever the model does."""

    def __init__(
        self,
        analysis: Analysis,
        graph: ir.Graph,
        parent: Scope | None,
        knowledge: Knowledge,
        is_certain: bool,
    ) -> None:
        self.analysis, self.graph, self.parent = analysis, graph, parent
        self.knowledge, self.is_certain = knowledge, is_certain
        self.depth: int = parent.depth + 1 if parent else 0
        self.loop_depth: int = parent.loop_depth if parent else 0
        self.trips: Dim | None = None  # how often a loop's body runs
        self.asserted: dict[Dim | ir.Value, None] = {}  # the conditions of the open assertions so far
        self._values: dict[ir.Value, Value] = {}
        analysis.scopes[graph] = self

    def forget(self) -> None:
        self._values.clear()

    def enter(self, graph: ir.Graph, *, is_sure_to_run: bool = False, repeats: bool = False) -> Scope:
        scope = Scope(self.analysis, graph, self, self.knowledge.child(), self.is_certain and is_sure_to_run)
        scope.loop_depth += repeats
        return scope

    def analyse(self, inputs: Sequence[Fact]) -> list[Fact]:
        """The facts of the graph's outputs, given those of its inputs."""
        for raw, fact in zip(self.graph.inputs, inputs, strict=True):
            self.define(raw, _as_declared(raw, fact))
        for node in self.graph:
            self.infer(node)
        return [_as_declared(raw, self.value(raw).fact) for raw in self.graph.outputs]

    def value(self, raw: ir.Value) -> Value:
        view = self._values.get(raw)
        if view is None:
            view = self._values[raw] = Value(raw, self, self._outer_fact(raw))
        return view

    def _outer_fact(self, raw: ir.Value) -> Fact:
        constants = self.analysis.constants
        if raw in constants:
            return constants[raw]
        if raw.const_value is not None and raw.producer() is None and not raw.is_graph_input():
            return constants.setdefault(raw, facts.of_tensor(raw.const_value))
        return self.parent.value(raw).fact if self.parent else UNKNOWN

    def infer(self, raw: ir.Node) -> None:
        node = Node(raw, self)
        self.analysis.steps += 1
        self.analysis.faults.pop(raw, None)
        try:
            found = infer(node)
        except Fault as fault:
            self.analysis.report(node, fault)
            found = []
        for index, output in enumerate(raw.outputs):
            fact = found[index] if index < len(found) else UNKNOWN
            if fact.item is None and fact.dtype is None:
                fact = self._declared(output, fact)
            self.define(output, fact.like() if raw in self.analysis.pinned and fact.dtype else fact)

    def refreshed(self, node: Node) -> Node:
        """The node, inferred again if rewrites have made constants of all its inputs."""
        inputs = node.inputs
        if (
            not (inputs and inputs[0] and inputs[0].is_constant and node.is_pure)
            or node.op in CONTROL_FLOW_OPS
        ):
            return node
        if all(value.is_constant for value in node.operands) and not any(v.is_constant for v in node.outputs):
            self.infer(node.raw)
            return Node(node.raw, self)
        return node

    def _declared(self, raw: ir.Value, inferred: Fact) -> Fact:
        analysis = self.analysis
        if inferred.shape is not None:
            return facts.tensor(raw.dtype if isinstance(raw.type, ir.TensorType) else None, inferred.shape)
        return analysis.declarations.read(raw, with_shape=analysis.options.trust_value_info)

    def define(self, raw: ir.Value, fact: Fact) -> Value:
        if fact.is_symbolic and any(
            isinstance(d, Poly) and len(d.key) > _LONGEST_FORMULA for d in fact.dims()
        ):
            fact = fact.map_dims(self.analysis.abbreviate)
        if fact.elements is None and fact.constant is None and fact.dtype in RANGES:
            fact = self._with_fresh_elements(fact)
        view = self._values[raw] = Value(raw, self, fact)
        return view

    def _with_fresh_elements(self, fact: Fact) -> Fact:
        """Names the elements of a scalar or short vector, so that inference can carry on from them."""
        shape = fact.static_shape
        if fact.kind is not Kind.TENSOR or shape is None:
            return fact
        if (size := math.prod(shape)) > (_MOST_FRESH_ELEMENTS if len(shape) == 1 else 1):
            return fact
        least, most = RANGES[fact.dtype]
        bounds = (max(least, low(fact.bounds[0])), min(most, high(fact.bounds[1]))) if fact.bounds else None
        elements = [self.analysis.symbols.fresh(*(bounds or (least, most))) for _ in range(size)]
        return facts.tensor(fact.dtype, shape, elements=elements, bounds=fact.bounds, ramp=fact.ramp)


def _as_declared(raw: ir.Value, fact: Fact) -> Fact:
    """A plain value may cross into or out of a subgraph as an optional, and is one from there on."""
    is_wrapped = isinstance(raw.type, ir.OptionalType) and fact.kind in (Kind.TENSOR, Kind.SEQUENCE)
    return facts.optional(1, fact) if is_wrapped else fact
