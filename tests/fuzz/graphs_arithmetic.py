"""Motifs of elementwise arithmetic, casts, logic, reductions and spelled-out activations."""

import math

import numpy as np

from tests.fuzz.graphs_builder import COMPARISONS, NUMBERS, REALS, TYPES, motif
from tests.fuzz.graphs_shapes import pointwise, view
from tests.fuzz.graphs_sizes import each_run, first, need
from tests.fuzz.graphs_spelling import unsqueeze


def affine(g, x, shape=None, op=None):
    """One step by a constant."""
    op = op or g.one_of("Add", "Sub", "Mul", "Mul", "Div", "Neg")
    if op == "Neg":
        return g.Neg(x)
    shape = g.one_of((), g.narrowed(x.shape), g.nearly((), (1,) * (x.rank + 1))) if shape is None else shape
    if op == "Div":
        fixed = [size if isinstance(size, int) else 1 for size in shape]
        return g.Div(x, g.constant(g.numbers.choice((1, 2, 4, 3), fixed), x.dtype), rough=True)
    other = g.weight(x.dtype, shape) if g.chance(0.8) else g.constant(g.one_of(0, 1, -0.0), x.dtype)
    return g.either_way(op, x, other)


@motif(4)
def arithmetic(g):
    x, op = g.pick(NUMBERS), g.one_of(None, None, "Add", "Mul")
    for _ in range(g.rng.randint(1, 3)):
        x = affine(g, x, op=op)
    return x


@motif(3)
def repeats(g):
    x = g.pick(smooth=True)
    unary = ("Not",) if x.dtype == "bool" else ("Neg", "Neg", "Abs", "Relu", "Sign", "Floor", "Ceil", "Round")
    op, way = g.one_of(*unary, "BitwiseNot"), g.rng.randrange(6)
    if way == 0:
        return g.op(g.one_of("And", "Or", "Xor", "Min", "Max", "Sub", "BitwiseOr", "BitwiseXor"), x, x)
    if way == 1:
        return g.either_way(g.one_of("Add", "Sub"), g.input(x.dtype, g.narrowed(x.shape)), g.Neg(x))
    if way == 2:
        return g.op(g.one_of("Sum", "Mean", "Max", "Identity"), x)
    return g.op(g.one_of(op, op, *unary), g.op(op, x))


@motif(1)
def dropouts(g):
    x = g.pick(REALS)
    return g.Dropout(x, ratio=g.one_of(None, 0.0, 0.5))


@motif(2)
def twins(g):
    x = g.pick(NUMBERS, smooth=True)
    if g.chance(0.4):
        slopes = g.one_of((0.5, 0.5), (0.5, 0.25), (0.0, -0.0), (None, 0.01))
        return [g.LeakyRelu(x, alpha=slope, rough=True) for slope in slopes]
    other, op = g.input(x.dtype, x.shape), g.one_of("Add", "Sub", "Mul", "Min", "Max", *COMPARISONS)
    return [g.either_way(op, x, other) for _ in range(2)]


@motif(2)
def constants(g):
    dtype = g.one_of(*NUMBERS)
    x = g.constant(g.array(dtype, g.one_of((), (3,), (2, 3), (1, 0), (40, 30))), dtype)
    if g.chance(0.2):
        x = g.constant(np.full((40, 30), g.one_of(0, 1, 2)), dtype)
        return g.either_way(g.one_of("Add", "Mul", "Max"), x, g.input(dtype, g.one_of(x.shape, (30,))))
    for _ in range(g.rng.randint(1, 3)):
        x = g.one_of(pointwise, view, affine, reduce)(g, x)
    return g.op(g.one_of("Tanh", "Sigmoid", "Erf"), x, rough=True) if g.chance(0.2) else x


@motif(1)
def reciprocals(g):
    x = g.pick(REALS)
    y = g.Add(g.Abs(g.input(x.dtype, g.narrowed(x.shape))), 1)
    one = g.constant(np.full(g.nearly((), (1,) * 4), g.nearly(1, 2)), x.dtype)
    return g.either_way("Mul", x, g.Reciprocal(y) if g.chance(0.5) else g.Div(one, y), rough=True)


