"""Interval arithmetic on floats, with an estimate of the magnitude where no bound can be proved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from folder.facts.constant import Array
from folder.facts.evaluation import LARGE_WEIGHT
from folder.facts.node import Node
from folder.facts.value import Value
from folder.ops.traits import Trait, ops_with
from folder.ops.types import RANGES
from folder.precision.dataflow import MEANS, MOVES, NORMALIZATIONS, PRODUCTS, SUMS, floats, is_layer, ops
from folder.symbolic.dims import high, low

INF = math.inf
ACTIVATION = 256.0  # the magnitude that data is taken to have: its square is the first to overflow float16
_LARGE = 8 * ACTIVATION  # from here on, a magnitude comes from the model's constants, and is relied on

_UNIT, _SIGNED_UNIT, _ANGLE = (0.0, 1.0), (-1.0, 1.0), (-math.pi, math.pi)
SATURATING = {
    **dict.fromkeys(ops("Hardmax HardSigmoid Sigmoid Softmax"), _UNIT),
    **dict.fromkeys(ops("Cos Erf Sign Sin Softsign Tanh"), _SIGNED_UNIT),
    **dict.fromkeys(ops("Acos Asin Atan"), _ANGLE),
}
_LOGARITHMS = ops("Acosh Asinh Atanh Log ReduceLogSum")
_EXPLOSIVE = ops("Cosh Det ReduceProd Sinh")
_SELECTING = ops_with(Trait.MONOTONE) | ops("GatherElements GatherND MaxPool ReduceMax ReduceMin Split")


class Range(NamedTuple):
    """Every element lies from `low` to `high`. `peak` is the greatest finite magnitude that is expected."""

    low: float = -INF
    high: float = INF
    peak: float = ACTIVATION
    is_whole: bool = False
    gap: float = 0  # no element of this constant is closer to 0

    @property
    def is_bounded(self) -> bool:
        return self.low > -INF and self.high < INF

    @property
    def changes_sign(self) -> bool:
        return self.low < 0 < self.high and not self.gap

    def distance(self, point: float) -> float:
        return max(self.low - point, point - self.high, self.gap - abs(point), 0)


class Format:
    """What a float type holds."""

    def __init__(self, dtype: ir.DataType) -> None:
        limits = np.finfo(dtype.numpy())
        self.dtype, self.digits = dtype, int(limits.nmant) + 1
        self.largest, self.smallest_normal = float(limits.max), float(limits.tiny)
        # It hides a score from Softmax, and three can be added without overflow.
        self.mask = -math.ldexp(1, int(limits.maxexp) - 2)

    def overflows(self, numbers: Range) -> bool:
        return numbers.peak > self.largest

    def underflows(self, numbers: Range) -> bool:
        """Most data lies far below its peak."""
        return 0 < numbers.peak < self.smallest_normal * (1 if numbers.is_bounded else ACTIVATION)

    def is_near(self, numbers: Range, pole: float) -> bool:
        """Whether rounding could take a good part of an element's distance from the pole, or all."""
        margin = max(math.ldexp(abs(pole), 6 - self.digits), self.smallest_normal)
        return not numbers.is_whole and numbers.distance(pole) < margin

    def rounded(self, numbers: Range) -> Range:
        """The bounds move outwards, so they hold whichever way the elements are rounded."""
        return Range(-self._ceiling(-numbers.low), self._ceiling(numbers.high), *numbers[2:])

    def _ceiling(self, number: float) -> float:
        if abs(number) > self.largest:
            return number
        step = math.ldexp(1, math.frexp(max(abs(number), self.smallest_normal))[1] - self.digits)
        return math.ceil(number / step) * step


def between(least: float, most: float, is_whole: bool = False) -> Range:
    return Range(least, most, max(-least, most), is_whole)


def of_array(numbers: Array) -> Range:
    if not numbers.size:
        return between(0, 0)
    least, most = float(numbers.min()), float(numbers.max())
    if not math.isfinite(most - least):
        peak = float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))
        return Range(-INF, INF, peak) if math.isnan(least) else Range(least, most, peak)
    is_whole = least % 1 == most % 1 == 0 and bool((np.rint(numbers) == numbers).all())
    gap = float(np.abs(numbers).min()) if numbers.size <= LARGE_WEIGHT else max(least, -most, 0)
    return Range(least, most, max(-least, most), is_whole, gap)


def of_integers(value: Value) -> Range:
    least, most = RANGES[value.dtype]
    if bounds := value.fact.bounds:
        least, most = int(max(least, low(bounds[0]))), int(min(most, high(bounds[1])))
    if max(-least, most) <= _LARGE:
        return between(least, most, True)
    return Range(least if least >= 0 else -INF, INF, is_whole=True)


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs, peaks, wholes, _ = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), max(peaks), all(wholes))


def of_result(node: Node, range_of: Callable[[Value], Range]) -> Range:
    """The range of a node's results, from those of its operands."""
    found = _unchecked(node, range_of)
    peak = min(max(found.peak, found.distance(0)), max(-found.low, found.high))
    return Range(found.low, found.high, peak, found.is_whole) if found.low <= found.high else Range()


