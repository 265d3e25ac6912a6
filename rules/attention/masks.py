"""What is known of the terms that are added to attention scores."""

import contextlib
import functools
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
    Array,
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
from folder.rules.operands import REALS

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
    return float(like.dtype.min)


def shuts_out(number: float) -> bool:
    """Whether a score, if it is below 1e30, is lost in a sum with this number."""
    return number <= -1e38


def levels(mask: Value) -> Levels | None:
    """Where the elements lie, if each is known to be finite or minus infinity."""

    @functools.cache
    def of(x: Value, depth: int) -> Levels:
        require(depth and (x.dtype in REALS or x.dtype in RANGES))
        spans = frozenset(_rounded(span, x) for span in _spans(x, lambda operand: of(operand, depth - 1)))
        require(len(spans) <= _MOST_SPANS)
        return spans

    with contextlib.suppress(Undecided):
        return of(mask, _DEEPEST)
    return None


def _spans(x: Value, of: Callable[[Value], Levels]) -> set[Span] | Levels:
    if (fill := x.fill) is not None:
        return {(float(fill), float(fill))}
    if x.dtype in RANGES:
        lower, upper = bounds_of(x.fact) or RANGES[x.dtype]
        least, most = max(low(lower), RANGES[x.dtype][0]), min(high(upper), RANGES[x.dtype][1])
        return {(0, 0), (1, 1)} if (least, most) == (0, 1) else {(least, most)}
    if x.is_constant:
        require(0 < high(x.size) <= _LARGEST_SCANNED)
        return x.scanned(_stored_spans)
    node = known(x.producer)
    if node.op in (*_SELECTING_OPS, "Transpose", "Cast"):
        return of(node[0])
    if node.op == "Neg":
        return {(-most, -least) for least, most in of(node[0])}
    if node.op == "Trilu":
        return of(node[0]) | {(0, 0)}
    if node.op in ("Where", "Concat"):
        return {span for each in node.operands[node.op == "Where" :] for span in of(each)}
    combine, spans = known(_ARITHMETIC.get(node.op)), set[Span]()
    require(len(node.inputs) == 2)
    for pair in itertools.product(of(node[0]), of(node[1])):
        corners = list(itertools.starmap(combine, itertools.product(*pair)))
        require(not any(map(math.isnan, corners)))
        spans.add((min(corners), max(corners)))
    return spans


def _stored_spans(numbers: Array) -> Levels:
    """The least number, which is what a mask hides with, and all the others."""
    least = float(numbers.min())
    others = numbers[numbers != least]
    return frozenset([(least, least), *([(float(others.min()), float(others.max()))] if others.size else [])])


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
        require(0 < high(x.size) <= _LARGEST_SCANNED)
        return known(x.scanned(_stored_triangle))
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


def _stored_triangle(numbers: Array) -> tuple[Dim, float, float] | None:
    first = numbers[(0,) * (numbers.ndim - 1)]
    offset = int((first == first[0]).sum()) - 1
    is_seen = np.tri(numbers.shape[-2], len(first), offset, dtype=bool)
    is_triangle = np.all(numbers == np.where(is_seen, first[0], first[-1]))
    return (offset, float(first[0]), float(first[-1])) if is_triangle else None


def _comparison(node: Node) -> tuple[Dim, float, float]:
    small, large = node.operands if node.op.startswith("Less") else node.operands[::-1]
    below, above = (known(broadcast_ramp(each.fact, node.result.shape)) for each in (small, large))
    # It holds where `gap + down * row + across * column >= 0`.
    gap = above.start - below.start - _STRICTNESS[node.op]
    *outer, down, across = (a - b for a, b in zip(above.steps, below.steps, strict=True))
    require(all(step == 0 for step in outer) and (down, across) in ((1, -1), (-1, 1)))
    return (gap, 1, 0) if down == 1 else (-gap - 1, 0, 1)
