"""Motifs that cut tensors apart, join them and pad them."""

import itertools

import numpy as np

from tests.fuzz.graphs_builder import NUMBERS, TYPES, motif
from tests.fuzz.graphs_shapes import view
from tests.fuzz.graphs_sizes import each_run, first, is_static, mapped, need, replaced
from tests.fuzz.graphs_spelling import END, derived, vector


def _length(size, start, end, step):
    start = max(start, -size) if step < 0 else start  # ONNX clamps this to the first element
    return len(range(size)[start:end:step])


def cut(g, x, cuts):
    """A Slice, by the start, end and step of each axis."""
    starts, ends, steps = zip(*cuts.values(), strict=True)
    shape = [
        mapped(_length, size, *cuts[axis]) if axis in cuts else size for axis, size in enumerate(x.shape)
    ]
    axes = [g.axis(axis, x.rank) for axis in cuts]
    axes = None if axes == list(range(len(axes))) and g.chance(0.5) else axes
    steps = None if set(steps) == {1} and (g.opset < 10 or g.chance(0.5)) else list(steps)
    return g.Slice(x, starts=vector(g, starts), ends=vector(g, ends), axes=axes, steps=steps, gives=shape)


def bounds(g, size):
    def index():
        return g.one_of(0, 1, 2, 3, -1, -2, -9, size, size - 1, size + 1, g.size(), derived(g, size))

    step = g.one_of(1, 1, 1, 1, 2, 3, -1, -2)
    if step < 0:
        return g.one_of(-1, END, index()), g.one_of(-END, -END - 1, index()), step
    return g.one_of(0, 0, index()), g.one_of(END, 2**31 - 1, size, index(), index()), step


@motif(6)
def slices(g):
    x = g.pick(least=1)
    for _ in range(g.one_of(1, 1, 2)):
        axes = g.rng.sample(range(x.rank), min(x.rank, g.one_of(1, 1, 2)))
        x = cut(g, x, {axis: bounds(g, x.shape[axis]) for axis in axes})
    return x


def split(g, x, axis, sizes):
    named = {"split": vector(g, sizes)}
    if len(set(sizes)) == 1 and g.chance(0.4):
        named = {"num_outputs": len(sizes)} if g.opset >= 18 else {}
    shapes = [replaced(x.shape, axis, size) for size in sizes]
    return g.Split(x, axis=g.axis(axis, x.rank), outputs=True, gives=shapes, **named)


def concat(g, parts, axis):
    # Where other dims differ in some run, ONNX Runtime may leave part of the result unwritten.
    need(len({replaced(x.shape, axis) for x in parts}) == 1)
    shape = replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    return g.Concat(*parts, axis=g.axis(axis, len(shape)), gives=shape)


