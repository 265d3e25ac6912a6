"""The analysis: one pass in program order that gives every value its fact, a scope for each graph."""

import functools
import operator
from collections.abc import Sequence

import onnx_ir as ir

from folder.errors import ModelError
from folder.facts import fact as facts
from folder.facts.fact import UNKNOWN, Fact
from folder.facts.findings import Findings
from folder.facts.inference import infer
from folder.facts.node import Node
from folder.facts.outcomes import Fault
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.traits import CONTROL_FLOW_OPS, ELEMENTWISE_OPS
from folder.symbolic.knowledge import Knowledge

_is_constant = operator.attrgetter("is_constant")


def _is_uniform(value: Value) -> bool:
    return (fact := value.fact).constant is not None or fact.filler is not None


class Analysis(Findings[Scope]):
    """The facts of one graph or function body, with all its subgraphs."""

    @functools.cached_property
    def root(self) -> Scope:
        return Scope(self, self.graph, None, Knowledge(self.symbols), is_certain=True)

    def run(self, inputs: Sequence[Fact]) -> None:
        # What an op needs in order to succeed must never prove an assertion that guards it.
        self.is_teaching = not self.may_assert
        self.root.analyse(inputs)
        self.is_teaching, self.has_run = False, True

    def forget(self) -> None:
        """Frees the facts at once. They refer to each other, and the collector may be paused."""
        self.listings.clear()
        for scope in self.scopes.values():
            scope.values.clear()
            scope.nodes.clear()

    def fed(self, reader: ir.Node, index: int, value: ir.Value) -> None:
        """Keeps the views of a node abreast of a new operand."""
        for scope in (self.scopes.get(reader.graph), *self.other_scopes.get(reader, ())):
            if scope is not None and reader in scope.nodes:
                scope.node(reader).ins[index] = scope.value(value)

    def infer(self, scope: Scope, raw: ir.Node) -> None:
        node = scope.admit(raw)
        self.steps += 1
        self.op_types.add(node.op)
        self.faults.pop(raw, None)
        if node.signature is None:
            self.may_assert |= self.operators.has_effects(raw)
        try:
            found = infer(node)
        except Fault as fault:
            self.faults[raw], found = f"{walks.describe(raw)}: {fault}", []
            if scope.is_certain and not self.has_run:
                raise ModelError(self.faults[raw]) from fault
        for index, output in enumerate(node.outs):
            fact = found[index] if index < len(found) else UNKNOWN
            if fact.item is None and fact.dtype is None:
                fact = self._declared(output.raw, fact)
            output.learn(self.named(fact.like() if raw in self.kept_nodes and fact.dtype else fact))

    def refresh(self, node: Node) -> None:
        """Infers the node again if rewrites have made constants of all its inputs, or uniform tensors."""
        is_known = _is_uniform if node.op in ELEMENTWISE_OPS else _is_constant
        for value in node.ins:
            if value is not None and not is_known(value):
                return
        is_news = node.ins and not any(map(is_known, node.outs))
        if is_news and node.op not in CONTROL_FLOW_OPS and node.is_pure:
            self.infer(node.scope, node.raw)

    def _declared(self, raw: ir.Value, inferred: Fact) -> Fact:
        if inferred.shape is not None:
            return facts.tensor(raw.dtype if isinstance(raw.type, ir.TensorType) else None, inferred.shape)
        return self.declarations.read(raw, with_shape=self.options.trust_value_info)