def _unchecked(node: Node, range_of: Callable[[Value], Range]) -> Range:
    op, operands = node.op, list(map(range_of, floats(node)))
    if op == "ConstantOfShape" and (fill := node.result.fill) is not None:
        return of_array(fill)
    if op == "Cast" and node[0].fact.dtype in RANGES:
        return of_integers(node[0])
    if op in SATURATING:
        return between(*SATURATING[op])
    if not operands or op in _LOGARITHMS or (node.signature is None and not node.is_port):
        return Range()
    x, y = operands[0], operands[-1]
    match op:
        case "Add" | "Sub":
            return _sum(x, y if op == "Add" else _negated(y))
        case "Mul":
            return _power(x, 2) if node[0] is node[1] else _product(x, y)
        case "Div":
            return _quotient(x, y)
        case "Reciprocal":
            return _quotient(between(1, 1), x)
        case "Pow":
            return Range(peak=INF) if (exponent := node[1].fill) is None else _power(x, float(exponent))
        case "Sqrt":
            return _power(x, 0.5)
        case "Exp":
            return between(_raised(math.e, min(x.low, _LARGE / 4)), _raised(math.e, x.high))
        case "Neg":
            return _negated(x)
        case "Abs":
            return _power(x, 1, is_even=True)
        case "Relu" | "Softplus":
            return Range(max(x.low, 0), max(x.high, 0) + (op == "Softplus"), x.peak)
        case "Max" | "Min":
            return _extreme(max if op == "Max" else min, operands)
        case "Clip":
            for name, pick in (("min", max), ("max", min)):
                if (limit := node.get(name)) is not None:
                    x = _extreme(
                        pick, [x, range_of(limit) if isinstance(limit, Value) else between(limit, limit)]
                    )
            return x
        case "Ceil" | "Floor" | "Round":
            return Range(float(np.floor(x.low)), float(np.ceil(x.high)), max(x.peak, 1), True)
    every = hull(operands)
    if op in SUMS:
        is_positive = x.low >= 0 or op not in ("CumSum", "ReduceSum")
        peak = _power(x, 2).peak if op == "ReduceSumSquare" else max(x.peak, ACTIVATION * x.is_bounded)
        return Range(0 if is_positive else -INF, INF, peak, x.is_whole and op in ("CumSum", "ReduceSum"))
    if op in MOVES or node.is_port:
        padding = node.attributes.get("value", 0) if op == "Pad" else 0  # as it is in old opsets
        return (
            every if op in _SELECTING or node.is_port else hull([every, of_array(np.array(float(padding)))])
        )
    if op in MEANS:
        return Range(min(x.low, 0), max(x.high, 0), x.peak)
    if is_layer(node):
        return _layer([each.peak for each in operands[:2]], operands[2:])
    if op == "BatchNormalization":
        _, scale, bias, mean, variance = operands
        spread = math.sqrt(max(variance.low, 0) + node.number("epsilon"))
        return _layer([max(x.peak, mean.peak), scale.peak / spread if spread else INF], [bias])
    if op in NORMALIZATIONS:
        return Range(peak=max([ACTIVATION, *(scale.peak for scale in operands[1:3])]))
    return Range(peak=INF if op in _EXPLOSIVE else max(every.peak, ACTIVATION * (op in PRODUCTS)))


def _layer(factors: list[float], biases: list[Range]) -> Range:
    """Its weights were trained to give an activation, unless they or earlier constants are plainly large."""
    factors = [ACTIVATION if factor == INF else factor for factor in factors]
    peak = math.prod(factors) if max(factors) > _LARGE else 0
    return Range(peak=max(peak, ACTIVATION, *(bias.peak for bias in biases)))


def _negated(x: Range) -> Range:
    return Range(-x.high, -x.low, x.peak, x.is_whole)


def _sum(x: Range, y: Range) -> Range:
    adds_up = min(x.peak, y.peak) > _LARGE or (x.is_bounded and y.is_bounded)
    peak = x.peak + y.peak if adds_up else max(x.peak, y.peak)
    return Range(x.low + y.low, x.high + y.high, peak, x.is_whole and y.is_whole)


def _product(x: Range, y: Range) -> Range:
    """Of two activations one is taken to be a gate."""
    corners = [a * b if a and b else 0 for a in x[:2] for b in y[:2]]
    peak = x.peak and y.peak and x.peak * y.peak if x.is_bounded or y.is_bounded else max(x.peak, y.peak)
    return Range(min(corners), max(corners), peak, x.is_whole and y.is_whole)


def _quotient(x: Range, y: Range) -> Range:
    """A divisor that is data and keeps its sign is taken to be a norm of the dividend."""
    if y.changes_sign:
        return Range(peak=x.peak if y.is_whole else INF)
    nearest, farthest = y.distance(0), max(-y.low, y.high)
    inverse = between(1 / farthest if farthest else INF, 1 / nearest if nearest else INF)
    signs = [inverse] * (y.high > 0) + [_negated(inverse)] * (y.low < 0)
    found = _product(x, hull(signs or [inverse]))
    if y.is_bounded and nearest:
        return found
    return Range(found.low, found.high, x.peak / min(y.peak, 1) if x.peak > y.peak > 0 else ACTIVATION)


def _power(x: Range, exponent: float, is_even: bool = False) -> Range:
    if exponent < 0:
        return _quotient(between(1, 1), _power(x, -exponent))
    least, most = (_raised(size, exponent) for size in (x.distance(0), max(-x.low, x.high)))
    peak = x.peak if exponent <= 1 or x.is_bounded else max(x.peak, ACTIVATION)
    is_odd = exponent % 2 == 1 and not is_even
    return Range(-most if is_odd and x.low < 0 else least, most, _raised(peak, exponent))


def _raised(base: float, exponent: float) -> float:
    with np.errstate(over="ignore", under="ignore"):
        return float(np.float64(base) ** exponent)


def _extreme(pick: Callable[[Iterable[float]], float], operands: list[Range]) -> Range:
    """A limit that data never reaches does not make it larger."""
    data = hull([x for x in operands if x.low < x.high] or operands)
    is_whole = all(x.is_whole for x in operands)
    return Range(pick(x.low for x in operands), pick(x.high for x in operands), data.peak, is_whole)
