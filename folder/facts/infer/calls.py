"""Calls of local functions that stay: facts go through a copy of the body."""

import onnx_ir as ir

from folder import files
from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.facts.registry import infers
from folder.graph import walks
from folder.ops import calls

_DEEPEST_SCOPE = 40  # each takes room on Python's stack


def call(node: Node) -> list[Fact]:
    operators = node.scope.analysis.operators
    function = operators.functions[node.raw.op_identifier()]
    if (
        node.scope.depth >= _DEEPEST_SCOPE
        or walks.subgraphs(node.raw)
        or not calls.is_sound(node.raw, function)
    ):
        return []
    if not calls.means_the_same(function, operators.opsets, operators.functions):
        return []
    inputs = [None if value is None else ir.Value(name=value.name) for value in node.raw.inputs]
    nodes, results = calls.instantiate(node.raw, function, inputs)
    body = ir.Graph([value for value in inputs if value is not None], results, nodes=nodes)
    return node.scope.enter(body).analyse([value.fact for value in node.operands])


@infers("Constant")
def constant(node: Node) -> Fact:
    """Only a function's body still has Constant nodes."""
    return facts.of_tensor(known(files.literal(node.raw)))
