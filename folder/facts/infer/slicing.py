"""Ops that cut or join along axes: Slice, Split, Concat and Pad."""

from typing import NamedTuple

from folder.facts import fact as facts
from folder.facts.contents import common_fill, hull, is_short, moved_elements, ramp_of, selection
from folder.facts.fact import MAX_ELEMENTS, Fact, Ramp
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.registry import infers
from folder.facts.value import Ints
from folder.symbolic.algebra import at_least, ceildiv, choose, floordiv, maximum, minimum
from folder.symbolic.dims import Dim, Dims, high, key_of, low, total, within

_BEYOND_ANY_SIZE = 2**62
_INT32_MAX = 2**31 - 1  # ONNX Runtime reads this end, too, as "to the end"


class Cut(NamedTuple):
    """What a Slice takes along one axis. `first` means nothing where `length` is 0."""

    first: Dim
    length: Dim
    step: int


def _cut(size: Dim, start: Dim, end: Dim, step: int) -> Cut:
    def position(index: Dim) -> Dim:
        return choose(at_least(index, 0), index, index + size)

    runs_to_end = isinstance(end, int) and (end >= _BEYOND_ANY_SIZE or end == _INT32_MAX)
    from_front, to_front = (high(index) <= -_BEYOND_ANY_SIZE for index in (start, end))
    if step > 0:
        first = 0 if from_front else size if low(start) >= _BEYOND_ANY_SIZE else maximum(position(start), 0)
        stop = size if runs_to_end else 0 if to_front else minimum(position(end), size)
        return Cut(first, ceildiv(maximum(stop - first, 0), step), step)
    require(step and not runs_to_end)  # the spec and ONNX Runtime disagree there
    first = size - 1 if low(start) >= _BEYOND_ANY_SIZE else 0 if from_front else maximum(position(start), 0)
    first = minimum(first, size - 1)
    stop = -1 if to_front else maximum(position(end), -1)
    return Cut(first, ceildiv(maximum(first - stop, 0), -step), step)


def sliced_axes(node: Node) -> Ints:
    x = node[0]
    given = node.ints("axes") if node.has("axes") else range(len(node.dims("starts")))
    axes = tuple(x.axis(axis) for axis in given)
    require(len(set(axes)) == len(axes))
    return axes


def cuts(node: Node) -> dict[int, Cut]:
    """What a Slice takes along each axis that it names."""
    shape, axes = node[0].shape, sliced_axes(node)
    starts, ends, steps = node.dims("starts"), node.dims("ends"), node.ints("steps", (1,) * len(axes))
    require(len(axes) == len(starts) == len(ends) == len(steps))
    return {axis: _cut(shape[axis], starts[i], ends[i], steps[i]) for i, axis in enumerate(axes)}


@infers("Slice")
def slice_(node: Node) -> Fact:
    x = node[0].fact
    if x.shape is None:
        return selection(node, None)
    try:
        taken = cuts(node)
    except Undecided:
        return selection(node, _cut_somehow(node, x.shape))
    shape = tuple(taken[axis].length if axis in taken else size for axis, size in enumerate(x.shape))
    if x.elements is not None and len(shape) == 1 and taken:
        first, count, step = taken[0]
        if isinstance(first, int) and isinstance(count, int):
            return facts.tensor(x.dtype, shape, elements=[x.elements[first + i * step] for i in range(count)])
    if ramp := ramp_of(x):
        start = ramp.start + total(cut.first * ramp.steps[axis] for axis, cut in taken.items())
        ramp = Ramp(
            start, tuple(s * taken[axis].step if axis in taken else s for axis, s in enumerate(ramp.steps))
        )
    return selection(node, shape, ramp=ramp)


def _cut_somehow(node: Node, shape: Dims) -> Dims:
    try:
        axes = sliced_axes(node)
    except Undecided:
        axes = tuple(range(len(shape)))
    return tuple(node.fresh(0, high(size)) if axis in axes else size for axis, size in enumerate(shape))


