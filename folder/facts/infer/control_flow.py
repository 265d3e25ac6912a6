"""If and SequenceMap: facts go into a subgraph, and what holds on every path comes out."""

import numpy as np

from folder.facts import fact as facts
from folder.facts.fact import Fact, Kind
from folder.facts.joins import is_older, join, only_type
from folder.facts.node import Node
from folder.facts.outcomes import require
from folder.facts.registry import infers
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.ops.types import BOOL
from folder.symbolic.algebra import choose
from folder.symbolic.dims import Dim, high, low, within

BRANCHES = {True: "then_branch", False: "else_branch"}


def truth_of(condition: Fact) -> Dim | None:
    """A condition as a dim that is 0 or 1."""
    if condition.elements is not None and len(condition.elements) == 1:
        return condition.elements[0]
    return None if condition.fill is None else int(condition.fill)


@infers("If")
def if_(node: Node) -> list[Fact]:
    analysis, truth = node.scope.analysis, truth_of(node[0].fact)
    bodies = {taken: node.get(name) for taken, name in BRANCHES.items()}
    for body in bodies.values():
        require(body is not None and not body.inputs and len(body.outputs) == len(node.raw.outputs))
    if isinstance(truth, int):
        analysis.scopes.pop(bodies[not truth], None)
        return node.scope.enter(bodies[bool(truth)], is_sure_to_run=True).analyse([])
    mark, scopes, results = analysis.symbols.mark(), [], []
    for taken, body in bodies.items():
        scopes.append(scope := node.scope.enter(body))
        _assume(scope, node[0], taken)
        results.append(scope.analyse([]))
        if 0 in scope.asserted and truth is not None:  # a branch that always trips asserts the other
            node.scope.asserted[1 - truth if taken else truth] = None

    def strictly(a: Dim, b: Dim) -> Dim | None:
        for dim in (a, b):
            if is_older(dim, mark) and [scope.knowledge.restate(dim) for scope in scopes] == [a, b]:
                return within(node.scope.knowledge.restate(dim), min(low(a), low(b)), max(high(a), high(b)))
        return choose(truth, a, b) if truth is not None and {a, b} == {0, 1} else None

    def loosely(a: Dim, b: Dim) -> Dim:
        dim = strictly(a, b)
        return node.fresh(min(low(a), low(b)), max(high(a), high(b))) if dim is None else dim

    return [join(a, b, strictly, loosely) for a, b in zip(*results, strict=True)]


def _assume(branch: Scope, condition: Value, taken: bool) -> None:
    if (truth := truth_of(condition.fact)) is not None:
        branch.knowledge.assume(truth, taken)
    else:  # of unknown shape, so it has no elements to learn about
        branch.define(condition.raw, facts.tensor(BOOL, condition.fact.shape, fill=np.array(taken)))


@infers("SequenceMap")
def sequence_map(node: Node) -> list[Fact]:
    body, inputs = node.get("body"), [value.fact for value in node.operands]
    require(body is not None and len(body.inputs) == len(inputs) and inputs[0].kind is Kind.SEQUENCE)
    require(len(body.outputs) == len(node.raw.outputs))
    results = node.scope.enter(body).analyse([fact.item or fact for fact in inputs])
    return [facts.sequence(inputs[0].count, only_type(result, node)) for result in results]
