"""With --int32, arithmetic on int64 that is proved to fit in half as many bits."""

import contextlib
import itertools
import operator
from collections.abc import Callable
from typing import TypeAlias

from folder.rewriting import (
    COMPARISONS,
    INT32,
    INT64,
    RANGES,
    VIEW_OPS,
    Builder,
    Node,
    Region,
    Replacement,
    Undecided,
    Value,
    bounds_of,
    high,
    known,
    low,
    lowering,
    product,
    reduced_axes,
    require,
)

_Span: TypeAlias = tuple[float, float]

_MOST = RANGES[INT32][1]  # and its negative is the least, so that no Neg or Div overflows
_MONOTONE: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
_GATHERS = ("Gather", "GatherElements")
_PICKING_OPS = {*VIEW_OPS, *_GATHERS, "Concat", "Expand", "GatherND", "Slice", "Split", "Tile", "Transpose"}
_PICKING_OPS |= {"Cast", "Clip", "Identity", "Max", "Min", "Pad", "Trilu", "Where"}
_OTHER_OPS = {"Abs", "CumSum", "Div", "Mod", "Range", "ReduceMax", "ReduceMin", "ReduceSum"}
_NARROWED_OPS = {*_MONOTONE, *COMPARISONS, *_PICKING_OPS, *_OTHER_OPS} - {"Cast", "Identity"}


@lowering()
def narrow_integers(build: Builder, region: Region) -> Replacement:
    """An op on int64 works in int32 where its operands and results fit. Shapes stay, as ONNX demands."""
    require(build.target.int32)
    spans, narrow, found = _Spans(), dict[Value, Value](), dict[Value, Value | None]()
    for node in region.nodes:
        spans.follow(node)
        if node.op not in _NARROWED_OPS or node.is_shape_code or node.is_kept:
            continue
        with build.tentatively():
            build.move_to(node)
            data = _data(node)
            wide = [at for at, x in data.items() if x.dtype is INT64]
            if not all(map(spans.fits, (*data.values(), *node.outs))):
                wide = []
            if node.op in _GATHERS and node[1].is_stored and node[1].dtype is INT64 and node[1].rank:
                wide += [1] * spans.fits(node[1])
            require(wide and (node.op != "Range" or spans.width(node[0], node[1]) <= _MOST))
            inputs = node.inputs
            for at in wide:
                inputs[at] = narrow.get(node[at]) or build.Cast(node[at], to=INT32.value)
            pairs = list(zip(node.outs, build.copy(node, *inputs), strict=True))
            found |= {old: y if y.dtype is old.dtype else build.Cast(y, to=INT64.value) for old, y in pairs}
            narrow |= {old: y for old, y in pairs if y.dtype is not old.dtype}
    return found or None


def _data(node: Node) -> dict[int, Value]:
    """The operands that the op computes on, by position, without its axes, sizes and indices."""
    signature = known(node.signature)
    variable = signature.formal(int(node.op == "Where")).type_str
    return {at: x for at, x in enumerate(node.ins) if x and signature.formal(at).type_str == variable}


class _Spans:
    """The least and the greatest element of each integer tensor. Facts hold fewer, as formulas."""

    def __init__(self) -> None:
        self._followed: dict[Value, _Span] = {}

    def fits(self, x: Value) -> bool:
        return x.dtype in RANGES and max(map(abs, self._of(x))) <= _MOST

    def width(self, *values: Value) -> float:
        ends = [end for x in values for end in self._of(x)]
        return max(ends) - min(ends)

    def follow(self, node: Node) -> None:
        with contextlib.suppress(Undecided):
            require(node.outs and node.result.dtype in RANGES)
            ends, (least, most) = self._ends(node), RANGES[node.result.dtype]
            require(least <= min(ends) and max(ends) <= most)  # or it may wrap round
            self._followed |= dict.fromkeys(node.outs, (min(ends), max(ends)))

    def _of(self, x: Value) -> _Span:
        least, most = self._followed.get(x) or known(RANGES.get(x.dtype))
        bounds = bounds_of(x.fact)
        return (max(least, low(bounds[0])), min(most, high(bounds[1]))) if bounds else (least, most)

    def _ends(self, node: Node) -> list[float]:
        """Numbers that enclose the result."""
        spans = list(map(self._of, _data(node).values()))
        ends = [end for span in spans for end in span]
        if node.op in _MONOTONE:
            return list(itertools.starmap(_MONOTONE[node.op], itertools.product(*spans)))
        if node.op in ("Max", "Min"):
            return [(max if node.op == "Max" else min)(side) for side in zip(*spans, strict=True)]
        if node.op in _PICKING_OPS:
            return ends + [0] * (node.op in ("Pad", "Trilu"))
        if node.op in ("Abs", "Div", "Mod"):
            size = max(map(abs, spans[node.op == "Mod"]))
            return [0 if node.op == "Abs" or min(ends) >= 0 else -size, size]
        require(node.op in ("CumSum", "ReduceMax", "ReduceMin", "ReduceSum"))
        axes = [node[0].axis(node.int("axis"))] if node.op == "CumSum" else reduced_axes(node)
        count = product(node[0].shape[axis] for axis in axes)
        if node.op.endswith("Sum"):
            return [0, *(end * high(count) for end in ends if end)]
        require(low(count) > 0)  # the greatest of nothing depends on the type
        return ends
