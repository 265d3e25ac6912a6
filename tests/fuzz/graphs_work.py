"""Motifs of needless work: picks behind layers, summed branches, spectra, phases and recurrent cells."""

import numpy as np
from onnx import helper

from tests.fuzz.graphs_arithmetic import affine, reduce
from tests.fuzz.graphs_builder import REALS, Tensor, code_of, motif
from tests.fuzz.graphs_layers import batchnorm, conv
from tests.fuzz.graphs_pieces import bounds, concat, cut, pad, split
from tests.fuzz.graphs_shapes import pointwise, transpose, view
from tests.fuzz.graphs_sizes import each_run, first, is_static, mapped, need, product, replaced
from tests.fuzz.graphs_spelling import END, reshape, scalar, shape_of


def _dense(g, x, width=None):
    need(x.rank > 1 and is_static(x.shape[-1]))
    width = width or g.one_of(2, 3, x.shape[-1])
    return g.MatMul(x, g.weight(x.dtype, (x.shape[-1], width)), gives=(*x.shape[:-1], width), rough=True)


def _attend(g, x):
    need(x.rank > 1)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = g.Transpose(x, perm=order, gives=[x.shape[axis] for axis in order])
    scores = g.MatMul(_dense(g, x, x.shape[-1]), keys, gives=(*x.shape[:-1], x.shape[-2]), rough=True)
    return g.Add(x, g.MatMul(g.Softmax(scores, axis=x.rank - 1), x, gives=x.shape))


def _step(g, x):
    need(x.rank and all(map(first, x.shape)))
    axis = g.rng.randrange(x.rank)
    steps = [
        lambda: _dense(g, x),
        lambda: _attend(g, x),
        lambda: g.either_way(g.one_of("Add", "Mul"), x, g.input(x.dtype, g.narrowed(x.shape))),
        lambda: g.Add(x, pointwise(g, x)),
        lambda: g.Softmax(x, axis=g.axis(axis, x.rank), rough=True),
        lambda: g.CumSum(x, g.constant(axis), rough=True),
        lambda: concat(g, [x, g.input(x.dtype, replaced(x.shape, axis, g.size()))], axis),
        lambda: g.Sub(*split(g, concat(g, [x, g.Neg(x)], axis), axis, [x.shape[axis]] * 2)),
        lambda: pad(g, x, *([g.nearly(0, 1) for _ in x.shape] for _ in "ab")),
        lambda: need(x.rank == 3) or g.one_of(conv, batchnorm)(g, x),
        *(lambda how=how: how(g, x) for how in (view, view, transpose, affine, pointwise, reduce)),
    ]
    return g.one_of(*steps)()


def _indices(g, shape, sizes):
    """An input whose last axis runs through `sizes`, with an index below each."""

    def contents(shape, run):
        limits = np.maximum([each_run(size)[run] for size in sizes], 1)
        return np.asarray(g.numbers.integers(-limits, limits, shape or 1)).reshape(shape)

    return g.input("int64", shape, contents)


