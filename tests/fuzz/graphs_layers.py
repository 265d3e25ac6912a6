"""Motifs of convolutions, pools, resizing, matrix products and changes of layout."""

import math

from tests.fuzz.graphs_arithmetic import affine, reduce
from tests.fuzz.graphs_builder import REALS, motif
from tests.fuzz.graphs_pieces import concat, cut, pad, split
from tests.fuzz.graphs_shapes import pointwise, transpose, view
from tests.fuzz.graphs_sizes import first, is_static, mapped, need, product
from tests.fuzz.graphs_spelling import END, reshape, unsqueeze, vector


def _image(g, least=0):
    space = [g.size() + g.one_of(least, 2, 3) for _ in range(g.one_of(1, 1, 2))]
    need(all(map(first, space)))
    return g.input(g.nearly("float32", "float16"), (g.one_of(1, 2, g.symbols[0]), g.one_of(2, 4), *space))


def _window(g, x):
    """The settings of a sliding window, and its kernel."""
    count = x.rank - 2
    kernel = [g.one_of(1, 2, 3) for _ in range(count)]
    named = {"strides": g.one_of(None, [g.one_of(1, 2, 3) for _ in kernel])}
    if g.chance(0.35):
        return named | {"auto_pad": g.one_of("VALID", "SAME_UPPER", "SAME_LOWER", "NOTSET")}, kernel
    named["pads"] = g.one_of(None, [g.rng.randrange(size) for size in kernel * 2])
    return named | {"dilations": g.nearly(None, [2] * count)}, kernel