def _pieces(g, x, axis):
    size = x.shape[axis]
    inner = sorted(g.rng.randint(1, max(1, first(size) - 1)) for _ in range(g.one_of(0, 1, 1, 1, 2)))
    edges = g.nearly([0, *dict.fromkeys(inner), size], [0, *inner, size], [0, size // 2, size])
    need(first(size))
    spans = list(itertools.pairwise(edges))
    if g.chance(0.4):
        return split(g, x, axis, [end - start for start, end in spans])
    return [_piece(g, x, axis, start, g.nearly(end, end + 1)) for start, end in spans]


def _piece(g, x, axis, start, end):
    if is_static(start, end) and start < end <= first(x.shape[axis]) and g.chance(0.25):
        return g.Gather(x, list(range(start, end)), axis=axis, gives=replaced(x.shape, axis, end - start))
    return cut(
        g, x, {axis: (start, END if end == x.shape[axis] and g.chance(0.5) else end, g.nearly(1, 1, 2))}
    )


@motif(6)
def cut_and_join(g):
    x = g.pick(least=1) if g.chance(0.6) else g.input(g.one_of(*TYPES), (g.size(), g.one_of(3, 4), 8))
    axis = g.rng.randrange(x.rank)
    parts, way = _pieces(g, x, axis), g.rng.randrange(6)
    if way == 0:
        return parts
    if way == 1:
        return [_squeezed(g, part, axis) for part in g.rng.sample(parts, g.rng.randint(1, len(parts)))]
    if way == 2:
        g.rng.shuffle(parts)
    if way == 3:
        parts.insert(g.rng.randint(0, len(parts)), g.input(x.dtype, replaced(x.shape, axis, g.size())))
    return concat(g, parts, g.nearly(axis, g.rng.randrange(x.rank)))


@motif(2)
def rolls_and_rows(g):
    x = g.input(g.one_of(*TYPES), (g.nearly(3, 2, g.size()), g.nearly(64, 8, g.size()), 2))
    if g.chance(0.5):
        return concat(g, _pieces(g, x, 0)[::-1], 0)
    return [_squeezed(g, part, 0) for part in split(g, x, 0, [1, 1, x.shape[0] - 2])]


def _squeezed(g, x, axis):
    return g.Squeeze(x, axes=[axis], gives=replaced(x.shape, axis)) if first(x.shape[axis]) == 1 else x


@motif(2)
def even_split(g):
    shape, count = g.shape(1, 3), g.one_of(2, 3)
    axis = g.rng.randrange(len(shape))
    if g.chance(0.3):
        x = g.input("float32", shape)
        return g.Split(x, axis=axis, num_outputs=2, outputs=True, gives=[replaced(shape, axis, None)] * 2)
    part = g.input(g.one_of(*TYPES), shape)
    x = (
        concat(g, [part] * count, axis)
        if g.chance(0.5)
        else g.input(part.dtype, replaced(shape, axis, shape[axis] * count))
    )
    return split(g, x, axis, [g.one_of(shape[axis], x.shape[axis] // count)] * count)


@motif(4)
def join_and_cut(g):
    x = g.pick(least=1)
    axis = g.rng.randrange(x.rank)
    for _ in range(g.one_of(1, 1, 2)):
        axis = g.nearly(axis, g.rng.randrange(x.rank))
        parts = [g.input(x.dtype, replaced(x.shape, axis, g.one_of(0, g.size(), g.size()))), x]
        g.rng.shuffle(parts)
        x = concat(g, parts, axis)
    way, edge = g.rng.randrange(5), parts[0].shape[axis]
    if way == 0:
        return split(g, x, axis, [part.shape[axis] for part in parts])
    if way == 1:
        return cut(g, x, {axis: g.one_of((0, edge, 1), (edge, END, 1), (1, 2, 1), (-1, END, 1))})
    if way == 2 and (size := first(x.shape[axis])):
        return g.Gather(x, g.constant(g.rng.randrange(-size, size)), axis=axis, gives=replaced(x.shape, axis))
    return x


@motif(1)
def gather_and_view(g):
    x = g.pick(least=1, most=3)
    axis = g.rng.randrange(x.rank)
    need(size := first(x.shape[axis]))
    indices = g.constant(g.numbers.integers(-1, min(size, 2), g.one_of((), (1,), (4,), (2, 2))))
    return view(g, g.Gather(x, indices, axis=axis, gives=replaced(x.shape, axis, *indices.shape)))


def pad(g, x, before, after, value=None, mode=None):
    shape = [size + a + b for size, a, b in zip(x.shape, before, after, strict=True)]
    need(min(map(first, shape)) >= 0)
    named = {"pads": vector(g, (*before, *after))}
    if g.opset >= 18 and g.chance(0.2):
        axes = [axis for axis in g.rng.sample(range(x.rank), x.rank) if before[axis] != 0 or after[axis] != 0]
        need(axes)
        named = {"pads": vector(g, [side[axis] for side in (before, after) for axis in axes]), "axes": axes}
    return g.Pad(x, constant_value=value, mode=mode, gives=shape, **named)


@motif(2)
def pads(g):
    x, value = g.pick(NUMBERS, least=1, most=3), g.one_of(None, 0.0, 1.0)
    for _ in range(g.one_of(1, 2)):
        amounts = g.one_of((0,), (0, 1, 2), (0, 1, 2), (0, 1, -1), (0, 0, g.size()))
        before, after = ([g.one_of(*amounts) for _ in x.shape] for _ in range(2))
        # ONNX Runtime reads out of bounds where it repeats the edge of what is cropped or empty.
        may_repeat = -1 not in amounts and all(np.min(each_run(size)) > 0 for size in x.shape)
        x = pad(
            g, x, before, after, g.nearly(value, -0.0, 2.0), g.nearly(None, "edge") if may_repeat else None
        )
    return x
