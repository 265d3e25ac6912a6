"""Shape code: the many ways in which exporters compute a size or a list of sizes."""

import functools

import numpy as np
from onnx import numpy_helper

from tests.fuzz.graphs_builder import COMPARISONS
from tests.fuzz.graphs_sizes import combine, each_run, first, is_static, mapped, need, product

END = 2**63 - 1


def _shape_code(function):
    @functools.wraps(function)
    def spelled(g, *arguments):
        before, g.is_spelling = g.is_spelling, True
        try:
            return function(g, *arguments)
        finally:
            g.is_spelling = before

    return spelled


def shape_of(g, x):
    return g.Shape(x, gives=(x.rank,))


@_shape_code
def entry(g, size):
    """The size as a vector of one int64."""
    if size in g.spelled and g.chance(0.5):
        return g.spelled[size]
    g.spelled[size] = spelled = _entry(g, size)
    is_small = abs(first(size)) < 2**24  # ONNX Runtime merges Casts, which shows on larger numbers
    return _detour(g, spelled) if is_small and g.chance(0.08) else spelled


def _entry(g, size):
    holders = [x for x in g.tensors if size in x.shape]
    if is_static(size) and not (holders and g.chance(0.2)):
        return g.constant([size])
    if getattr(size, "formula", None) and not (holders and g.chance(0.5)):
        op, a, b = size.formula
        if g.chance(0.3):
            return g.Unsqueeze(g.op(op, scalar(g, a), scalar(g, b)), axes=[0], gives=(1,))
        return g.op(op, entry(g, a), entry(g, b))
    if not holders or g.chance(0.03):
        return g.input("int64", (1,), lambda _, run: np.array([each_run(size)[run]]))
    x = g.rng.choice(holders)
    axis = g.rng.choice([axis for axis, other in enumerate(x.shape) if other == size])
    way = g.rng.randrange(4)
    if way == 0 and g.opset >= 15:
        return g.Shape(x, start=g.axis(axis, x.rank), end=axis + 1, gives=(1,))
    if way == 1:
        return g.Slice(shape_of(g, x), starts=[g.axis(axis, x.rank)], ends=[axis + 1], gives=(1,))
    if way == 2:
        return g.Gather(shape_of(g, x), [g.axis(axis, x.rank)], gives=(1,))
    return g.Unsqueeze(g.Gather(shape_of(g, x), g.axis(axis, x.rank), gives=()), axes=[0], gives=(1,))


def _detour(g, x):
    """Ops that give their operand back."""
    way = g.rng.randrange(5)
    if way < 2:
        return g.cast(g.cast(x, g.one_of("int32", "int32", "float32", "float64")), "int64")
    if way == 2:
        return g.cast(g.op(g.one_of("Floor", "Ceil"), g.Div(g.cast(g.Mul(x, 2), "float32"), 2)), "int64")
    if way == 3:
        return g.Where(g.Equal(x, -7), 1, x)
    return g.Sub(g.Add(x, other := entry(g, g.size())), other)


@_shape_code
def scalar(g, size):
    return g.constant(size) if is_static(size) else g.Squeeze(entry(g, size), axes=[0], gives=())


@_shape_code
def vector(g, sizes):
    """A list where all are numbers, which any opset takes; else most often a Concat."""
    sizes = tuple(sizes)
    if not sizes or (is_static(*sizes) and g.chance(0.7)):
        return list(sizes)
    holders = [x for x in g.tensors if x.shape == sizes]
    if holders and g.chance(0.5):
        return shape_of(g, g.rng.choice(holders))
    parts = [entry(g, size) for size in sizes]
    if g.chance(0.1):
        return g.cast(g.Concat(*(g.cast(x, "int32") for x in parts), axis=0, gives=(len(sizes),)), "int64")
    return g.Concat(*parts, axis=0, gives=(len(sizes),))


def derived(g, size):
    """A size that follows from `size`, and may be negative."""
    for _ in range(g.one_of(1, 1, 2, 3)):
        op = g.one_of("Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max")
        other = g.one_of(1, 2, 3, 4, -2) if op in ("Div", "Mod") and g.chance(0.85) else g.size()
        size = combine(op, other, size) if op == "Sub" and g.chance(0.3) else combine(op, size, other)
    return size


@_shape_code
def condition(g):
    """A test on sizes, as a vector of one bool."""
    size = g.one_of(*g.symbols)
    test = g.op(g.one_of(*COMPARISONS), entry(g, g.nearly(size, derived(g, size))), entry(g, g.size()))
    if g.chance(0.2):
        return g.op(g.one_of("And", "Or", "Xor"), test, condition(g))
    return g.Not(test) if g.chance(0.2) else test


def reshape(g, x, shape, allowzero=False):
    target, allowzero = list(shape), g.opset >= 14 and (allowzero or g.chance(0.2))
    for axis, size in enumerate(shape):
        if not allowzero and x.shape[axis : axis + 1] == (size,) and g.chance(0.25):
            target[axis] = 0
    if shape and g.chance(0.35):
        axis = g.rng.randrange(len(shape))
        target[axis] = g.nearly(-1, -1, mapped(lambda size: g.one_of(size, -1), shape[axis]))
    need(first(product(shape)) or (allowzero and -1 not in target))
    return g.Reshape(x, vector(g, target), allowzero=1 if allowzero else None, gives=shape)


def unsqueeze(g, x, axes):
    sizes, rank = iter(x.shape), x.rank + len(axes)
    shape = [1 if axis in axes else next(sizes) for axis in range(rank)]
    return g.Unsqueeze(x, axes=[g.axis(axis, rank) for axis in axes], gives=shape)


def expand(g, x, shape):
    """Torch spells a size that stays as -1, and turns that into 1 with Equal and Where."""
    padded = (1,) * (len(shape) - x.rank) + x.shape
    same = g.one_of(1, 1, -1)
    sizes = [same if old == new and g.chance(0.5) else new for old, new in zip(padded, shape, strict=True)]
    target = vector(g, sizes)
    if -1 in sizes:
        target = g.constant(target) if isinstance(target, list) else target
        ones = filled(g, (len(sizes),), 1, "int64")
        target = g.Where(g.Equal(target, g.Mul(ones, -1)), ones, target)
    return g.Expand(x, target, gives=shape)


def filled(g, shape, number, dtype):
    if g.chance(0.3):
        return g.Expand(g.constant(number, dtype), vector(g, shape), gives=shape)
    if dtype == "float32" and str(float(number)) == "0.0" and g.chance(0.5):
        return g.ConstantOfShape(vector(g, shape), gives=shape)
    value = numpy_helper.from_array(np.array([number]).astype(dtype))
    return g.ConstantOfShape(vector(g, shape), value=value, gives=shape)


def counting(g, start, limit, step=1):
    length = limit if (start, step) == (0, 1) and min(each_run(limit)) >= 0 else None
    if length is None:
        length = mapped(lambda a, b: len(range(a, b, step)), start, limit)
    if is_static(start, limit) and g.chance(0.5):
        return g.constant(np.arange(start, limit, step))
    return g.Range(scalar(g, start), scalar(g, limit), g.constant(step), gives=(length,))
