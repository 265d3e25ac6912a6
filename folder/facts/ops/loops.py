"""Loop and Scan: what holds in every iteration, how many there are, and what comes out."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.algebra import at_least, choose, maximum, minimum, substitute, wrapped
from folder.facts.dims import INF, Dim, Dims, as_atom, high, low
from folder.facts.fact import Fact
from folder.facts.ops.control_flow import truth_of
from folder.facts.outcomes import known, require
from folder.facts.registry import infers
from folder.facts.stepping import is_worth_stepping, step_through
from folder.facts.types import BOOL, INT64, INTEGERS, RANGES
from folder.facts.views import Node
from folder.facts.widening import DEEPEST_WIDENING, Pass, Widening

_MOST_COUNTED_TRIPS = 2**31


@infers("Loop")
def loop(node: Node) -> list[Fact]:
    body = node.get("body")
    require(body is not None and len(body.inputs) == len(node.inputs) >= 2)
    require(len(body.outputs) == 1 + len(node.raw.outputs) >= len(node.inputs) - 1)
    found = (general := _Loop(node, body)).infer()
    if general.may_end and is_worth_stepping(node, body):
        constants = step_through(node, body, general.header)
        found = _Loop(node, body).infer()  # rules must see the body as it is in every iteration
        return constants or found
    return found


class _Loop:
    def __init__(self, node: Node, body: ir.Graph) -> None:
        self._node, self._body = node, body
        limit, condition = node.input("M"), node.input("cond")
        self._most = limit.fact.elements[0] if limit is not None and limit.fact.elements else None
        self._starts = 1 if condition is None else truth_of(condition.fact)
        self._initial = [known(value).fact for value in node.inputs[2:]]
        self._widening = Widening(node)
        self._counter: Dim = 0
        self._condition_shape = _scalar_shape(body.inputs[1])
        self._steps: dict[int, int] = {}  # of the carried values that count, by position
        self.may_end = True

    def infer(self) -> list[Fact]:
        carried, last = self._settle()
        if last.results[0].shape != self._condition_shape:  # it is carried too, from the second trip on
            self._condition_shape = None
            carried, last = self._settle()
        if self._node.scope.loop_depth < DEEPEST_WIDENING and (steps := dict(self._find_steps(last))):
            self._steps = steps
            last = self._run(carried)
        goes_on = truth_of(last.results[0])
        self.may_end = goes_on != 1 or self._node.has("M")
        last.scope.trips = trips = self._trips(goes_on)
        finals = last.following if low(trips) > 0 else carried
        scanned = list(zip(last.results, self._body.outputs, strict=True))[1 + len(carried) :]
        stacks = (_stacked(self._node, self._widening, *pair, trips) for pair in scanned)
        return [*map(self._widening.exported, finals), *stacks]

    def header(self, counter: Dim) -> list[Fact]:
        """The facts of the body's first two inputs."""
        shape = _scalar_shape(self._body.inputs[0])
        return [
            facts.tensor(INT64, shape, elements=None if shape is None else [counter]),
            facts.tensor(BOOL, self._condition_shape, fill=np.array(True)),
        ]

    def _settle(self) -> tuple[list[Fact], Pass]:
        return self._widening.settle(self._initial, self._body.inputs[2:], self._run)

    def _run(self, carried: list[Fact]) -> Pass:
        scope, most = self._node.scope.enter(self._body, repeats=True), self._most
        if most is not None:
            scope.knowledge.bound(most, 1)
        if self._starts is not None:
            scope.knowledge.assume(self._starts)
        self._counter = self._node.fresh(0, INF if most is None else max(high(most) - 1, 0))
        inputs = [self._counting(index) if index in self._steps else f for index, f in enumerate(carried)]
        results = scope.analyse([*self.header(self._counter), *inputs])
        return Pass(scope, results, results[1 : 1 + len(carried)])

    def _find_steps(self, last: Pass) -> Iterator[tuple[int, int]]:
        """The carried integers that each trip raises by one number."""
        inputs = (last.scope.value(raw).fact for raw in self._body.inputs[2:])
        for index, each in enumerate(zip(self._initial, inputs, last.following, strict=True)):
            if all(f.dtype in INTEGERS and f.shape == each[0].shape and _has_one_element(f) for f in each):
                _, before, after = (known(fact.elements)[0] for fact in each)
                overflow = as_atom(after, "wrap")
                if overflow and overflow.args[1:] == RANGES[each[0].dtype]:
                    after = overflow.args[0]
                if isinstance(step := after - before, int) and step:
                    yield index, step

    def _counting(self, index: int) -> Fact:
        first = self._initial[index]
        value = wrapped(known(first.elements)[0] + self._counter * self._steps[index], *RANGES[first.dtype])
        return facts.tensor(first.dtype, first.shape, elements=[value])

    def _trips(self, goes_on: Dim | None) -> Dim:
        node, most, starts = self._node, self._most, self._starts
        if starts == 0 or (most is not None and high(most) <= 0):
            return 0
        limits = [] if most is None else [maximum(most, 0)]
        is_known = starts is not None and (most is not None or not node.has("M"))
        if goes_on != 1 and not (most is not None and high(most) == 1):
            # Without `cond` the spec ignores the body's condition, and ONNX Runtime heeds it.
            stop = self._first_refusal(goes_on) if goes_on is not None and node.has("cond") else None
            is_known &= stop is not None
            limits += [] if stop is None else [stop + 1]
        if is_known and limits:
            return choose(known(starts), minimum(*limits), 0)
        runs_once = starts == 1 and (not node.has("M") or (most is not None and low(most) > 0))
        return node.fresh(int(runs_once))

    def _first_refusal(self, goes_on: Dim) -> int | None:
        """The iteration whose condition is the first to be false, if all before it are proved true."""
        if (counter := as_atom(self._counter)) is None:
            return None

        def may_stop_by(last: int) -> bool:
            return substitute(goes_on, {counter: self._node.fresh(0, last)}) != 1

        first = bisect.bisect_left(range(_MOST_COUNTED_TRIPS), True, key=may_stop_by)
        return first if substitute(goes_on, {counter: first}) == 0 else None