def _conv_sizes(x, kernel, strides=None, auto_pad="", pads=None, dilations=None):
    ones = [1] * len(kernel)
    for axis, size in enumerate(x.shape[2:]):
        stride, reach = (strides or ones)[axis], (kernel[axis] - 1) * (dilations or ones)[axis] + 1
        slack = size - 1 if "SAME" in auto_pad else size + sum((pads or [])[axis :: len(kernel)]) - reach
        need(first(slack) >= 0)
        yield mapped(lambda slack, stride: max(slack // stride + 1, 0), slack, stride)


def conv(g, x, op="Conv"):
    named, kernel = _window(g, x)
    inputs, outputs = x.shape[1], g.one_of(2, 4)
    need(is_static(inputs))
    group = g.one_of(1, 1, 2) if inputs % 2 == 0 else 1
    sides = (outputs, inputs // group) if op == "Conv" else (inputs, outputs // group)
    weight, bias = g.weight(x.dtype, (*sides, *kernel)), g.one_of(None, g.weight(x.dtype, (outputs,)))
    sizes = list(_conv_sizes(x, kernel, **named)) if op == "Conv" else [None] * len(kernel)
    if op == "ConvTranspose" and named["strides"] and g.chance(0.3):
        named["output_padding"] = [stride - 1 for stride in named["strides"]]
    return g.op(op, x, weight, B=bias, group=group, gives=(x.shape[0], outputs, *sizes), rough=True, **named)


def _per_channel(g, x, op=None):
    return affine(
        g, x, g.nearly((x.shape[1], *(1,) * (x.rank - 2)), (), x.shape[-1:], (2,) + (1,) * x.rank), op
    )


def batchnorm(g, x):
    need(is_static(channels := x.shape[1]))
    variance = g.constant(g.numbers.integers(1, 5, channels), x.dtype)
    weights = (g.weight(x.dtype, (channels,)) for _ in range(3))
    return g.BatchNormalization(x, *weights, variance, epsilon=g.one_of(None, 0.5), rough=True)


def _padded(g, x, value=None):
    before, after = (
        [0, g.nearly(0, 0, 2), *(g.nearly(g.one_of(0, 1), -1, 2) for _ in x.shape[2:])] for _ in "ab"
    )
    return pad(g, x, before, after, g.nearly(value, 1.0))


def _followed(g, y):
    for _ in range(g.one_of(0, 1, 1, 2)):
        y = batchnorm(g, y) if g.chance(0.35) else _per_channel(g, y)
    if g.chance(0.2):
        y = affine(g, g.one_of(view, transpose)(g, y), g.nearly((), None), g.one_of("Mul", "Div"))
    return y


@motif(6)
def convolutions(g):
    x, way = _image(g), g.rng.randrange(6)
    if way == 0:
        y = conv(g, x, "ConvTranspose")
        return batchnorm(g, y) if g.chance(0.5) else y
    if way == 1:
        x = _per_channel(g, x)
    elif way == 2:
        x = _per_channel(g, _per_channel(g, x, g.one_of("Mul", "Div")), "Add")
    elif way == 3:
        x = _padded(g, x)
    return _followed(g, conv(g, x))


@motif(3)
def pools(g):
    x, op = _image(g), g.one_of("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    named, kernel = _window(g, x)
    if g.chance(0.5):
        # Of -inf alone, ONNX Runtime's MaxPool gives the lowest finite number.
        value = g.one_of(None, -math.inf) if op == "MaxPool" and max(kernel) > 1 else None
        x = _padded(g, g.one_of(x, g.Relu(x)), value)
    named |= {
        "ceil_mode": g.one_of(None, None, 1),
        "count_include_pad": g.one_of(None, 1) if op == "AveragePool" else None,
    }
    return g.op(op, x, kernel_shape=kernel, gives=(*x.shape[:2], *[None] * len(kernel)), rough=True, **named)


@motif(3)
def padded_windows(g):
    x, way = g.input("float32", (g.size(), 2, g.nearly(4, g.size()))), g.rng.randrange(4)
    if way < 2:
        return conv(g, unsqueeze(g, _padded(g, x), [g.one_of(2, 3)]) if way else _padded(g, x))
    named = {"kernel_shape": [g.one_of(2, 3)], "pads": g.nearly(None, [1, 0]), "gives": (*x.shape[:2], None)}
    if way == 2:
        return g.MaxPool(_padded(g, g.nearly(g.Relu(x), x)), **named)
    return g.AveragePool(_padded(g, x), count_include_pad=g.one_of(None, 1), rough=True, **named)


@motif(2)
def resizing(g):
    x = _image(g)
    modes = ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel")
    named = {
        "coordinate_transformation_mode": g.one_of(None, *modes),
        "gives": (*x.shape[:2], *[None] * (x.rank - 2)),
    }
    named |= {"mode": g.one_of("nearest", "linear"), "rough": True}
    nothing = g.constant([], "float32") if 10 < g.opset < 13 else None
    if g.chance(0.5):
        sizes = [g.one_of(size, size, size * 2, g.size()) for size in x.shape[2:]]
        return g.Resize(x, roi=nothing, scales=nothing, sizes=vector(g, (*x.shape[:2], *sizes)), **named)
    scales = [1, 1, *(g.one_of(1, 1, 1, 2, 0.5, 1.5, 1.1, 1 / 3, 0.6) for _ in x.shape[2:])]
    return g.Resize(x, roi=nothing, scales=g.constant(scales, "float32"), **named)


@motif(2)
def normalized_images(g):
    x = g.op(g.one_of("Mul", "Div"), _image(g), g.nearly(g.one_of(0.5, 4.0), -2.0), rough=True)
    return conv(g, g.Add(x, g.one_of(0.25, -0.5)))


def _product(g, a, b):
    shape = (*a.shape[:-1], b.shape[-1])
    if a.rank != 2 or b.rank != 2 or g.chance(0.5):
        return g.MatMul(a, b, gives=(1,) * max(b.rank - max(a.rank, 2), 0) + shape, rough=True)
    bias = g.one_of(None, g.weight(a.dtype, g.narrowed(shape)))
    need(bias or g.opset >= 11)
    return g.Gemm(
        a, b, C=bias, alpha=g.nearly(None, 2.0), beta=g.nearly(None, 0.5, 0.0), gives=shape, rough=True
    )


def _matrix(g, dtype, shape, make):
    if g.chance(0.25):
        return g.Transpose(g.input(dtype, shape[::-1]), perm=list(range(len(shape)))[::-1], gives=shape)
    return make(dtype, shape)


@motif(8)
def products(g):
    dtype, inner, columns, way = (
        g.one_of(*REALS, "int32"),
        g.one_of(2, 3),
        g.one_of(1, 2, 3),
        g.rng.randrange(8),
    )
    a = _matrix(g, dtype, (*g.nearly((g.size(),), (), g.shape(2, 2)), inner), g.input)
    b = _matrix(g, dtype, (inner, columns), g.one_of(g.weight, g.weight, g.input))
    if way == 0:
        x = g.input(dtype, (*g.shape(2, 2), inner))
        y = _product(g, reshape(g, x, (product(x.shape[:2]), inner)), b)
        return reshape(g, y, (*g.nearly(x.shape[:2], x.shape[1::-1]), columns))
    if way == 1:
        return _product(g, g.input(dtype, (*g.shape(1, 2), inner)), unsqueeze(g, b, [0]))
    if way == 2:
        return _product(g, *(affine(g, x, (), "Mul") for x in (a, g.input(dtype, b.shape))))
    y = _product(g, a, b)
    if way == 3:
        return transpose(g, y)
    need(y.rank > 1)
    return (
        g.either_way("Add", y, g.input(dtype, g.nearly(g.narrowed(y.shape), (2, *y.shape))))
        if way == 4
        else _followed(g, y)
    )


@motif(3)
def cells(g):
    """Plain products of matrices, with what may go into a Gemm."""
    dtype, shape, way = g.one_of(*REALS), (g.size(), 2), g.rng.randrange(3)
    x, state = (g.input(dtype, (shape[0], 3)) for _ in range(2))
    if way == 0 and g.opset >= 11:
        y = g.Gemm(x, g.input(dtype, (2, 3)), transB=1, alpha=g.nearly(None, 2.0), gives=shape, rough=True)
        return g.Transpose(y, gives=shape[::-1])
    y = g.MatMul(x, g.weight(dtype, (3, 2)), gives=shape, rough=True)
    if way < 2:
        return batchnorm(g, y)
    return affine(g, g.Add(y, g.MatMul(state, g.weight(dtype, (3, 2)), gives=shape)), (2,), "Add")


def _in_layout(g, x, perm):
    """An op that could as well run before the Transpose by `perm`."""
    axis, way = g.rng.randrange(x.rank), g.rng.randrange(9)
    if way < 2:
        other = g.input(x.dtype, [x.shape[perm.index(axis)] for axis in range(x.rank)])
        other = g.Transpose(other, perm=perm, gives=x.shape)
        return concat(g, [x, other], axis) if way else g.either_way(g.one_of("Add", "Sub", "Mul"), x, other)
    if way == 2:
        return reduce(g, x, keepdims=g.nearly(1, 0))
    if way == 3:
        return cut(g, x, {axis: (1, END, 1)})
    if way == 4:
        return pad(g, x, *([g.one_of(0, 1) for _ in perm] for _ in "ab"))
    if way == 5:
        return g.Softmax(x, axis=g.axis(axis, x.rank), rough=True)
    if way == 6:
        return concat(g, split(g, x, axis, [1, x.shape[axis] - 1])[::-1], axis)
    return g.one_of(pointwise, affine)(g, x)


@motif(3)
def layouts(g):
    x = g.pick(REALS, least=2)
    perm = g.rng.sample(range(x.rank), x.rank)
    x = g.Transpose(x, perm=perm, gives=[x.shape[axis] for axis in perm])
    for _ in range(g.rng.randint(1, 3)):
        x = _in_layout(g, x, perm) if x.rank == len(perm) and all(map(first, x.shape)) else x
    if x.rank != len(perm) or g.chance(0.2):
        return transpose(g, x)
    back = [perm.index(axis) for axis in range(x.rank)]
    return g.Transpose(x, perm=back, gives=[x.shape[axis] for axis in back])


def _heads(g, parts):
    """Like steps on each part, as on queries, keys and values."""
    parts = [affine(g, x, x.shape[-1:], "Add") if g.chance(0.7) else x for x in parts]
    if g.chance(0.7):
        parts = [
            reshape(g, x, (*x.shape[:-1], *g.nearly((x.shape[-1] // 2, 2), (2, x.shape[-1] // 2))))
            for x in parts
        ]
    perm = g.rng.sample(range(parts[0].rank), parts[0].rank)
    if g.chance(0.7):
        orders = [g.nearly(perm, perm[::-1]) for _ in parts]
        parts = [
            g.Transpose(x, perm=p, gives=[x.shape[a] for a in p]) for x, p in zip(parts, orders, strict=True)
        ]
    return parts


@motif(2)
def siblings(g):
    widths, outer = g.rng.choices((2, 4), k=g.one_of(2, 3, 3, 4)), g.shape(0, 2)
    if g.chance(0.4):
        return _heads(g, split(g, g.input(g.one_of(*REALS), (*outer, sum(widths))), len(outer), widths))
    x = g.input(g.one_of(*REALS, "int64"), (*outer, 3))
    return _heads(g, [_product(g, x, g.weight(x.dtype, (3, width))) for width in widths])


@motif(1)
def quantized_siblings(g):
    x = g.input("float32", (*g.shape(1, 2), 3), lambda shape, _: g.array("float32", shape))
    levels, scale, zero = g.DynamicQuantizeLinear(x, outputs=True, gives=(x.shape, (), ()))
    levels, zero = (g.retyped(each, "uint8") for each in (levels, zero))
    results, dtype = [], g.one_of("int8", "uint8")
    for width in g.rng.choices((2, 4), k=g.nearly(3, 2)):
        each, shape = g.one_of((), (width,)), (*x.shape[:-1], width)
        weight, offset = (g.constant(abs(g.array("int8", size)), dtype) for size in ((3, width), each))
        sums = g.retyped(g.MatMulInteger(levels, weight, zero, offset, gives=shape), "int32")
        results.append(g.Mul(g.cast(sums, "float32"), g.Mul(scale, g.weight("float32", each))))
    return results
