"""What is known of the terms that are added to attention scores."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    RANGES,
    VIEW_OPS,
    Builder,
    Dim,
    Dims,
    Node,
    Undecided,
    Value,
    bounds_of,
    broadcast_ramp,
    cuts,
    high,
    is_nonnegative,
    known,
    low,
    require,
)
from folder.rules.support.operands import REALS

Span = tuple[float, float]
Levels = frozenset[Span]  # every element lies in one of these, and so is no NaN

MINUS_INFINITY = (-math.inf, -math.inf)
_DEEPEST = 12
_MOST_SPANS = 16
_LARGEST_SCANNED = 1 << 24
_SELECTING_OPS = (*VIEW_OPS, "Expand", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Tile")
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Max": max,
}
_STRICTNESS = {"LessOrEqual": 0, "Less": 1, "GreaterOrEqual": 0, "Greater": 1}


def lowest(like: Value) -> float:
    return float(np.finfo(like.dtype.numpy()).min)


def shuts_out(number: float) -> bool:
    """Whether a score, if it is below 1e30, is lost in a sum with this number."""
    return number <= -1e38


def levels(mask: Value) -> Levels | None:
    """Where the elements lie, if each is known to be finite or minus infinity."""
    try:
        return _Survey().levels(mask, _DEEPEST)
    except Undecided:
        return None


class _Survey:
    def __init__(self) -> None:
        self._found: dict[Value, Levels] = {}

    def levels(self, x: Value, depth: int) -> Levels:
        if x not in self._found:
            require(depth and (x.dtype in REALS or x.dtype in RANGES))
            spans = {_rounded(span, x) for span in self._spans(x, depth - 1)}
            require(len(spans) <= _MOST_SPANS)
            self._found[x] = frozenset(spans)
        return self._found[x]

    def _spans(self, x: Value, depth: int) -> set[Span] | Levels:
        if (fill := x.fill) is not None:
            return {(float(fill), float(fill))}
        if x.dtype in RANGES:
            lower, upper = bounds_of(x.fact) or RANGES[x.dtype]
            least, most = max(low(lower), RANGES[x.dtype][0]), min(high(upper), RANGES[x.dtype][1])
            return {(0, 0), (1, 1)} if (least, most) == (0, 1) else {(least, most)}
        if x.is_constant:
            require(high(x.size) <= _LARGEST_SCANNED)
            bands = np.digitize(numbers := x.array, [lowest(x)])
            parts = (numbers[bands == band] for band in range(2))
            return {(float(part.min()), float(part.max())) for part in parts if part.size}
        node = known(x.producer)
        if node.op in (*_SELECTING_OPS, "Transpose", "Cast"):
            return self.levels(node[0], depth)
        if node.op == "Neg":
            return {(-most, -least) for least, most in self.levels(node[0], depth)}
        if node.op == "Trilu":
            return self.levels(node[0], depth) | {(0, 0)}
        if node.op in ("Where", "Concat"):
            return {span for each in node.operands[node.op == "Where" :] for span in self.levels(each, depth)}
        combine, spans = known(_ARITHMETIC.get(node.op)), set[Span]()
        require(len(node.inputs) == 2)
        for pair in itertools.product(self.levels(node[0], depth), self.levels(node[1], depth)):
            corners = list(itertools.starmap(combine, itertools.product(*pair)))
            require(not any(map(math.isnan, corners)))
            spans.add((min(corners), max(corners)))
        return spans


def _rounded(span: Span, like: Value) -> Span:
    """A span is finite, or else just minus infinity."""
    if like.dtype in REALS:
        with np.errstate(over="ignore"):
            least, most = np.array(span, np.float64).astype(like.dtype.numpy()).tolist()
        span = least, most
    require(span == MINUS_INFINITY or all(map(math.isfinite, span)))
    return span


def may_shut_a_row(mask: Value, sizes: Dims) -> bool:
    """Whether the weights of some query may be NaN though its scores are finite."""
    found, offset = levels(mask), causal_offset(mask, sizes)
    return (found is None or MINUS_INFINITY in found) and (offset is None or not is_nonnegative(offset))


def may_overflow(mask: Value) -> bool:
    """Whether the sum with an ordinary score may be infinite. Only float16 has so little room."""
    found = levels(mask)
    return mask.dtype is FLOAT16 and (
        found is None or any(-math.inf < a < lowest(mask) / 2 for a, _ in found)
    )


def open_rows(build: Builder, mask: Value) -> Value:
    """True for each row of the mask that leaves its weights numbers."""

    def is_anywhere(flags: Value) -> Value:
        return build.Greater(build.ReduceSum(build.Cast(flags, to=FLOAT.value), axes=[mask.rank - 1]), 0.0)

    require(mask.rank)
    is_open = is_anywhere(build.Greater(mask, -math.inf))
    if levels(mask) is not None:
        return is_open
    return build.And(is_open, build.Not(is_anywhere(build.Not(build.Less(mask, math.inf)))))


def above_lowest(build: Builder, mask: Value) -> Value:
    """A mask of the same effect without the lowest finite number, which ONNX Runtime takes for infinite."""
    found, least = levels(mask), lowest(mask)
    if found is not None and all(span[0] != least for span in found):
        return mask
    raised = float(np.nextafter(np.array(least, mask.dtype.numpy()), 0))
    if found is not None and MINUS_INFINITY not in found:
        return build.Max(mask, raised)
    return build.Where(build.Equal(mask, least), raised, mask)


def narrowed(build: Builder, mask: Value) -> Value:
    """In float16, where a large term would swamp the scores. So the greatest of each row is made 0."""
    found = levels(mask)
    if found is None or any(span != MINUS_INFINITY and max(map(abs, span)) > 1 for span in found):
        require(mask.rank)
        peak = build.ReduceMax(mask, axes=[mask.rank - 1])
        mask = build.Sub(mask, build.Max(peak, lowest(mask)))  # a row of minus infinity stays so
    return build.Cast(mask, to=FLOAT16.value)


def causal_offset(mask: Value, sizes: Dims) -> Dim | None:
    """The `n` for which the mask is 0 where `column <= row + n`, and shuts out all others."""
    with contextlib.suppress(Undecided):
        offset, seen, hidden = _triangle(mask, sizes, _DEEPEST)
        require(seen == 0 and shuts_out(hidden))
        return offset
    return None


def _triangle(x: Value, sizes: Dims, depth: int) -> tuple[Dim, float, float]:
    """`n`, the number wherever `column <= row + n`, and the number elsewhere. All matrices are alike."""
    require(depth and x.shape[-2:] == sizes)
    if x.is_constant:
        return _stored_triangle(x)
    node = known(x.producer)
    if node.op in _STRICTNESS:
        return _comparison(node)
    if node.op == "Trilu":
        fill, shift = float(known(node[0].fill)), node.input("k")
        offset = 0 if shift is None else shift.elements[0]
        return (offset - 1, 0, fill) if node.int("upper") else (offset, fill, 0)
    if node.op == "Slice":
        require(all(cut.step == 1 for cut in cuts(node).values()))
        offset, seen, hidden = _triangle(node[0], node[0].shape[-2:], depth - 1)
        row, column = (cuts(node)[axis].first if axis in cuts(node) else 0 for axis in range(x.rank)[-2:])
        return offset + row - column, seen, hidden
    require(node.op in (*VIEW_OPS, "Expand", "Cast", "Not", "Where", "Equal"))
    offset, seen, hidden = _triangle(node[0], sizes, depth - 1)
    if node.op == "Where":
        seen, hidden = (float(known(node[1 if truth else 2].fill)) for truth in (seen, hidden))
    elif node.op in ("Not", "Equal"):
        other = 0 if node.op == "Not" else known(node[1].fill).item()
        seen, hidden = seen == other, hidden == other
    elif node.op == "Cast":
        require({seen, hidden} <= {0, 1} or (node[0].dtype, x.dtype) == (FLOAT16, FLOAT))
    return offset, seen, hidden


def _stored_triangle(x: Value) -> tuple[Dim, float, float]:
    require(0 < high(x.size) <= _LARGEST_SCANNED)
    numbers = x.array
    first = numbers[(0,) * (x.rank - 1)]
    offset = int((first == first[0]).sum()) - 1
    is_seen = np.tri(numbers.shape[-2], len(first), offset, dtype=bool)
    require(np.all(numbers == np.where(is_seen, first[0], first[-1])))
    return offset, float(first[0]), float(first[-1])


def _comparison(node: Node) -> tuple[Dim, float, float]:
    small, large = node.operands if node.op.startswith("Less") else node.operands[::-1]
    below, above = (known(broadcast_ramp(each.fact, node.result.shape)) for each in (small, large))
    # It holds where `gap + down * row + across * column >= 0`.
    gap = above.start - below.start - _STRICTNESS[node.op]
    *outer, down, across = (a - b for a, b in zip(above.steps, below.steps, strict=True))
    require(all(step == 0 for step in outer) and (down, across) in ((1, -1), (-1, 1)))
    return (gap, 1, 0) if down == 1 else (-gap - 1, 0, 1)
