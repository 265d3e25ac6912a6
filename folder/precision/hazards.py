"""Which nodes and values a narrower float type would spoil, and why. It judges by the graph, without data.

Ranges flow forwards, and show what may overflow or vanish. The need for digits flows backwards, from the ops
that magnify an error: a size, a division, a logarithm, a sine.
"""

import enum
import sys
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from folder.facts.evaluation import LARGE_WEIGHT
from folder.facts.node import Node
from folder.facts.value import Value
from folder.ops.traits import MEASURING_OPS, Trait, ops_with
from folder.ops.types import BOOL, FLOATS
from folder.precision import masks, ranges
from folder.precision.dataflow import (
    MEANS,
    MOVES,
    NORMALIZATIONS,
    PRODUCTS,
    SUMS,
    Dataflow,
    floats,
    is_layer,
    may_be_float,
    ops,
)
from folder.precision.ranges import ACTIVATION, INF, SATURATING, Format, Range
from folder.precision.rounding import blocks


class Reason(enum.IntEnum):
    """Where several hold, the last is given."""

    COUNT = enum.auto()  # a size or a position, of which the narrow type holds only the first
    SUM = enum.auto()  # of many terms, along an axis or over the iterations of a loop
    ANGLE = enum.auto()  # many turns leave no digits for the last
    POLE = enum.auto()  # close to where a function is infinite or steep, as a divisor is near 0
    UNDERFLOW = enum.auto()
    OVERFLOW = enum.auto()
    BRITTLE = enum.auto()  # its last bit may decide an index or a condition
    SIZE = enum.auto()  # the size of a tensor is computed from it


_STEPS = ops_with(Trait.STEP)
_ARITHMETIC = ops("Add Div Mul Sub Sum")
_PERIODIC = ops("Cos Sin Tan")
_FLAT_NEAR_ZERO = ops("Exp Sigmoid Softmax Softplus")  # a tiny result comes from an ordinary operand
# The position of the operand, and its poles.
_POLES = {
    **dict.fromkeys(ops("Div Mod"), (1, (0,))),
    **dict.fromkeys(ops("Log Pow Reciprocal"), (0, (0,))),
    **dict.fromkeys(ops("Acos Acosh Asin Atanh"), (0, (-1, 1))),
}
# The operands that are sizes.
_SIZES = {
    **dict.fromkeys(ops("BlackmanWindow ConstantOfShape HammingWindow HannWindow Loop"), slice(1)),
    **dict.fromkeys(
        ops("AffineGrid CenterCropPad DFT Expand OneHot Pad Reshape Split Tile TopK"), slice(1, 2)
    ),
    **dict.fromkeys(ops("Col2Im Resize Slice SplitToSequence Upsample"), slice(1, None)),
    "Range": slice(None),
}


