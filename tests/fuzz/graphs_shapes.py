"""Motifs of shape code and the ops that read it: views, broadcasts, ranges and grids of indices."""

import numpy as np

from tests.fuzz.graphs_builder import COMPARISONS, NUMBERS, REALS, motif
from tests.fuzz.graphs_sizes import broadcast, combine, each_run, first, is_static, need, product, replaced
from tests.fuzz.graphs_spelling import (
    condition,
    counting,
    derived,
    entry,
    expand,
    filled,
    reshape,
    scalar,
    shape_of,
    unsqueeze,
    vector,
)


def view(g, x):
    """One of Reshape, Squeeze, Unsqueeze and Flatten."""
    shape, way = x.shape, g.rng.randrange(8)
    ones = [axis for axis, size in enumerate(shape) if size == 1 or (first(size) == 1 and g.chance(0.5))]
    axis = g.rng.randint(0, x.rank)
    if way < 2 and ones:
        axes = g.rng.sample(ones, g.rng.randint(1, len(ones)))
        axes = axes if g.opset >= 11 else sorted(axes)  # as ONNX's inference then needs them
        kept = [size for axis, size in enumerate(shape) if axis not in axes]
        is_implied = len(axes) == len(ones) and is_static(*shape) and g.chance(0.3)
        return g.Squeeze(x, axes=None if is_implied else [g.axis(a, x.rank) for a in axes], gives=kept)
    if (way < 3 or not shape) and x.rank < 5:
        return unsqueeze(g, x, g.rng.sample(range(x.rank + (count := g.one_of(1, 1, 2))), count))
    if way == 3:
        return g.Flatten(x, axis=axis, gives=(product(shape[:axis]), product(shape[axis:])))
    axis = min(axis, x.rank - 1)
    if way == 4:
        return reshape(g, x, (*shape[:axis], product(shape[axis : axis + 2]), *shape[axis + 2 :]))
    if way < 7 and (factors := _factors(g, shape[axis])):
        return reshape(g, x, replaced(shape, axis, *factors))
    return reshape(g, x, g.one_of(shape, tuple(g.rng.sample(shape, x.rank))))


