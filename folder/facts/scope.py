"""What is known in one graph, and the `Value` and `Node` through which its pieces are seen there."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.facts.findings import Findings
from folder.facts.node import Node
from folder.facts.region import Region
from folder.facts.value import Value
from folder.graph import links
from folder.symbolic.dims import Dim
from folder.symbolic.knowledge import Knowledge


class _Wrappers(dict[Any, Any]):
    """The `Value` or the `Node` for each piece of the graph that has been asked for."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __missing__(self, raw: Any) -> Any:
        wrapper = self[raw] = self._make(raw)
        return wrapper


class Scope:
    """One graph, with what is known wherever it runs. `is_certain`: it runs whenever the model does."""

    def __init__(
        self,
        analysis: Findings[Scope],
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
        self.unknowns: dict[Hashable, Dim] = {}  # sizes without a formula, by all that decides them
        self.recognitions: dict[Hashable, Any] = {}  # of the nodes as they were last listed
        self.values, self.nodes = _Wrappers(self._outer_value), _Wrappers(self._other_node)
        self.values[None] = None  # an absent operand
        self.value: Callable[[ir.Value], Value] = self.values.__getitem__
        self.node: Callable[[ir.Node], Node] = self.nodes.__getitem__
        self.region = Region(self)
        analysis.scopes[graph] = self

    def enter(self, graph: ir.Graph, *, is_sure_to_run: bool = False, repeats: bool = False) -> Scope:
        scope = Scope(self.analysis, graph, self, self.knowledge.child(), self.is_certain and is_sure_to_run)
        scope.loop_depth += repeats
        return scope

    def analyse(self, inputs: Sequence[Fact]) -> list[Fact]:
        """The facts of the graph's outputs, given those of its inputs."""
        for raw, fact in zip(self.graph.inputs, inputs, strict=True):
            self.define(raw, _as_declared(raw, fact))
        for node in links.nodes(self.graph):
            self.analysis.infer(self, node)
        return [_as_declared(raw, self.value(raw).fact) for raw in self.graph.outputs]

    def _outer_value(self, raw: ir.Value) -> Value:
        constants = self.analysis.constants
        if (fact := constants.get(raw)) is None:
            if raw.const_value is not None and raw.producer() is None and not raw.is_graph_input():
                fact = constants[raw] = facts.of_tensor(raw.const_value)
            else:
                fact = self.parent.value(raw).fact if self.parent else UNKNOWN
        return Value(raw, self, fact)

    def _other_node(self, raw: ir.Node) -> Node:
        self.analysis.other_scopes.setdefault(raw, []).append(self)
        return Node(raw, self)

    def define(self, raw: ir.Value, fact: Fact) -> Value:
        wrapper = self.values[raw] = Value(raw, self, self.analysis.named(fact))
        return wrapper

    def admit(self, raw: ir.Node) -> Node:
        """One of this graph's own nodes, whose outputs are unknown until they `learn`."""
        if (node := self.nodes.get(raw)) is None:
            for value in raw.outputs:
                self.values.setdefault(value, Value(value, self, UNKNOWN))
            node = self.nodes[raw] = Node(raw, self)
        return node


def _as_declared(raw: ir.Value, fact: Fact) -> Fact:
    """A plain value may cross into or out of a subgraph as an optional, and is one from there on."""
    is_wrapped = isinstance(raw.type, ir.OptionalType) and fact.kind in (Kind.TENSOR, Kind.SEQUENCE)
    return facts.optional(1, fact) if is_wrapped else fact
