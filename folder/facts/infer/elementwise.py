"""Ops that work element by element: broadcasting, and arithmetic on symbolic elements."""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType

from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.contents import bounds_of, broadcast_ramp, hull, is_short, ramp_bounds
from folder.facts.evaluation import evaluate_on
from folder.facts.fact import Fact, Ramp, as_ints, whole_elements
from folder.facts.node import Node
from folder.facts.outcomes import known, require
from folder.facts.registry import infers
from folder.ops.traits import BROADCASTING_OPS, UNARY_OPS
from folder.ops.types import BOOL, DOUBLE, FLOAT, INT64, INTEGERS, RANGES
from folder.symbolic import algebra
from folder.symbolic.algebra import at_least, choose, equal, maximum, minimum
from folder.symbolic.dims import Dim, Dims, Product, all_terms, atoms, high, low, total

COMPARISONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Equal": equal,
    "GreaterOrEqual": at_least,
    "LessOrEqual": lambda a, b: at_least(b, a),
    "Greater": lambda a, b: at_least(a, b + 1),
    "Less": lambda a, b: at_least(b, a + 1),
}
_ON_ELEMENTS: dict[str, Callable[..., Dim]] = {
    **COMPARISONS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sum": lambda *dims: total(dims),
    "Min": minimum,
    "Max": maximum,
    "Abs": lambda a: maximum(a, -a),
    "Relu": lambda a: maximum(a, 0),
    "Floor": lambda a: a,
    "Ceil": lambda a: a,
    "Round": lambda a: a,
    "Not": lambda a: 1 - a,
    "And": operator.mul,
    "Or": lambda a, b: 1 - (1 - a) * (1 - b),
    "Xor": lambda a, b: choose(a, 1 - b, b),
    "Where": choose,
}
_BOOLEAN_RESULT = frozenset({*COMPARISONS, "IsInf", "IsNaN"})
_SAFE_MAGNITUDE = {INT64: 2**62, DOUBLE: 2**53}
_ROOM = 2**32  # left for the sizes in a term, so that a large factor, as in a hash, may overflow


def broadcast_shapes(shapes: Sequence[Dims], teacher: Node | None = None) -> Dims:
    """The shape that `shapes` broadcast to. Sizes that cannot be stretched must be equal."""
    if shapes.count(shapes[0]) + (shapes.count(()) if shapes[0] else 0) == len(shapes):
        return shapes[0]
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        result.append(size := algebra.broadcast(*sizes))
        for other in sizes:
            if teacher and other != 1 and other != size and algebra.is_one_only_with(other, size):
                teacher.teach_equal(other, size)
    return tuple(result)


@infers(*UNARY_OPS, *BROADCASTING_OPS)
def elementwise(node: Node) -> Fact:
    inputs = [value.fact for value in node.operands]
    require(inputs and node.opset >= 7)
    typed = inputs[1:] if node.op == "Where" else inputs[:1] if node.op == "Pow" else inputs
    dtype = BOOL if node.op in _BOOLEAN_RESULT else next((fact.dtype for fact in typed if fact.dtype), None)
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    shape = broadcast_shapes(shapes, node) if len(shapes) == len(inputs) else None
    if any(fact.elements is not None for fact in inputs) and is_short(shape):
        elements = _elements(node, inputs, known(shape), dtype)
        if elements is not None:
            return facts.tensor(dtype, shape, elements=elements)
    fill = _fill(node, inputs)
    if dtype not in RANGES or fill is not None:
        return facts.tensor(dtype, shape, fill=fill)
    ramp = _ramp(node.op, inputs, shape) if shape is not None and dtype is INT64 else None
    bounds = ramp_bounds(ramp, known(shape)) if ramp else _bounds(node.op, inputs)
    if not (bounds and all(fits(bound, dtype) for bound in bounds)):
        return facts.tensor(dtype, shape)
    return facts.tensor(dtype, shape, bounds=bounds, ramp=ramp)


def fits(dim: Dim, dtype: DataType | None) -> bool:
    """Whether `dtype` holds the dim exactly. Sizes are far too small to overflow 64 bits; data is not."""
    if dtype is FLOAT:
        return max(-low(dim), high(dim)) <= algebra.FLOAT32_EXACT
    if dtype in RANGES and RANGES[dtype][0] <= low(dim) and high(dim) <= RANGES[dtype][1]:
        return True
    if dtype is None or dtype not in _SAFE_MAGNITUDE:
        return False
    if any(isinstance(atom, Product) for atom in atoms(dim)):
        return False  # its terms are out of seen_type
    magnitude: float = 0
    for monomial, coefficient in all_terms(dim):
        factors = [max(abs(b) for b in (1, atom.low, atom.high) if abs(b) != np.inf) for atom in monomial]
        is_open = any(np.inf in (-atom.low, atom.high) for atom in monomial)
        magnitude += functools.reduce(operator.mul, factors, abs(coefficient)) * (_ROOM if is_open else 1)
    return magnitude <= _SAFE_MAGNITUDE[dtype]


