"""Reductions."""

from collections.abc import Callable, Sequence

from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.infer.elementwise import fits
from folder.facts.node import Node
from folder.facts.outcomes import require
from folder.facts.registry import infers
from folder.facts.value import Ints
from folder.ops.traits import REDUCE_OPS
from folder.ops.types import BOOL, DOUBLE, INT64, RANGES
from folder.symbolic.algebra import maximum, minimum
from folder.symbolic.dims import Dim, low, product, total

_ON_ELEMENTS: dict[str, Callable[[Sequence[Dim]], Dim]] = {
    "ReduceSum": total,
    "ReduceProd": product,
    "ReduceMin": lambda dims: minimum(*dims),
    "ReduceMax": lambda dims: maximum(*dims),
}
_ARITHMETIC = ("ReduceSum", "ReduceProd")
_MOST_REDUCED = 8


def reduced_axes(node: Node) -> Ints:
    x, given = node[0], node.ints("axes", ())
    if not given:
        return () if node.int("noop_with_empty_axes", 0) else tuple(range(x.rank))
    return tuple(sorted({x.axis(axis) for axis in given}))


@infers(*REDUCE_OPS)
def reduce(node: Node) -> Fact:
    x, keeps = node[0].fact, node.int("keepdims")
    axes = reduced_axes(node)
    shape = [1 if i in axes else size for i, size in enumerate(node[0].shape) if keeps or i not in axes]
    is_total = product(shape) == 1 and x.dtype in RANGES and not x.constant
    if is_total and x.elements and len(x.elements) <= _MOST_REDUCED and node.op in _ON_ELEMENTS:
        result = _ON_ELEMENTS[node.op](x.elements)
        # ONNX Runtime adds and multiplies integers in double.
        in_double = (*x.elements, result) if node.options.exact and node.op in _ARITHMETIC else ()
        if (x.dtype is BOOL or fits(result, x.dtype)) and all(fits(dim, DOUBLE) for dim in in_double):
            return facts.tensor(x.dtype, shape, elements=[result])
    if node.op in ("ReduceMin", "ReduceMax") and all(low(node[0].shape[axis]) > 0 for axis in axes):
        fill = x.filler if x.filler == x.filler else None  # ONNX Runtime skips a NaN
        return facts.tensor(x.dtype, shape, fill=fill, bounds=x.bounds)
    return facts.tensor(x.dtype, shape)


@infers("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Fact:
    shape, axis = list(node[0].shape), node[0].axis(node.int("axis"))
    size = shape[axis]
    shape[axis : axis + 1] = [1] * bool(node.int("keepdims"))
    return facts.tensor(INT64, shape, bounds=(0, size - 1) if low(size) > 0 else None)


@infers("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node) -> Fact:
    require(node[0].rank >= 2)
    return facts.tensor(node[0].fact.dtype, (*node[0].shape[:2], *(1,) * (node[0].rank - 2)))