def _factors(g, size):
    if (formula := getattr(size, "formula", None)) and formula[0] == "Mul":
        return g.one_of(formula[1:], formula[:0:-1])
    return g.one_of((2, size // 2), (size // 2, 2)) if first(size) % 2 == 0 else None


def transpose(g, x):
    perm = g.rng.sample(range(x.rank), x.rank)
    is_implied = perm == sorted(perm, reverse=True) and g.chance(0.5)
    return g.Transpose(x, perm=None if is_implied else perm, gives=[x.shape[axis] for axis in perm])


def pointwise(g, x):
    if x.dtype == "bool":
        return g.Not(x)
    if g.chance(0.5):
        return g.op(g.one_of("Neg", "Abs", "Relu", "Identity"), x)
    number = g.constant(np.full(g.nearly((), (1,), (1, 1)), g.one_of(2, 3, 1)), x.dtype)
    return g.either_way(g.one_of("Add", "Sub", "Mul", "Max", "Min"), x, number)


@motif(9)
def moves(g):
    x = g.pick()
    for step in g.rng.choices((view, transpose, pointwise), (6, 2, 1.5), k=g.rng.randint(1, 4)):
        x = step(g, x)
    return x


@motif(6)
def regrouping(g):
    """Symbolic dims change places and merge, which tests each spelling of a target where one is 0."""
    x = g.input("float32", [g.one_of(*g.symbols, 2) for _ in range(g.one_of(2, 3, 3))])
    for _ in range(g.one_of(1, 2)):
        sizes = g.rng.sample(x.shape, x.rank)
        start = g.rng.randrange(x.rank)
        sizes[start : start + 2] = g.one_of(sizes[start : start + 2], [product(sizes[start : start + 2])])
        x = reshape(g, x, tuple(sizes), allowzero=g.chance(0.6))
    return x


@motif(2)
def merge_transpose_split(g):
    x = g.pick(least=3)
    axis = g.rng.randrange(x.rank - 1)
    groups = [(size,) for size in x.shape]
    groups[axis : axis + 2] = [x.shape[axis : axis + 2]]
    perm = g.rng.sample(range(len(groups)), len(groups))
    y = reshape(g, x, tuple(map(product, groups)))
    y = g.Transpose(y, perm=perm, gives=[y.shape[axis] for axis in perm])
    return reshape(g, y, tuple(size for axis in perm for size in g.nearly(groups[axis], groups[axis][::-1])))


def _broadcast_operand(g, dtype, shape):
    way = g.rng.randrange(7)
    if way < 2:
        x = g.input(dtype, g.narrowed(shape))
        if way:
            x = expand(g, x, broadcast(x.shape, g.narrowed(shape)))
        return expand(g, x, broadcast(x.shape, shape))
    if way < 4:
        return filled(g, shape, g.one_of(0, 1, 1, 2, -0.0), dtype)
    if way == 4:
        return unsqueeze(g, g.input(dtype, shape[1:]), [0])
    return g.input(dtype, shape) if way == 5 else g.weight(dtype, shape)


@motif(8)
def broadcasting(g):
    x = g.pick(smooth=True)
    shape = g.nearly(x.shape, (g.size(), *x.shape), tuple(g.size() if n == 1 else n for n in x.shape))
    other = _broadcast_operand(g, x.dtype, g.one_of(shape, g.narrowed(shape)))
    other = pointwise(g, other) if g.chance(0.25) else other
    if g.chance(0.25):
        return g.Where(_broadcast_operand(g, "bool", g.narrowed(shape)), *g.rng.sample((x, other), 2))
    ops = (
        ("And", "Or", "Xor")
        if x.dtype == "bool"
        else ("Add", "Mul", "Sub", "Min", "Max", "Sum", *COMPARISONS)
    )
    return g.either_way(g.one_of(*ops), x, other)


@motif(1)
def arithmetic_on_a_fill(g):
    return pointwise(
        g, filled(g, (g.one_of(*g.symbols), *g.shape(0, 2)), g.one_of(0, 1, 3), g.one_of(*NUMBERS))
    )


@motif(3)
def stretching(g):
    x = g.pick(most=3)
    if g.chance(0.5):
        repeats = [g.size() if g.chance(0.6 if size == 1 else 0.15) else 1 for size in x.shape]
        need(repeats)
        return g.Tile(x, vector(g, repeats), gives=[a * b for a, b in zip(x.shape, repeats, strict=True)])
    added = g.one_of((), (1,), (1, 1), (g.size(),))
    y = expand(g, x, (*added, *(g.size() if size == 1 else size for size in x.shape)))
    return pointwise(g, y) if g.chance(0.5) else y


@motif(5)
def sizes_as_data(g):
    sizes = [g.one_of(g.size(), derived(g, g.size())) for _ in range(g.rng.randint(1, 3))]
    x = g.Concat(*(entry(g, size) for size in sizes), axis=0, gives=(len(sizes),))
    for _ in range(g.rng.randint(0, 3)):
        x = _on_integers(g, x)
    return x


def _on_integers(g, x):
    def other():
        return g.cast(scalar(g, g.size()), x.dtype) if g.chance(0.5) else g.one_of(0, 1, 2, -1, 3, 100)

    way = g.rng.randrange(9)
    if way == 0 or x.dtype == "bool":
        return g.cast(x, g.one_of("int32", "int64", "int8", "uint8", "bool", "uint64"))
    if way == 1:
        quotient = g.Div(g.cast(x, g.one_of("float32", "float64")), g.one_of(1, 2, 4, -2))
        whole = g.op(g.one_of("Floor", "Ceil", "Identity", "Neg"), quotient)
        return whole if g.chance(0.3) else g.cast(whole, "int64")
    if way == 2:
        return g.either_way(g.one_of(*COMPARISONS), x, other())
    if way == 3:
        return g.Where(g.op(g.one_of(*COMPARISONS), x, other()), *g.rng.sample((x, other()), 2))
    if way == 4:
        return g.op(g.one_of("Abs", "Neg", "Sign"), x) if g.chance(0.5) else g.Clip(x, other(), other())
    if way == 5:
        return g.op(g.one_of("ReduceProd", "ReduceSum", "ReduceMax", "ReduceMin"), x, keepdims=0, gives=())
    if way == 6 and "int" in x.dtype:
        divisor = g.one_of(2, 3, -2)
        return g.Div(x, divisor) if g.chance(0.5) else g.Mod(x, divisor, fmod=g.one_of(0, 1))
    if way == 7 and x.dtype == "int64" and g.chance(0.2):
        return g.Less(g.op(g.one_of("Mul", "Add"), x, g.one_of(2**61, 2**63 - 2)), 0)
    return g.either_way(g.one_of("Add", "Sub", "Mul", "Min", "Max"), x, other())


@motif(4)
def ranges(g):
    def one():
        start, limit, step = (
            g.nearly(0, 1, -2, g.size()),
            g.nearly(g.size(), derived(g, g.size())),
            g.nearly(1, 2, 3),
        )
        return counting(g, limit, start, -step) if g.chance(0.15) else counting(g, start, limit, step)

    x = one()
    if g.chance(0.2):
        return [x, counting(g, 0, x.shape[0])]
    if g.chance(0.2):
        rest = counting(g, g.nearly(x.shape[0], 0), x.shape[0] + g.size())
        x = g.Concat(x, rest, axis=0, gives=(x.shape[0] + rest.shape[0],))
    if g.chance(0.4):
        x = g.op(g.one_of("Add", "Sub", "Mul", *COMPARISONS), unsqueeze(g, x, [1]), one())
    for _ in range(g.rng.randint(0, 2)):
        x = g.one_of(_on_integers, _on_integers, view, transpose)(g, x)
    return x


@motif(2)
def lookups(g):
    shape, dtype = (g.one_of(*g.symbols), *g.shape(0, 1)), g.one_of(*NUMBERS)
    indices = filled(g, shape, g.one_of(0, 1, -1), "int64")
    rows = g.Gather(g.weight(dtype, (3, 2)), indices, gives=(*shape, 2))
    return g.either_way("Add", g.input(dtype, g.nearly(rows.shape, g.narrowed(rows.shape))), rows)


def _walk(g, size):
    """Indices along an axis: all of them, or nearly."""
    way = g.rng.randrange(10)
    if way < 6:
        return counting(g, 0, size)
    if way == 6:
        return counting(g, size - 1, -1, -1) if g.chance(0.5) else counting(g, 0 - size, 0)
    start = g.nearly(0, 1) if way < 9 else 1
    return counting(g, start, g.one_of(combine("Min", size, g.size()), size - 1, size))


@motif(2)
def gather_by_range(g):
    x = g.pick(least=1, most=3)
    axis = g.rng.randrange(x.rank)
    indices = _walk(g, x.shape[axis])
    for _ in range(g.one_of(0, 0, 1, 2)):
        indices = g.one_of(view, view, transpose)(g, indices)
    return g.Gather(x, indices, axis=g.axis(axis, x.rank), gives=replaced(x.shape, axis, *indices.shape))


def _grid(g, sizes):
    """An index tensor for each size, along an axis of its own, and the shape that they broadcast to."""
    rank = len(sizes) + g.chance(0.3)
    places = g.rng.sample(range(rank), len(sizes))
    parts = []
    for size, place in zip(sizes, g.nearly(sorted(places), places), strict=True):
        others = [axis for axis in range(rank) if axis != place]
        parts.append(unsqueeze(g, _walk(g, size), others) if others else _walk(g, size))
    return parts, broadcast(*(part.shape for part in parts))


@motif(3)
def gather_flat(g):
    x = (
        g.pick(least=2, most=2)
        if g.chance(0.4)
        else g.input("float32", (g.one_of(2, 3), g.one_of(3, g.size())))
    )
    (rows, columns), shape = _grid(g, x.shape)
    indices = g.either_way("Add", g.Mul(rows, scalar(g, g.nearly(x.shape[1], 1, x.shape[0]))), columns)
    size = product(x.shape)
    flat = g.Flatten(x, axis=2, gives=(size, 1)) if g.chance(0.5) else reshape(g, x, (size,))
    return g.Gather(flat, indices, gives=(*shape, *flat.shape[1:]))


@motif(1)
def gather_leading_columns(g):
    """`mask[rows, columns]`, as exporters write it."""
    height, width, taken = g.one_of(2, 3), g.size(), g.size()
    flat = g.Flatten(g.input("float32", (height, width)), axis=2, gives=(height * width, 1))
    rows, columns = unsqueeze(g, counting(g, 0, height), [1]), counting(g, 0, combine("Min", width, taken))
    indices = g.either_way("Add", g.Mul(rows, scalar(g, g.nearly(width, taken))), columns)
    return g.Gather(flat, indices, gives=(*indices.shape, 1))


@motif(4)
def index_by_grid(g):
    x = g.pick(least=1, most=3)
    depth = g.rng.randint(1, x.rank)
    parts, shape = _grid(g, x.shape[:depth])
    columns = [unsqueeze(g, expand(g, part, shape) if depth > 1 else part, [len(shape)]) for part in parts]
    indices = g.Concat(*columns, axis=-1, gives=(*shape, depth))
    taken = (*shape, *x.shape[depth:])
    if g.chance(0.5):
        return g.GatherND(x, indices, gives=taken)
    return g.ScatterND(x, indices, g.input(x.dtype, taken), reduction=g.nearly(None, "add"))


@motif(2)
def gather_by_data(g):
    x = g.pick(least=1)
    least = max(1, min(each_run(x.shape[0])))
    dtype, shape = g.one_of("int32", "int64"), g.shape(0, 2)
    indices = g.input(dtype, shape, lambda shape, _: g.numbers.integers(-least, least, shape, dtype))
    indices = g.cast(indices, g.one_of("int64", "int64", "int32"))
    if g.chance(0.5):
        return g.GatherND(x, unsqueeze(g, indices, [len(shape)]), gives=(*shape, *x.shape[1:]))
    return g.Gather(x, indices, gives=(*shape, *x.shape[1:]))


@motif(1)
def sizes_from_data(g):
    x = g.pick(least=1, most=2, smooth=True)
    if g.chance(0.5):
        return g.NonZero(x, gives=(x.rank, None))
    chosen = g.Where(condition(g), entry(g, g.size()), entry(g, g.size()))
    return g.Expand(g.constant(1, g.one_of(*REALS)), chosen, gives=(None,))


@motif(3)
def read_last_shape(g):
    """Turns a wrong inferred size into a wrong output."""
    need(g.results and (x := g.results[-1]).rank)
    shape, way = shape_of(g, x), g.rng.randrange(4)
    if way == 0:
        return g.op(g.one_of("Sub", *COMPARISONS), shape, entry(g, g.size()))
    if way == 1:
        return g.Expand(g.constant(1, "float32"), shape, gives=x.shape)
    return g.Size(x, gives=()) if way == 2 else shape
