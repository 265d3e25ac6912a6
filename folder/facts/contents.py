"""What is known of a tensor's contents short of a constant: elements, bounds and ramps."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.evaluation import evaluate_on
from folder.facts.fact import MAX_ELEMENTS, Fact, Ramp, as_ints, whole_elements
from folder.facts.node import Node
from folder.ops.types import INTEGERS, RANGES
from folder.symbolic.algebra import maximum, minimum
from folder.symbolic.dims import Dim, Dims, high, low, total

_LARGEST_SCANNED = 1 << 16  # elements of a constant that are read to find its bounds or its ramp
_MOST_COMPARED = 8


def _scannable(fact: Fact) -> Array | None:
    if fact.constant is None or fact.dtype not in RANGES:
        return None
    return fact.constant.array() if 0 < math.prod(fact.static_shape or ()) <= _LARGEST_SCANNED else None


def bounds_of(fact: Fact) -> tuple[Dim, Dim] | None:
    """The least and the greatest that an element of an integer or boolean tensor can be."""
    if fact.dtype not in RANGES:
        return None
    if numbers := as_ints(fact.elements):
        return min(numbers), max(numbers)
    if fact.elements and len(fact.elements) <= _MOST_COMPARED:
        return minimum(*fact.elements), maximum(*fact.elements)
    if fact.bounds or fact.filler is not None:
        return fact.bounds if fact.filler is None else (int(fact.filler), int(fact.filler))
    array = _scannable(fact)
    return None if array is None else (int(array.min()), int(array.max()))


def hull(parts: Sequence[Fact]) -> tuple[Dim, Dim] | None:
    if len(parts) > _MOST_COMPARED or any(part.dtype not in INTEGERS for part in parts):
        return None
    bounds = [found for part in parts if (found := bounds_of(part))]
    if len(bounds) < len(parts):
        return None
    return minimum(*(least for least, _ in bounds)), maximum(*(most for _, most in bounds))


def common_fill(parts: Iterable[Fact]) -> Array | None:
    first = None
    for part in sorted(parts, key=lambda part: part.constant is not None):  # constants cost a read
        fill = part.fill
        if fill is None or (first is not None and fill.tobytes() != first.tobytes()):
            return None
        first = fill
    return first


def ramp_of(fact: Fact) -> Ramp | None:
    """The ramp that an integer tensor is. Along an axis of size 1 the step is 0."""
    if fact.dtype not in INTEGERS or fact.shape is None:
        return None
    if fact.ramp:
        steps = zip(fact.ramp.steps, fact.shape, strict=True)
        return Ramp(fact.ramp.start, tuple(0 if size == 1 else step for step, size in steps))
    if fact.elements:
        return _ramp_of_elements(fact.elements, fact.static_shape or ())
    if (array := _scannable(fact)) is None or max(-int(array.min()), int(array.max())) >= 2**31:
        return None
    gaps: list[Array] = [np.diff(array.astype(np.int64), axis=axis) for axis in range(array.ndim)]
    if any(gap.size and gap.min() != gap.max() for gap in gaps):
        return None
    return Ramp(int(array.flat[0]), tuple(int(gap.flat[0]) if gap.size else 0 for gap in gaps))


def _ramp_of_elements(elements: Dims, shape: Sequence[int]) -> Ramp | None:
    start, run, steps = elements[0], 1, list[Dim]()
    for size in reversed(shape):
        steps.insert(0, elements[run] - start if size > 1 else 0)
        if any(elements[i] - elements[i - run] != steps[0] for i in range(run + 1, run * size)):
            return None
        run *= size
    return Ramp(start, tuple(steps))


def broadcast_ramp(fact: Fact, shape: Dims) -> Ramp | None:
    """The ramp after broadcasting, unless an axis that counts up may or may not be stretched."""
    if (ramp := ramp_of(fact)) is None or fact.shape is None:
        return None
    added = len(shape) - len(fact.shape)
    if any(
        step != 0 and old != new for step, old, new in zip(ramp.steps, fact.shape, shape[added:], strict=True)
    ):
        return None
    return Ramp(ramp.start, (0,) * added + ramp.steps)


def ramp_bounds(ramp: Ramp, shape: Dims) -> tuple[Dim, Dim] | None:
    if not all(low(step) >= 0 or high(step) <= 0 for step in ramp.steps):
        return None
    reaches = [(step * (size - 1), low(step) >= 0) for step, size in zip(ramp.steps, shape, strict=True)]
    down, up = (total(reach for reach, rises in reaches if rises == side) for side in (False, True))
    return ramp.start + down, ramp.start + up


def is_short(shape: Dims | None) -> bool:
    """Whether a tensor of this shape is tracked element by element."""
    sizes = as_ints(shape)
    return sizes is not None and math.prod(sizes) <= MAX_ELEMENTS


def moved_elements(node: Node, data: Sequence[int]) -> list[Dims] | None:
    """The elements of each output of an op that only moves those of its inputs at the positions `data`.

    The evaluator runs the op on the elements' serial numbers, so this serves every such op alike.
    """
    pool: list[Dim] = []
    arrays: list[Array | None] = []
    for position, value in enumerate(node.inputs):
        if value is not None and position in data:
            if (elements := whole_elements(value.fact)) is None:
                return None
            arrays.append(np.arange(len(pool), len(pool) + len(elements)).reshape(as_ints(value.shape) or ()))
            pool += elements
        elif value is None or value.is_constant:
            arrays.append(None if value is None else value.array)
        else:
            return None
    results = evaluate_on(node, arrays)
    return [tuple(pool[index] for index in each.ravel().tolist()) for each in results] if results else None


def selection(node: Node, shape: Dims | None, data: Sequence[int] = (0,), ramp: Ramp | None = None) -> Fact:
    """The fact of a result whose every element is one of those of the inputs at the positions `data`."""
    parts = [node[position].fact for position in data]
    dtype = next((part.dtype for part in parts if part.dtype), None)
    is_tracked = any(part.elements is not None for part in parts) and is_short(shape)
    if is_tracked and (moved := moved_elements(node, data)):
        return facts.tensor(dtype, shape, elements=moved[0])
    return facts.tensor(dtype, shape, fill=common_fill(parts), bounds=hull(parts), ramp=ramp)