def _has_one_element(fact: Fact) -> bool:
    return fact.elements is not None and len(fact.elements) == 1


def _scalar_shape(raw: ir.Value) -> Dims | None:
    """ONNX Runtime feeds a body's counter and condition in the rank that the body declares."""
    return None if raw.shape is None else (1,) * min(len(raw.shape), 1)


@infers("Scan")
def scan(node: Node) -> list[Fact]:
    body, states = node.get("body"), len(node.inputs) - node.int("num_scan_inputs")
    require(node.opset >= 9 and body is not None and 0 <= states < len(node.operands) == len(body.inputs))
    require(len(body.outputs) == len(node.raw.outputs) >= states)
    axes = node.ints("scan_input_axes", (0,) * (len(node.inputs) - states))
    output_axes = node.ints("scan_output_axes", (0,) * (len(body.outputs) - states))
    require(len(axes) == len(node.inputs) - states and len(output_axes) == len(body.outputs) - states)
    slices, trips = [], node.fresh()
    for value, axis in zip(node.operands[states:], axes, strict=True):
        shape = None if value.fact.shape is None else list(value.shape)
        if shape is not None:
            length = shape.pop(value.axis(axis))
            trips = trips if isinstance(trips, int) else length
        slices.append(facts.tensor(value.fact.dtype, shape))

    def run(carried: list[Fact]) -> Pass:
        scope = node.scope.enter(body, repeats=True)
        results = scope.analyse([*carried, *slices])
        return Pass(scope, results, results[:states])

    widening, initial = Widening(node), [value.fact for value in node.operands[:states]]
    carried, last = widening.settle(initial, body.inputs[:states], run)
    last.scope.trips = trips
    scanned = zip(last.results[states:], body.outputs[states:], output_axes, strict=True)
    stacks = (_stacked(node, widening, fact, raw, trips, axis) for fact, raw, axis in scanned)
    return [*map(widening.exported, carried), *stacks]


def _stacked(
    node: Node, widening: Widening, fact: Fact, declared: ir.Value, trips: Dim, axis: int = 0
) -> Fact:
    """A scan output: one slice from each iteration."""
    if fact.shape is None or not -len(fact.shape) - 1 <= axis <= len(fact.shape):
        return facts.tensor(fact.dtype, None)
    shape = [node.fresh() if (size := widening.steady(each)) is None else size for each in fact.shape]
    if low(trips) <= 0:
        # After no iteration ONNX Runtime has only the body's declared shape, and makes its named dims 0.
        if declared.shape is None or len(declared.shape) != len(shape):
            return facts.tensor(fact.dtype, None)
        for index, (size, stated) in enumerate(zip(shape, declared.shape, strict=True)):
            if isinstance(size, int) or isinstance(stated, int):
                shape[index] = size if isinstance(stated, int) and size == stated else node.fresh()
            else:
                shape[index] = choose(at_least(trips, 1), size, node.fresh())
    shape.insert(axis % (len(shape) + 1), trips)
    return facts.tensor(fact.dtype, shape)
