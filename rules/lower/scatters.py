"""Ops that write at indices, as ops that read."""

import math

import numpy as np

from folder.rewriting import (
    FLOATS,
    INT64,
    RANGES,
    Builder,
    Node,
    Value,
    as_ints,
    high,
    is_nonnegative,
    known,
    low,
    lowering,
    op,
    product,
    require,
)
from folder.rules.lower.tensors import from_the_front, places, unsqueezed
from folder.rules.shapes.boxes import coordinates_of, walks_of
from folder.rules.shapes.spellings import computed_sizes, reshaped, reshaped_like, size_of, viewed

_END = RANGES[INT64][1]
_MOST_COMPARISONS = 2**26
# The op that joins an update to an element, the one that joins several updates, and their neutral number.
_REDUCTIONS = {
    "add": ("Add", "ReduceSum", 0),
    "mul": ("Mul", "ReduceProd", 1),
    "max": ("Max", "ReduceMax", -math.inf),
    "min": ("Min", "ReduceMin", math.inf),
}


@lowering(op.ScatterND("x", "indices", "updates"))
def spell_slice_assignment(build: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    """A ScatterND at a grid of ranges puts the updates between slices of the rest, axis by axis."""
    walks, reduction = walks_of(coordinates_of(indices), indices.shape[:-1]), node.text("reduction", "none")
    box = viewed(build, updates, (*(walk.length for walk in walks), *x.shape[len(walks) :]), [x, updates])
    whole, rims = x, []
    for axis, (first, length, _) in enumerate(walks):
        if is_wrapped := high(first + length) <= 0 and low(first) < 0:
            first += x.shape[axis]
        if (first, length) == (0, x.shape[axis]):
            continue
        require(low(first) >= 0 or (is_wrapped and low(indices.size) > 0))
        is_told = not (is_wrapped or isinstance(first, int))
        start = _first_index(build, indices, axis) if is_told else computed_sizes(build, (first,), [x])
        end = build.Add(start, build.Gather(build.Shape(box), [axis]))
        fits = is_nonnegative(x.shape[axis] - first - length)
        before, x, after = (
            build.Slice(x, starts=a, ends=b, axes=[axis])
            for a, b in (([0], start), (start, end), (end, [_END]))
        )
        if not fits and any(low(walk.length) <= 0 for at, walk in enumerate(walks) if at != axis):
            # Where there are no indices, none is out of range.
            box = build.Slice(box, starts=[0], ends=build.Gather(build.Shape(x), [axis]), axes=[axis])
        rims.append((axis, before, after))
    if reduction in ("max", "min") and x.dtype in FLOATS:
        build.may_round()
    box = box if reduction == "none" else build.make(known(_REDUCTIONS.get(reduction))[0], x, box)[0]
    for axis, before, after in reversed(rims):
        box = build.Concat(before, box, after, axis=axis)
    return box if box.shape == whole.shape else reshaped_like(build, box, whole)  # so the sizes stay known


def _first_index(build: Builder, indices: Value, axis: int) -> Value:
    """Its coordinate on an axis, as a vector; 0 if there are no indices."""
    column = build.Reshape(build.Gather(indices, [axis], axis=indices.rank - 1), [-1])
    return build.Gather(build.Concat(column, [0], axis=0), [0])


@lowering(op.ScatterND("x", "indices", "updates"))
def spell_scatter_nd(build: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    """Any other ScatterND gives each row of the flattened axes its own update, if it has one."""
    (depth,), count = known(as_ints(indices.shape[-1:])), product(indices.shape[:-1])
    rows = reshaped(build, x, (product(x.shape[:depth]), *x.shape[depth:]), [x])
    updates = reshaped(build, updates, (count, *x.shape[depth:]), [indices, x])
    sizes = as_ints(x.shape[:depth])
    if indices.is_constant and sizes and node.text("reduction", "none") == "none":
        require(math.prod(sizes) <= _MOST_COMPARISONS)
        winners = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
        coordinates = tuple(indices.array.reshape(-1, depth).T)
        require(all(((-size <= at) & (at < size)).all() for at, size in zip(coordinates, sizes, strict=True)))
        winners[coordinates] = winners.size + np.arange(len(coordinates[0]))
        return reshaped_like(build, build.Gather(build.Concat(rows, updates, axis=0), winners.ravel()), x)
    require(depth)
    targets, table = None, reshaped(build, indices, (count, depth), [indices])
    for axis in range(depth):
        index = from_the_front(build, build.Gather(table, axis, axis=1), size := size_of(build, x, axis))
        targets = index if targets is None else build.Add(build.Mul(targets, size), index)
    return reshaped_like(build, _scattered(build, node, rows, known(targets), updates, 0), x)


@lowering(op.ScatterElements("x", "indices", "updates"))
def spell_scatter_elements(build: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    """A ScatterElements compares each place along its axis with the indices there."""
    axis = x.axis(node.int("axis"))
    targets = from_the_front(build, indices, size_of(build, x, axis))
    if any(size != x.shape[at] for at, size in enumerate(indices.shape) if at != axis):
        gaps = build.Mul(
            build.Sub(build.Shape(x), build.Shape(indices)), [int(at != axis) for at in range(x.rank)]
        )
        pads = build.Concat([0] * x.rank, gaps, axis=0)
        targets, updates = build.Pad(targets, pads=pads, constant_value=-1), build.Pad(updates, pads=pads)
    return _scattered(build, node, x, targets, updates, axis)


def _one_longer(build: Builder, x: Value, axis: int, fill: int) -> Value:
    return build.Pad(x, pads=[int(at == x.rank + axis) for at in range(2 * x.rank)], constant_value=fill)


def _scattered(build: Builder, node: Node, x: Value, targets: Value, updates: Value, axis: int) -> Value:
    """`targets` are of the shape of the updates, or a vector for whole rows. The last of equal ones wins."""
    require(low(targets.size * x.shape[axis]) <= _MOST_COMPARISONS)
    trailing, reduction = targets.rank - axis - 1, node.text("reduction", "none")
    if low(targets.shape[axis]) <= 0:  # older releases of ONNX Runtime cannot reduce an empty axis
        targets = _one_longer(build, targets, axis, -1)
        updates = updates if reduction == "none" else _one_longer(build, updates, axis, 0)
    own = places(build, x, axis, trailing + 1)
    is_hit = build.Equal(own, build.Unsqueeze(targets, axes=[axis]))
    if reduction == "none":
        later = build.Add(places(build, targets, axis, trailing), size_of(build, x, axis))
        winners = build.ReduceMax(build.Where(is_hit, later, own), axes=[axis + 1], keepdims=0)
        pick = "Gather" if targets.rank == 1 else "GatherElements"
        return build.make(pick, build.Concat(x, updates, axis=axis), winners, axis=axis)[0]
    join, reduce, neutral = known(_REDUCTIONS.get(reduction))
    if x.dtype in FLOATS:
        build.may_round()
    else:
        neutral = min(max(neutral, known(RANGES.get(x.dtype))[0]), RANGES[x.dtype][1])
    is_hit = unsqueezed(build, is_hit, range(is_hit.rank, x.rank + 1))
    terms = build.Where(is_hit, build.Unsqueeze(updates, axes=[axis]), neutral)
    return build.make(join, x, build.make(reduce, terms, axes=[axis + 1], keepdims=0)[0])[0]


@lowering(op.TensorScatter("cache", "update", "starts"))
def spell_tensor_scatter(
    build: Builder, node: Node, cache: Value, update: Value, starts: Value | None
) -> Value:
    """A TensorScatter picks each row from the cache or from the update, by its distance from the start."""
    axis = cache.axis(node.int("axis"))
    room, count = size_of(build, cache, axis), size_of(build, update, axis)
    if starts is None:
        rest = build.Slice(cache, starts=build.Unsqueeze(count, axes=[0]), ends=[_END], axes=[axis])
        return build.Concat(update, rest, axis=axis)
    is_shared = starts.shape == (1,)
    own = places(build, cache, axis, 0 if is_shared else cache.rank - axis - 1)
    distance = build.Sub(own, starts if is_shared else build.Unsqueeze(starts, axes=range(1, cache.rank)))
    if node.text("mode") == "circular":
        distance = build.Mod(distance, room)
    is_new = build.And(build.Greater(distance, -1), build.Less(distance, count))
    winners, both = (
        build.Where(is_new, build.Add(distance, room), own),
        build.Concat(cache, update, axis=axis),
    )
    if is_shared:
        return build.Gather(both, winners, axis=axis)
    return build.GatherElements(both, build.Expand(winners, build.Shape(cache)), axis=axis)
