"""Assertions: proved, refuted or left open by what comes before them."""

import itertools

import numpy as np
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import Fault
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.ops.types import BOOL, INT32
from folder.symbolic.dims import Dim, low, spell, symbols

TOKEN = np.zeros(1, np.int32)
_MOST_RECALLED = 32  # earlier assertions that a proof may combine; keeps the work linear
_DEFAULT_SUMMARIZE = 3


def assertion(node: Node) -> Fact:
    """Records whether the assertion is proved, and returns the fact of its token."""
    scope, condition = node.scope, node.inputs[0] if node.inputs else None
    scope.analysis.proved.discard(node.raw)
    if condition is not None and condition.fact.dtype is BOOL:
        truth = _truth(condition.fact)
        claim = condition.raw if truth is None else truth
        if truth == 1 or _follows_from_earlier(scope, claim):
            scope.analysis.proved.add(node.raw)
            return facts.of_array(TOKEN)
        if truth == 0 and scope.is_certain:  # in a branch this is TensorFlow's guard, and no fault
            raise Fault(_failure(node))
        scope.asserted[claim] = None
    return facts.tensor(INT32, (1,))


def _truth(condition: Fact) -> Dim | None:
    if 0 in (condition.shape or ()) or (condition.fill is not None and condition.fill):
        return 1
    if condition.elements is not None and len(condition.elements) == 1:
        return condition.elements[0]
    is_false = condition.fill is not None and all(low(size) > 0 for size in condition.shape or (0,))
    return 0 if is_false else None


def _follows_from_earlier(scope: Scope, claim: Dim | ir.Value) -> bool:
    """Earlier assertions stay, so an input that would trip this one still trips one of them."""
    if scope.analysis.has_run:  # nodes that rules add come out of program order
        return False
    records = [scope.asserted]
    outer = scope
    while outer.parent is not None:
        records.append((outer := outer.parent).asserted)
    if any(claim in record for record in records):
        return True
    if isinstance(claim, ir.Value):
        return False
    recent = itertools.islice(itertools.chain(*map(reversed, records)), _MOST_RECALLED)
    knowledge, involved = scope.knowledge.child(), set(symbols(claim))
    for earlier in reversed([each for each in recent if not isinstance(each, ir.Value)]):
        if claim == 0 or not involved.isdisjoint(symbols(earlier)):
            knowledge.assume(earlier)
    return knowledge.contradictory or knowledge.refine(claim) == 1


def _failure(node: Node) -> str:
    limit = node.int("summarize", _DEFAULT_SUMMARIZE)
    data = [_shown(value, limit) for value in node.operands[1:] if value.is_constant or value.fact.elements]
    producer = node[0].producer
    operands = ", ".join(_shown(value, limit) for value in producer.operands) if producer else ""
    formula = f" = {producer.raw.op_type}({operands})" if producer else ""
    return f"the condition {node[0].raw.name!r}{formula} is always false" + "".join(f"; {d}" for d in data)


def _shown(value: Value, limit: int) -> str:
    first = slice(limit if limit >= 0 else None)
    if value.fact.constant is not None and (array := value.fact.constant.array()) is not None:
        size, shown = array.size, [repr(each) for each in array.flat[first].tolist()]
    elif elements := value.fact.elements:
        size, shown = len(elements), [repr(spell(each))[1:-1] for each in elements[first]]
    else:
        return repr(value.raw.name)
    return f"[{', '.join(shown + ['...'] * (size > len(shown)))}]"