def split_sizes(node: Node) -> Dims:
    size, count = node[0].shape[node[0].axis(node.int("axis"))], len(node.raw.outputs)
    if node.has("split"):
        sizes = node.dims("split")
        require(len(sizes) == count and all(high(part) >= 0 for part in sizes))
        return tuple(within(part, 0) for part in sizes)
    if not node.has("num_outputs"):
        require(not isinstance(size, int) or size % count == 0)
        return (floordiv(size, count),) * count
    chunk = ceildiv(size, count)
    last = size - chunk * (count - 1)
    require(node.int("num_outputs") == count and high(last) > 0)
    return (*(chunk,) * (count - 1), within(last, 0))


@infers("Split")
def split(node: Node) -> list[Fact]:
    x, axis = node[0].fact, node[0].axis(node.int("axis"))
    shape, sizes = known(x.shape), split_sizes(node)
    node.teach_equal(total(sizes), shape[axis])
    require(not isinstance(gap := total(sizes) - shape[axis], int) or not gap)
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    if x.elements is not None and (moved := moved_elements(node, (0,))):
        return [facts.tensor(x.dtype, part, elements=each) for part, each in zip(shapes, moved, strict=True)]
    return [facts.tensor(x.dtype, part, fill=x.filler, bounds=x.bounds) for part in shapes]


@infers("Concat")
def concat(node: Node) -> Fact:
    parts = [value.fact for value in node.operands]
    shapes = [part.shape for part in parts if part.shape is not None]
    require(shapes and all(len(shape) == len(shapes[0]) for shape in shapes))
    rank, axis = len(shapes[0]), node.int("axis")
    require(-rank <= axis < rank)
    axis %= rank
    is_complete = len(shapes) == len(parts)
    length = total(shape[axis] for shape in shapes) + (0 if is_complete else node.fresh())
    if rank == 1 and all(part.elements is not None for part in parts) and high(length) <= MAX_ELEMENTS:
        return facts.tensor(parts[0].dtype, (length,), elements=[e for p in parts for e in p.elements or ()])
    # ONNX Runtime does not look at the other dims of an empty operand, and users count on that.
    solid = [shape for shape in shapes if low(shape[axis]) > 0]
    before, after = (
        [_common_size(node, [s[i] for s in solid], [s[i] for s in shapes], is_complete) for i in side]
        for side in (range(axis), range(axis + 1, rank))
    )
    joined = (*before, length, *after)
    if is_short(joined):
        return selection(node, joined, range(len(parts)))
    dtype = next((part.dtype for part in parts if part.dtype), None)
    ramp = _joined_ramp(parts, axis) if len(parts) == 2 and any(part.ramp for part in parts) else None
    return facts.tensor(dtype, joined, fill=common_fill(parts), bounds=hull(parts), ramp=ramp)


def _joined_ramp(parts: list[Fact], axis: int) -> Ramp | None:
    """The ramp of two parts, where the second carries on from the first."""
    first, second = map(ramp_of, parts)
    if first is None or second is None:
        return None
    length, step = known(parts[0].shape)[axis], second.steps[axis]
    steps = (*first.steps[:axis], step if high(length) <= 1 else first.steps[axis], *first.steps[axis + 1 :])
    is_seamless = steps == second.steps and first.start + step * length == second.start
    return Ramp(first.start, steps) if is_seamless else None


def _common_size(node: Node, binding: list[Dim], every: list[Dim], is_complete: bool) -> Dim:
    if not binding:
        return every[0] if is_complete and len(set(every)) == 1 else node.fresh()
    simplest = min(binding, key=lambda size: (not isinstance(size, int), len(key_of(size))))
    for size in binding:
        node.teach_equal(size, simplest)
    return simplest


def pad_amounts(node: Node) -> tuple[Dims, Dims]:
    """What a Pad adds before and after each axis of its input."""
    x, pads = node[0], node.dims("pads")
    axes = [x.axis(axis) for axis in node.ints("axes", tuple(range(x.rank)))]
    require(len(pads) == 2 * len(axes) and len(set(axes)) == len(axes))
    before, after = (dict(zip(axes, side, strict=True)) for side in (pads[: len(axes)], pads[len(axes) :]))
    return tuple(before.get(i, 0) for i in range(x.rank)), tuple(after.get(i, 0) for i in range(x.rank))


@infers("Pad")
def pad(node: Node) -> Fact:
    sizes = [size + a + b for size, a, b in zip(node[0].shape, *pad_amounts(node), strict=True)]
    require(all(high(size) >= 0 for size in sizes))
    return facts.tensor(node[0].fact.dtype, [within(size, 0) for size in sizes])