@motif(2)
def clamps(g):
    x = g.pick(NUMBERS)
    for _ in range(g.one_of(2, 2, 3)):
        op, (a, b) = (
            g.one_of("Relu", "Clip", "Clip", "Min", "Max"),
            sorted(g.rng.choices((-1.0, 0.0, 1.0, 6.0), k=2)),
        )
        if op == "Clip":
            x = g.Clip(x, min=g.nearly(a, None, b), max=g.nearly(b, None, a))
        else:
            x = (
                g.Relu(x)
                if op == "Relu"
                else g.either_way(op, x, g.constant(np.full(g.nearly((), (1, 1)), a), x.dtype))
            )
    return x


@motif(3)
def casts(g):
    x = source = g.pick(smooth=True)
    if g.chance(0.3) and x.dtype in ("int32", "int64"):
        x = g.Mul(x, g.one_of(100, 4099, 2**24 + 1))
    for _ in range(g.one_of(1, 2, 2, 3)):
        # What a float out of range becomes is left open.
        is_risky = "float" in x.dtype and (g.is_exact or x is not source)
        to = g.one_of(*REALS[-3:], "bool") if is_risky else g.one_of(source.dtype, *TYPES[5:])
        need(not ("float" in x.dtype and to.startswith("u")))
        x = g.CastLike(x, g.input(to, ())) if g.chance(0.15) else g.cast(x, to)
    return x


def _flag(g, shape):
    if g.chance(0.5):
        return g.input("bool", shape)
    x = g.input(g.one_of("float32", "int64", "int32"), shape)
    return g.op(g.one_of(*COMPARISONS), x, g.input(x.dtype, g.narrowed(shape)))


@motif(4)
def logic(g):
    x, way = g.pick(NUMBERS, smooth=True), g.rng.randrange(7)
    flag = _flag(g, g.nearly(g.narrowed(x.shape), (2, *x.shape)))
    if way == 0:
        return g.Not(g.op(g.one_of(*COMPARISONS), x, g.input(x.dtype, x.shape)))
    if way == 1:
        y = g.input(x.dtype, x.shape)
        tests = g.either_way(g.one_of("Less", "Greater"), x, y), g.either_way("Equal", x, g.nearly(y, x))
        return g.either_way(g.nearly("Or", "And"), *tests)
    if way == 2:
        return g.op(g.one_of("And", "Or", "Xor"), g.Not(flag), g.Not(_flag(g, x.shape)))
    if way == 3:
        return g.either_way("Equal", flag, g.weight("bool", g.one_of((), (1,), x.shape)))
    if way == 4:
        number = g.constant(np.full(g.nearly((), (1, 1)), g.one_of(0, 1, 2)), x.dtype)
        return g.either_way("Equal", g.cast(flag, x.dtype), number)
    return g.Where(g.Not(flag) if way == 5 else flag, x, g.one_of(x, g.input(x.dtype, g.narrowed(x.shape))))


def reduce(g, x, op=None, axes=None, keepdims=None):
    need(x.rank)
    op = op or g.one_of("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare")
    axes = axes or g.rng.sample(range(x.rank), min(x.rank, g.one_of(1, 1, 2)))
    keepdims = g.one_of(0, 1) if keepdims is None else keepdims
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    spelled = None if len(axes) == x.rank and g.chance(0.3) else [g.axis(axis, x.rank) for axis in axes]
    return g.op(op, x, axes=spelled, keepdims=keepdims, gives=shape, rough=True)


