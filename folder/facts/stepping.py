"""Runs a Loop over constants, one iteration at a time, within a budget of steps."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.constant import SMALL_BYTES, Array
from folder.facts.evaluation import stored_size
from folder.facts.fact import Fact, Kind
from folder.facts.infer.control_flow import truth_of
from folder.facts.node import Node
from folder.facts.outcomes import Obstacle, Undecided, known, require
from folder.facts.widening import DEEPEST_WIDENING
from folder.graph import walks

# A step is one node, or `SMALL_BYTES` of its results.
_STEPS_PER_LOOP = 10_000
_STEPS_PER_MODEL = 50_000
_TOO_LONG = Obstacle(f"reads only constants, but takes more than {_STEPS_PER_LOOP:,} steps")


def is_worth_stepping(node: Node, body: ir.Graph) -> bool:
    scope, analysis = node.scope, node.scope.analysis
    if scope.loop_depth >= DEEPEST_WIDENING or analysis.steps_in_loops > _STEPS_PER_MODEL:
        return False
    if not all(_is_constant(value.fact) for value in node.operands):
        return False
    if not all(_is_constant(scope.value(raw).fact) for raw in walks.reads(node.raw)):
        return False
    trips = analysis.scopes[body].trips
    if isinstance(trips, int) and trips * len(body) > _STEPS_PER_LOOP:
        analysis.obstacles[node.raw] = _TOO_LONG
        return False
    return trips != 0


def step_through(node: Node, body: ir.Graph, header: Callable[[int], list[Fact]]) -> list[Fact] | None:
    """The outputs as constants. `header` gives the body's counter and condition for an iteration."""
    analysis = node.scope.analysis
    start = analysis.steps
    try:
        return _iterate(node, body, header, start + _STEPS_PER_LOOP)
    except Undecided:
        return None
    finally:
        analysis.steps_in_loops += min(analysis.steps - start, _STEPS_PER_LOOP)


def _iterate(node: Node, body: ir.Graph, header: Callable[[int], list[Fact]], last_step: int) -> list[Fact]:
    analysis, carried = node.scope.analysis, [known(value).fact for value in node.inputs[2:]]
    rows: list[list[Array]] = []
    for trip in range(node.int("M", _STEPS_PER_LOOP)):
        scope = node.scope.enter(body, repeats=True)
        goes_on, *results = scope.analyse([*header(trip), *carried])
        made = sum(stored_size(scope.value(raw).fact) or 0 for inner in body for raw in inner.outputs)
        analysis.steps += made // SMALL_BYTES
        if analysis.steps >= last_step:
            analysis.obstacles[node.raw] = _TOO_LONG
            raise Undecided
        require(all(map(_is_constant, [goes_on, *results])))
        carried = [fact if fact.item else facts.of_array(_array(fact)) for fact in results[: len(carried)]]
        rows.append([_array(fact) for fact in results[len(carried) :]])
        if not truth_of(goes_on):
            require(node.has("cond"))  # otherwise the spec goes on, and ONNX Runtime stops
            break
    columns = list(zip(*rows, strict=True))
    require(all(each.shape == column[0].shape for column in columns for each in column))
    return [*carried, *(facts.of_array(np.stack(column)) for column in columns)]


def _array(fact: Fact) -> Array:
    return known(known(fact.constant).array())


def _is_constant(fact: Fact) -> bool:
    if fact.kind is Kind.OPTIONAL:
        return fact.count == 0 or (fact.count == 1 and _is_constant(known(fact.item)))
    if fact.kind is Kind.SEQUENCE:
        return fact.items is not None and all(map(_is_constant, fact.items))
    return fact.constant is not None