class Hazards:
    """`nodes` must compute in the wide type, and `values` must be kept in it.

    `maskers` are the narrow nodes in whose constants the format's own mask may stand for a stronger one.
    `may_narrow` says which nodes the caller could convert at all.
    """

    def __init__(self, flow: Dataflow, narrow: Format, may_narrow: Callable[[Node], bool]) -> None:
        self._flow, self._format = flow, narrow
        self._constants: dict[ir.Value, tuple[Range, Reason | None]] = {}
        self._given = dict.fromkeys(masks.mask_inputs(flow), Reason.OVERFLOW)
        for carried, fed_back in flow.feedback.items():
            if carried.fact.dtype in FLOATS and self._accumulates(carried, fed_back):
                self._given |= {carried.raw: Reason.SUM, fed_back.raw: Reason.SUM}
        # What turns out wide keeps its masks as they are, and what a loop feeds back holds from its start.
        scores = masks.masked_scores(flow)
        while True:
            self.maskers = {node for each in scores for node in each.maskers}
            self._analyse()
            weakened = [each for each in scores if self._may_weaken(each, may_narrow)]
            late = {
                carried.raw: Reason.OVERFLOW
                for carried, fed_back in flow.feedback.items()
                if self._given.get(carried.raw) is not Reason.OVERFLOW
                and narrow.overflows(self.range_of(fed_back))
            }
            if not late and len(weakened) == len(scores):
                break
            scores, self._given = weakened, self._given | late

    def range_of(self, value: Value) -> Range:
        if value.raw not in self._ranges:
            self._define(value.raw, *self._entering(value))
        return self._ranges[value.raw]

    def _analyse(self) -> None:
        self.nodes: dict[Node, Reason] = {}
        self.values: dict[ir.Value, Reason] = {}
        self._ranges: dict[ir.Value, Range] = {}
        for node in self._flow.nodes:
            if node.op not in MEASURING_OPS:
                self._infer(node)
        demands = [demand for node in self._flow.nodes for demand in self._demands(node)]
        demands += [(x, Reason.SUM) for x in self._flow.feedback.values() if x.raw in self._given]
        demands += [(x, Reason.SIZE) for x in self._sizes()]
        self._trace(demands)

    def _may_weaken(self, scores: masks.Scores, may_narrow: Callable[[Node], bool]) -> bool:
        overflows = any(self._format.overflows(self._ranges[value]) for value in scores.values)
        return not overflows and all(may_narrow(node) and node not in self.nodes for node in scores.maskers)

    # Forwards

    def _define(self, value: ir.Value, numbers: Range, reason: Reason | None) -> None:
        self._ranges[value] = self._format.rounded(numbers)
        if self._format.overflows(numbers):
            reason = Reason.OVERFLOW
        elif self._format.underflows(numbers):
            reason = Reason.UNDERFLOW
        if reason := reason or self._given.get(value):
            self.values[value] = reason

    def _entering(self, value: Value) -> tuple[Range, Reason | None]:
        """Of a value that no op computes: an input, a constant, or one that crosses into or out of a body."""
        raw = value.raw
        if self._given.get(raw) is Reason.OVERFLOW:
            return Range(peak=sys.float_info.max), None
        if raw.const_value is not None and value.fact.dtype in FLOATS:
            if raw not in self._constants:
                self._constants[raw] = self._of_constant(raw.const_value)
            numbers, reason = self._constants[raw]
            return Range(peak=max(numbers.peak, ACTIVATION)) if raw.is_graph_input() else numbers, reason
        sources = [x for x in self._flow.crossings.get(raw, ()) if x is not self._flow.feedback.get(value)]
        peak = max((self.range_of(x).peak for x in sources), default=0)
        return Range(peak=max(peak, ACTIVATION)), self._worst(sources)

    def _of_constant(self, tensor: ir.TensorProtocol) -> tuple[Range, Reason | None]:
        if tensor.dtype is self._format.dtype and tensor.size > LARGE_WEIGHT:  # it fits, and is slow to read
            return Range(), None
        parts = list(map(ranges.of_array, blocks(tensor))) or [ranges.between(0, 0)]
        numbers, narrow = parts[0] if len(parts) == 1 else ranges.hull(parts), self._format.dtype.numpy()
        is_large = 2**self._format.digits < numbers.peak <= self._format.largest
        loses_digits = is_large and any((each.astype(narrow) != each).any() for each in blocks(tensor))
        return numbers, Reason.COUNT if loses_digits else None

    def _worst(self, values: Iterable[Value]) -> Reason | None:
        return max(filter(None, (self.values.get(x.raw) for x in values)), default=None)

    def _infer(self, node: Node) -> None:
        operands = floats(node)
        results = list(filter(may_be_float, node.outs))
        if node.regions:
            for value in results:
                self.range_of(value)
            return
        found = {x: self.range_of(x) for x in operands}
        weakened = self._weakened(node)
        operands = [x for x in operands if x not in weakened]
        if results:
            numbers = ranges.of_result(node, (found | weakened).__getitem__)
            if node in self.maskers and (node.op == "ConstantOfShape" or (node.op == "Mul" and weakened)):
                numbers = self._masked(numbers)
            reason = self._inherited(node, operands, numbers)
            for value in results:
                self._define(value.raw, numbers, reason)
        if is_layer(node) or weakened:  # it is worth more than the last digits of a count or a sum
            operands = [x for x in operands if self._is_out_of_range(x)]
        if reason := self._worst([*operands, *results]):
            self.nodes[node] = reason

    def _weakened(self, node: Node) -> dict[Value, Range]:
        """The masks among the node's operands, as they will be. A factor of one is 0, or at least 1."""
        if node not in self.maskers:
            return {}
        if node.op == "Mul" and not all(x.is_stored or self.range_of(x).is_whole for x in node.operands):
            return {}
        stored = (x for x in floats(node) if x.is_stored and self._format.overflows(self.range_of(x)))
        return {x: self._masked(self.range_of(x)) for x in stored}

    def _masked(self, numbers: Range) -> Range:
        return Range(-INF, max(numbers.high, 0), min(numbers.peak, -self._format.mask))

    def _inherited(self, node: Node, operands: list[Value], numbers: Range) -> Reason | None:
        """What needs its digits goes on to need them until it meets an activation."""
        op = node.op
        if op == "Range" or (op == "Cast" and numbers.is_whole and not operands and not numbers.is_bounded):
            return Reason.COUNT
        if op in SUMS:
            return Reason.SUM
        if op in SATURATING or op in NORMALIZATIONS or is_layer(node) or self._weakened(node):
            return None
        if any(map(self._is_activation, operands[:1] if op in ("Div", "Pow") else operands)):
            return None
        if op == "Div" and all(self._format.overflows(self.range_of(x)) for x in operands):
            return None
        if op in ("Div", "Pow", "Reciprocal") and not numbers.is_bounded and self._near_pole(node):
            return Reason.POLE
        return self._worst(operands)

    def _is_activation(self, value: Value) -> bool:
        return not (value.is_constant or self.range_of(value).is_whole or value.raw in self.values)

    def _is_out_of_range(self, value: Value) -> bool:
        numbers, narrow = self.range_of(value), self._format
        return narrow.overflows(numbers) or narrow.underflows(numbers) or self._worst([value]) is Reason.POLE

    # Backwards

    def _near_pole(self, node: Node) -> Value | None:
        """The operand that may come close to one."""
        poles: tuple[float, ...]
        if node.op == "BatchNormalization":
            value, poles = node[4], (-node.number("epsilon"),)
        elif node.op in _POLES:
            value, poles = node[_POLES[node.op][0]], _POLES[node.op][1]
        else:
            return None
        if not may_be_float(value) or (node.op == "Pow" and self._is_never_negative(node[1])):
            return None
        return value if any(self._format.is_near(self.range_of(value), pole) for pole in poles) else None

    def _is_never_negative(self, value: Value) -> bool:
        return bool(self.range_of(value).low >= 0 if value.fill is None else value.fill >= 0)

    def _demands(self, node: Node) -> Iterator[tuple[Value, Reason]]:
        """The operands whose errors the node magnifies."""
        brittle = node.scope.analysis.brittle
        if node.is_brittle or (node.op in _STEPS and brittle.touches(node.raw.inputs)):
            self._keep(node, Reason.BRITTLE)
            self.values |= {x.raw: Reason.BRITTLE for x in (*node.operands, *node.outs) if x.raw in brittle}
        if node.op in _PERIODIC:
            self._keep(node, Reason.ANGLE)
            yield node[0], Reason.ANGLE
        elif value := self._near_pole(node):
            self._keep(node, Reason.POLE)
            is_ratio = node.op == "Div" and self.range_of(value).changes_sign  # of two tiny numbers, perhaps
            yield from ((x, Reason.POLE) for x in (node.operands if is_ratio else [value]))

    def _sizes(self) -> Iterator[Value]:
        """The fractions that sizes are rounded from. How many scores pass a threshold is not among them."""
        pending = [
            x for node in self._flow.nodes if node.op in _SIZES for x in node.ins[_SIZES[node.op]] if x
        ]
        seen: set[ir.Value] = set()
        while pending:
            if (value := pending.pop()).raw in seen or value.is_stored:
                continue
            seen.add(value.raw)
            node, dtype = self._flow.producers.get(value.raw), value.fact.dtype
            if dtype in FLOATS and not self.range_of(value).is_whole:
                yield value
            elif node is None or node.regions or dtype is None or not any(x.fact.dtype for x in floats(node)):
                pending += self._flow.sources(value)
            elif dtype in FLOATS or (node.op == "Cast" and dtype is not BOOL):
                self._keep(node, Reason.SIZE)
                self.values[value.raw] = Reason.SIZE
                pending += self._flow.sources(value)

    def _trace(self, demands: list[tuple[Value, Reason]]) -> None:
        """Keeps these values wide, and as much of their making as each reason calls for."""
        seen: set[tuple[ir.Value, Reason]] = set()
        while demands:
            value, reason = demands.pop()
            node = self._flow.producers.get(value.raw)
            if (value.raw, reason) in seen or (node and self._may_round(node, reason)):
                continue
            seen.add((value.raw, reason))
            self.values[value.raw] = max(reason, self.values.get(value.raw, reason))
            if node:
                self._keep(node, reason)
            sources = self._flow.sources(value) if node is None or _carries(node, reason) else ()
            demands += [(x, reason) for x in sources if reason is Reason.SIZE or may_be_float(x)]

    def _may_round(self, node: Node, reason: Reason) -> bool:
        """A layer's weights are worth more in the narrow type than the last digits of its result."""
        counts = any(self.values.get(x.raw) is Reason.COUNT for x in node.operands)
        return reason < Reason.POLE and is_layer(node) and not counts

    def _keep(self, node: Node, reason: Reason) -> None:
        self.nodes[node] = max(reason, self.nodes.get(node, reason))

    def _accumulates(self, carried: Value, fed_back: Value) -> bool:
        """Whether each iteration adds to the value or scales it, so that its rounding errors pile up."""
        pending, seen = [(fed_back, False)], set[tuple[ir.Value, bool]]()
        while pending:
            value, rounds = pending.pop()
            node = self._flow.producers.get(value.raw)
            if (value.raw, rounds) not in seen and (node is None or _carries(node, Reason.SUM)):
                seen.add((value.raw, rounds))
                rounds |= node is not None and node.op in _ARITHMETIC
                pending += [(x, rounds) for x in self._flow.sources(value) if value.raw is not carried.raw]
        return (carried.raw, True) in seen


def _carries(node: Node, reason: Reason) -> bool:
    """Whether the digits that its result needs for this reason are needed of its operands too."""
    op = node.op
    if reason is Reason.SIZE or op in MOVES or node.is_port or node.regions:
        return True
    if op in NORMALIZATIONS or op in MEANS or op in SUMS - {"CumSum"} or is_layer(node):
        return False
    if reason is Reason.POLE:
        return op not in _FLAT_NEAR_ZERO and op not in PRODUCTS
    if reason is Reason.ANGLE and op in ("Add", "Sub"):  # or it would take in every residual connection
        return any(x.is_constant for x in node.operands)
    return op not in SATURATING and (reason is Reason.ANGLE or op not in PRODUCTS)