@motif(4)
def reductions(g):
    x, way = g.pick(NUMBERS, least=1, smooth=True), g.rng.randrange(4)
    axis = g.rng.randrange(x.rank)
    if way == 0:
        op, keepdims = g.one_of("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), g.one_of(0, 1)
        return reduce(g, reduce(g, x, op, None, keepdims), g.nearly(op, None), None, g.nearly(keepdims, None))
    if way == 1:
        return unsqueeze(g, reduce(g, x, None, [axis], 0), [g.nearly(axis, 0)])
    if way == 2 and min(each_run(x.shape[axis])) > 0:
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return view(g, g.op(g.one_of("ArgMax", "ArgMin"), x, axis=axis, gives=shape))
    return reduce(g, x)


def _square(g, x):
    return g.Mul(x, x) if g.chance(0.5) else g.Pow(x, g.nearly(2, 4), rough=True)


@motif(5)
def normalizations(g):
    x = (
        g.pick(REALS, least=1)
        if g.chance(0.3)
        else g.input(g.one_of(*REALS), (*g.shape(0, 2), g.one_of(3, 4)))
    )
    axes = g.nearly([x.rank - 1], [0], list(range(x.rank))[-2:])
    if g.chance(0.5):
        x = g.Sub(x, reduce(g, x, "ReduceMean", g.nearly(axes, [0]), 1))
    spread = reduce(g, _square(g, x), g.nearly("ReduceMean", "ReduceSum"), axes, 1)
    y = g.Div(x, g.Sqrt(g.either_way("Add", spread, g.constant(g.one_of(0.01, 0.25), x.dtype))))
    for op in g.one_of((), ("Mul",), ("Mul", "Add"), ("Add",)):
        y = affine(g, y, g.nearly(y.shape[-1:], None), op)
    return y


@motif(4)
def gelus(g):
    x = g.pick(REALS)
    if g.chance(0.5):
        scaled = g.Div(x, g.nearly(math.sqrt(2), 1.5)) if g.chance(0.5) else g.Mul(x, math.sqrt(0.5))
        curve = g.Erf(scaled, rough=True)
    else:
        cube = g.Pow(x, g.nearly(3, 2)) if g.chance(0.5) else g.Mul(x, g.Mul(x, x))
        inner = g.Add(x, g.Mul(cube, g.nearly(0.044715, 0.05)))
        curve = g.Tanh(g.Mul(inner, math.sqrt(2 / math.pi)), rough=True)
    half = g.constant(np.full(g.nearly((), (1,) * 5), g.nearly(0.5, 0.51)), x.dtype)
    a, b, c = g.rng.sample((g.nearly(x, g.Neg(x)), half, g.Add(curve, 1)), 3)
    return g.either_way("Mul", g.Mul(a, b), c)


@motif(6)
def activations(g):
    x, way = g.pick(REALS, smooth=True), g.rng.randrange(7)
    if way < 2:
        gate = g.Clip(g.Add(x, g.nearly(3, 2)), min=g.nearly(0.0, None), max=g.nearly(6.0, 4.0))
        gate = g.either_way("Mul", x, gate) if way else gate
        y = g.Div(gate, g.nearly(6, 5), rough=True) if g.chance(0.5) else g.Mul(gate, 1 / 6, rough=True)
        return y if way or g.chance(0.5) else g.Mul(x, y)
    if way == 2:
        step = affine(g, x)
        return (
            g.HardSigmoid(step, rough=True) if g.chance(0.5) else g.Clip(step, min=0.0, max=1.0, rough=True)
        )
    if way == 3:
        return g.either_way("Mul", x, g.HardSigmoid(x, alpha=g.nearly(1 / 6, None), rough=True))
    if way == 4:
        return g.either_way("Mul", x, g.Tanh(g.Softplus(g.nearly(x, g.Neg(x))), rough=True))
    if way == 5:
        sloped = g.either_way("Mul", x, g.constant(g.one_of(0.25, 0.25, 0, 2, -0.5), x.dtype))
        return g.either_way("Max", x, sloped) if g.chance(0.5) else g.Where(g.Greater(x, 0), x, sloped)
    need(x.rank and all(map(first, x.shape)))
    axes = [g.rng.randrange(x.rank)]
    powers = g.Exp(g.Sub(x, reduce(g, x, "ReduceMax", axes, 1)))
    return g.Div(powers, reduce(g, powers, "ReduceSum", g.nearly(axes, [0]), 1))