def _function(node: Node, dtype: DataType | None) -> Callable[..., Dim | None] | None:
    if node.op == "Div":
        divide = algebra.truncdiv if dtype in INTEGERS else algebra.exact_quotient
        return lambda a, b: None if b == 0 or (dtype not in INTEGERS and low(b) <= 0) else divide(a, b)
    if node.op == "Mod" and dtype in INTEGERS:
        remainder = algebra.fmod if node.int("fmod") else algebra.mod
        return lambda a, b: None if b == 0 else remainder(a, b)
    return _ON_ELEMENTS.get(node.op)


def _elements(node: Node, inputs: list[Fact], shape: Dims, dtype: DataType | None) -> list[Dim] | None:
    if (function := _function(node, dtype)) is None or all(fact.constant for fact in inputs):
        return None
    sizes, columns = known(as_ints(shape)), []
    for fact in inputs:
        if (elements := whole_elements(fact)) is None:
            return None
        if fact.shape != shape:
            serials = np.arange(len(elements)).reshape(known(fact.static_shape))
            pairs = zip(known(fact.static_shape)[::-1], sizes[::-1], strict=False)
            require(all(old in (1, new) for old, new in pairs))
            elements = tuple(elements[index] for index in np.broadcast_to(serials, sizes).flat)
        columns.append(elements)
    results = [dim for row in zip(*columns, strict=True) if (dim := function(*row)) is not None]
    if len(results) < len(columns[0]):
        return None
    if dtype in RANGES:
        is_picked = dtype is BOOL or node.op in ("Where", "Min", "Max")
        return results if is_picked or all(fits(dim, dtype) for dim in results) else None
    # A float that is 0 may be -0.0 once anything negative is involved.
    is_unsigned = node.op != "Neg" and all(low(dim) >= 0 for column in (*columns, results) for dim in column)
    return results if is_unsigned and all(fits(dim, dtype) for dim in results) else None


def _fill(node: Node, inputs: list[Fact]) -> Array | None:
    if node.op in ("And", "Or"):
        decisive = node.op == "Or"
        if any(fact.fill is not None and fact.fill == decisive for fact in inputs):
            return np.array(decisive)
    if node.op == "Where" and (condition := inputs[0].fill) is not None:
        fill = inputs[1 if condition else 2].fill
        # ONNX Runtime turns a -0.0 that it takes from the first choice into 0.0.
        return None if condition and fill is not None and repr(fill.item()) == "-0.0" else fill
    if any(fact.filler is None and fact.constant is None for fact in inputs):
        return None
    if all(fact.filler is None for fact in inputs):
        return None  # plain constants, which are evaluated whole
    fills = [fact.fill for fact in inputs]
    results = None if any(fill is None for fill in fills) else evaluate_on(node, fills)
    return results[0] if results else None


def _ramp(op: str, inputs: list[Fact], shape: Dims) -> Ramp | None:
    if op not in ("Add", "Sub", "Mul", "Neg") or not any(fact.ramp for fact in inputs):
        return None
    ramps = [ramp for fact in inputs if (ramp := broadcast_ramp(fact, shape))]
    if len(ramps) < len(inputs):
        return None
    if op == "Mul":
        ramp, scale = ramps if all(step == 0 for step in ramps[1].steps) else ramps[::-1]
        if any(step != 0 for step in scale.steps):
            return None
        return Ramp(ramp.start * scale.start, tuple(step * scale.start for step in ramp.steps))
    function = _ON_ELEMENTS[op]
    return Ramp(function(*(ramp.start for ramp in ramps)), tuple(map(function, *(r.steps for r in ramps))))


def _bounds(op: str, inputs: list[Fact]) -> tuple[Dim, Dim] | None:
    if op == "Where":
        return hull(inputs[1:])
    if all(fact.constant or not (fact.bounds or fact.elements) for fact in inputs):
        return None
    bounds = [found for fact in inputs if (found := bounds_of(fact))]
    if len(bounds) < len(inputs):
        return None
    lows, highs = zip(*bounds, strict=True)
    if op in ("Add", "Sum", "Min", "Max", "Relu"):
        return _ON_ELEMENTS[op](*lows), _ON_ELEMENTS[op](*highs)
    if op == "Neg":
        return -highs[0], -lows[0]
    if op == "Sub":
        return lows[0] - highs[1], highs[0] - lows[1]
    if op == "Abs":
        return 0, maximum(highs[0], -lows[0])
    if op == "Equal":
        is_apart = at_least(lows[0], highs[1] + 1) == 1 or at_least(lows[1], highs[0] + 1) == 1
        return (0, 0) if is_apart else None
    if op in COMPARISONS:
        corners = [(lows[0], highs[1]), (highs[0], lows[1])]
        worst, best = corners if op.startswith("Greater") else corners[::-1]
        return (1, 1) if COMPARISONS[op](*worst) == 1 else (0, 0) if COMPARISONS[op](*best) == 0 else None
    return None