def _pick(g, x, axis):
    size, way = x.shape[axis], g.rng.randrange(7)
    if way == 0:
        return cut(g, x, {axis: g.one_of((-1, END, 1), (0, 1, 1), bounds(g, size), bounds(g, size))})
    if way == 1 and x.rank > 1:
        rows = _indices(g, (g.size(), 2), x.shape[:2])
        return g.GatherND(x, rows, gives=(rows.shape[0], *x.shape[2:]))
    if way == 2:
        rows = _indices(g, g.shape(0, 1), [size])
    else:
        rows = g.constant(g.one_of(0, -1, [0], [-1], [-1, 0], first(size) - 1, [first(size) // 2] * 2))
    return g.Gather(x, rows, axis=g.axis(axis, x.rank), gives=replaced(x.shape, axis, *rows.shape))


@motif(6)
def picks(g):
    x = g.input(g.nearly("float32", "float64"), (g.size(), g.one_of(*g.symbols), g.one_of(2, 4)))
    chain = [x := _step(g, x) for _ in range(g.one_of(1, 2, 3, 4))]
    need(x.rank and all(map(first, x.shape)))
    axis = g.rng.randrange(x.rank)
    others = [_pick(g, x, g.nearly(axis, 0))] if g.chance(0.25) else []
    others += [shape_of(g, g.one_of(*chain))] if g.chance(0.2) else []
    return [*others, _pick(g, x, axis)]


@motif(2)
def summed_convs(g):
    x = g.input("float32", (g.size(), 2, g.size() + 2))
    stride, group = g.nearly(1, 2), g.one_of(1, 2)

    def branch(taps):
        step, group_here = g.nearly(1, 2), g.nearly(group, 3 - group)
        reach = (taps - 1) * step
        before = g.nearly(reach // 2, 0)
        shape = (*x.shape[:2], mapped(lambda size: (size - 1) // stride + 1, x.shape[2]))
        named = {
            "pads": [before, reach - before],
            "dilations": [step],
            "strides": [stride],
            "group": group_here,
        }
        weight, bias = g.weight(x.dtype, (2, 2 // group_here, taps)), g.one_of(None, g.weight(x.dtype, (2,)))
        return g.Conv(x, weight, B=bias, gives=shape, rough=True, **named)

    total = branch(3)
    for _ in range(g.one_of(1, 2)):
        other = branch(g.one_of(1, 3)) if stride > 1 or g.chance(0.5) else g.one_of(x, batchnorm(g, x))
        total = g.either_way(g.nearly("Add", "Sub"), total, other)
    return total


@motif(1)
def adapters(g):
    x = g.input(g.one_of(*REALS), (*g.shape(1, 2), 3))
    base = _dense(g, x, 2)
    base = affine(g, base, (2,), "Add") if g.chance(0.5) else base
    low = _dense(g, _dense(g, g.nearly(x, g.Neg(x)), 1), 2)
    return g.either_way("Add", base, affine(g, low, g.one_of((), (2,))))


@motif(1)
def einsums(g):
    sizes = dict(zip("abcd", (g.size() + 1 for _ in range(4)), strict=True))  # on a size of 0 it may crash
    terms = ["".join(g.rng.sample("abcd", g.one_of(2, 3))) for _ in "ab"]
    kept = [
        letter
        for letter in dict.fromkeys("".join(terms))
        if g.chance(0.9 - 0.6 * all(letter in t for t in terms))
    ]
    g.rng.shuffle(kept)
    shapes = [[sizes[letter] for letter in term] for term in terms]
    a, b = (
        g.one_of(g.input, g.weight if is_static(*shape) else g.input)("float32", shape) for shape in shapes
    )
    equation = f"{','.join(terms)}->{''.join(kept)}"
    return g.Einsum(a, b, equation=equation, gives=[sizes[letter] for letter in kept], rough=True)


@motif(1)
def spectra(g):
    length, batch, onesided = g.one_of(4, 6), g.symbols[0] + 1, g.one_of(0, 1)
    bins = length // 2 + 1 if onesided else length
    if g.chance(0.5):
        x = g.input("float32", (batch, length, 1 if onesided else g.one_of(1, 2)))
        inverse = None if onesided else g.one_of(0, 1)
        return g.DFT(x, onesided=onesided, inverse=inverse, gives=(batch, bins, 2), rough=True)
    x, step = g.input("float32", (batch, g.symbols[1] + length, 1)), g.one_of(1, 2)
    shape = (batch, mapped(lambda size: (size - length) // step + 1, x.shape[1]), bins, 2)
    return g.STFT(
        x, g.constant(step), g.weight(x.dtype, (length,)), onesided=onesided, gives=shape, rough=True
    )


@motif(1)
def phases(g):
    batch, step, rows = g.one_of(1, 2), g.one_of(2, 3), 4
    x = reshape(g, g.input("float32", (batch, 2, rows * step)), (batch, 2, rows, step))
    order = g.nearly([3, 0, 1, 2], [0, 3, 1, 2])
    x = g.Transpose(x, perm=order, gives=[x.shape[axis] for axis in order])
    y = conv(g, reshape(g, x, (batch * step, 2, rows)))
    y = reshape(g, y, (*x.shape[:2], *y.shape[1:]))
    back = g.nearly([order.index(axis) for axis in range(4)], [1, 2, 3, 0])
    y = g.Transpose(y, perm=back, gives=[y.shape[axis] for axis in back])
    return reshape(g, y, (*y.shape[:2], product(y.shape[2:])))


@motif(1)
def quantized_layouts(g):
    def pair(x):
        axis = g.one_of(None, g.rng.randrange(x.rank))
        need(axis is None or is_static(x.shape[axis]))
        scale = g.constant(2.0 ** -g.numbers.integers(1, 4, () if axis is None else x.shape[axis]), "float32")
        levels = g.retyped(g.QuantizeLinear(x, scale, axis=axis), "uint8")
        return g.retyped(g.DequantizeLinear(levels, scale, axis=axis), "float32")

    if g.chance(0.3):
        return transpose(g, pair(g.weight("float32", (2, 3, 4))))
    return transpose(g, pair(transpose(g, g.input("float32", g.shape(2, 3)))))


def _declared(x):
    return helper.make_tensor_value_info(x.name, code_of(x.dtype), [None] * x.rank)


@motif(2)
def recurrences(g):
    """A cell that reads one row in each iteration, and appends its state to a list."""
    need(g.opset >= 14)
    steps, batch = g.one_of(*g.symbols), g.size()
    rows, start = g.input("float32", (steps, batch, 2)), g.input("float32", (batch, 2))
    trips, inner = scalar(g, g.nearly(steps, 1, 0)), g.child()
    count, goes_on = Tensor(g.name("i"), "int64", ()), Tensor(g.name("i"), "bool", ())
    state, empty, items, longer, final = (
        Tensor(g.name("v"), "float32", start.shape),
        *(g.name("s") for _ in range(4)),
    )
    row = inner.Gather(rows, count, gives=start.shape)
    following = inner.Tanh(inner.Add(_dense(inner, row, 2), inner.Mul(state, inner.Abs(start))))
    inner.nodes.append(helper.make_node("SequenceInsert", [items, g.nearly(following, row).name], [longer]))
    lists = (
        helper.make_tensor_sequence_value_info(name, code_of("float32"), None) for name in (items, longer)
    )
    sides = (count, goes_on, state), (inner.Identity(goes_on), following)
    body = helper.make_graph(
        inner.nodes, g.name("body"), *([*map(_declared, side), next(lists)] for side in sides)
    )
    new_axis, axis = g.one_of(0, 1), g.one_of(0, 1, -1)
    y = Tensor(g.name("v"), "float32", (None,) * (2 + new_axis), is_rough=True)
    g.nodes += [
        helper.make_node("SequenceEmpty", [], [empty]),
        helper.make_node("Loop", [trips.name, "", start.name, empty], [g.name("v"), final], body=body),
        helper.make_node("ConcatFromSequence", [final], [y.name], axis=axis, new_axis=new_axis),
    ]
    return y


@motif(1)
def restacked_keys(g):
    keys = g.input("float32", (1, g.size(), g.size(), g.size()))
    order = g.nearly([0, 1, 3, 2], [0, 3, 1, 2])
    keys = g.Transpose(keys, perm=order, gives=[keys.shape[axis] for axis in order])
    keys = reshape(g, keys, keys.shape[1:])
    queries = g.input("float32", (keys.shape[0], 2, keys.shape[1]))
    return g.MatMul(queries, keys, gives=(keys.shape[0], 2, keys.shape[2]), rough=True)
