"""Loop and Scan: what holds in every iteration, how many there are, and what comes out."""

import bisect
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.fact import Fact, as_ints
from folder.facts.infer.control_flow import truth_of
from folder.facts.infer.elementwise import fits
from folder.facts.node import Node
from folder.facts.outcomes import known, require
from folder.facts.registry import infers
from folder.facts.stepping import is_worth_stepping, step_through
from folder.facts.value import Value
from folder.facts.widening import DEEPEST_WIDENING, Pass, Widening
from folder.ops.types import BOOL, INT64, INTEGERS
from folder.symbolic.algebra import at_least, choose, maximum, minimum, substitute
from folder.symbolic.dims import INF, Bound, Dim, Dims, as_atom, high, low

_MOST_COUNTED_TRIPS = 2**23  # so few that a counter overflows neither int32 nor float32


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
        self._last_trip: Bound = INF if self._most is None else max(high(self._most) - 1, 0)
        self._condition_shape = _scalar_shape(body.inputs[1])
        self.may_end = True

    def infer(self) -> list[Fact]:
        carried, last = self._settle()
        if last.results[0].shape != self._condition_shape:  # it is carried too, from the second trip on
            self._condition_shape = None
            carried, last = self._settle()
        steps, stop = dict(self._find_steps(last)), None
        # Without `cond` the spec ignores the body's condition, and ONNX Runtime heeds it.
        may_stop = self._node.has("cond") and truth_of(last.results[0]) != 1
        if self._node.scope.loop_depth < DEEPEST_WIDENING and (steps or may_stop):
            stop = self._first_refusal(carried, steps) if may_stop else None
            last = self._run(carried, steps, self._last_trip if stop is None else stop)
        goes_on = truth_of(last.results[0])
        self.may_end = goes_on != 1 or self._node.has("M")
        trips = self._trips(goes_on, stop)
        if last.scope.knowledge.contradictory and low(trips) == 0 and not self._node.has_effects:
            trips = 0  # a body whose shapes clash runs in no run that succeeds
        last.scope.trips = trips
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
        inputs = self._body.inputs[2:]
        return self._widening.settle(self._initial, inputs, lambda each: self._run(each, {}, self._last_trip))

    def _run(self, carried: list[Fact], steps: Mapping[int, int], last_trip: Bound) -> Pass:
        """What holds in the iterations up to `last_trip`."""
        scope = self._node.scope.enter(self._body, repeats=True)
        if self._most is not None:
            scope.knowledge.bound(self._most, 1)
        if self._starts is not None:
            scope.knowledge.assume(self._starts)
        self._counter = self._node.fresh(0, last_trip)
        inputs = list(carried)
        for index, step in steps.items():
            first = self._initial[index]
            if fits(value := known(first.elements)[0] + self._counter * step, first.dtype):
                inputs[index] = facts.tensor(first.dtype, first.shape, elements=[value])
        results = scope.analyse([*self.header(self._counter), *inputs])
        return Pass(scope, results, results[1 : 1 + len(carried)])

    def _find_steps(self, last: Pass) -> Iterator[tuple[int, int]]:
        """The carried integers that each trip changes by one number, by position."""
        body = last.scope.region
        for index, (first, before, after) in enumerate(
            zip(self._initial, body.inputs[2:], body.outputs[1:], strict=False)
        ):
            is_single = first.dtype in INTEGERS and len(first.elements or ()) == 1
            if is_single and after.fact.shape == first.shape and (step := _step(before, after)):
                yield index, step

    def _first_refusal(self, carried: list[Fact], steps: Mapping[int, int]) -> int | None:
        """The first iteration whose condition is false, if all those before it are proved true."""
        horizon = int(min(self._last_trip, _MOST_COUNTED_TRIPS))
        goes_on = truth_of(self._run(carried, steps, horizon).results[0])
        if goes_on is None or (counter := as_atom(self._counter)) is None:
            return None

        def may_stop_by(last: int) -> bool:
            return substitute(goes_on, {counter: self._node.fresh(0, last)}) != 1

        first = bisect.bisect_left(range(horizon), True, key=may_stop_by)
        return first if substitute(goes_on, {counter: first}) == 0 else None

    def _trips(self, goes_on: Dim | None, stop: int | None) -> Dim:
        node, most, starts = self._node, self._most, self._starts
        if starts == 0 or (most is not None and high(most) <= 0):
            return 0
        limits = [*([] if most is None else [maximum(most, 0)]), *([] if stop is None else [stop + 1])]
        is_told = starts is not None and (most is not None or not node.has("M"))
        if is_told and limits and (goes_on == 1 or stop is not None or self._last_trip == 0):
            return choose(known(starts), minimum(*limits), 0)
        runs_once = starts == 1 and (not node.has("M") or (most is not None and low(most) > 0))
        return node.fresh(int(runs_once))


def _step(before: Value, after: Value) -> int | None:
    node = after.producer
    if node is None or node.op not in ("Add", "Sub") or len(node.operands) != 2:
        return None
    a, b = node.operands if node.op == "Sub" or node[0] is before else node.operands[::-1]
    step = as_ints(b.fact.elements) if a is before else None
    return None if not step else step[0] if node.op == "Add" else -step[0]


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
    if low(trips) <= 0 and node.op == "Loop":
        # After no iteration ONNX Runtime has only the body's declared shape, and makes its named dims 0.
        if declared.shape is None or len(declared.shape) != len(shape):
            return facts.tensor(fact.dtype, None)
        for index, (size, stated) in enumerate(zip(shape, declared.shape, strict=True)):
            if isinstance(size, int):
                shape[index] = size if isinstance(stated, int) and size == stated else node.fresh()
            else:
                shape[index] = choose(at_least(trips, 1), size, node.fresh())
    shape.insert(axis % (len(shape) + 1), trips)
    return facts.tensor(fact.dtype, shape)
