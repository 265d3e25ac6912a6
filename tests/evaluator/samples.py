"""Random calls of each op that has a kernel, leaning toward edges: old opsets, empty tensors, odd numbers."""

import random

import numpy as np
import onnx

from tests.evaluator.runtime import Op
from tests.installed import NEWEST_OPSET, NEWEST_TESTED

LAST_OPSET = min(NEWEST_TESTED, NEWEST_OPSET)
DTYPES = {
    f"tensor({name})": np.dtype({"float": "float32", "string": "O"}.get(name, name))
    for name in (
        *("float", "double", "float16", "bool", "string"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
}
ODD_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, np.inf, -np.inf, np.nan]
TEXTS = ["", "0", "12", "-7", "+3", "1.5", "1e3", "INF", "-inf", "NaN", " 4", "0x10", "300", "é"]
SAMPLERS = {}


class Draw(random.Random):
    """Draws operands for one version of one op."""

    def begin(self, op_type):
        versions = {max(schema.since_version, 7) for schema in SCHEMAS[op_type] if not schema.deprecated}
        self.op_type = op_type
        self.opset = self.choice(sorted(version for version in versions if version <= LAST_OPSET))
        self.schema = onnx.defs.get_schema(op_type, self.opset)
        self.dtype = self.dtype_of(0)
        self.odd = self.random() < 0.4

    def dtype_of(self, position):
        allowed = [DTYPES[name] for name in sorted(self.schema.inputs[position].types) if name in DTYPES]
        common = [dtype for dtype in allowed if dtype in (np.float32, np.int64)]
        return self.choice(common if common and self.flip() else allowed)

    def flip(self):
        return self.randint(0, 1)

    def maybe(self, value):
        return value if self.flip() else None

    def shape(self, least_rank=0):
        return [self.choice([0, *[1, 2, 3, 4, 9] * 4]) for _ in range(self.randint(least_rank, 3))]

    def broadcastable(self, shape):
        return [self.choice([1, dim, dim]) for dim in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank if self.opset >= 11 else 0, max(rank, 1))

    def axes(self, rank, least=0):
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.flip()) for axis in chosen]

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def indices(self, shape, length):
        low = -length if self.opset >= 11 else 0
        return np.array(self.ints(int(np.prod(shape)), low, max(length - 1, 0)), np.int64).reshape(shape)

    def tensor(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        return np.array([self._element(dtype) for _ in range(int(np.prod(shape)))], dtype).reshape(shape)

    def _element(self, dtype):
        odd = self.odd and self.random() < 0.3
        if dtype.kind == "f":
            return self.choice(ODD_FLOATS) if odd else self.choice([self.uniform(-4, 4), self.randint(-3, 3)])
        if dtype.kind in "iu":
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            edges = [
                0,
                least,
                most,
                self.randint(least, most),
                self.randint(least, most) >> 4 * dtype.itemsize - 1,
            ]
            return self.choice(edges) if odd else self.randint(max(least, -6), 6) or 1
        return self.flip() if dtype.kind == "b" else self.choice(TEXTS if odd else TEXTS[1:4])

    def op(self, *inputs, output_count=1, **operands):
        """Each named operand goes where this version takes it, if it does."""
        inputs = list(inputs)
        for parameter in self.schema.inputs[len(inputs) :]:
            value = operands.get(parameter.name)
            inputs.append(np.array(value, np.int64) if isinstance(value, list) else value)
        while inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in operands.items()
            if name in self.schema.attributes and value is not None
        }
        return Op(self.op_type, self.opset, inputs, attributes, output_count)


SCHEMAS = {}
for each in onnx.defs.get_all_schemas_with_history():
    SCHEMAS.setdefault(each.name, []).append(each)


def samples(op_type, count):
    draw = Draw(op_type)
    for _ in range(count):
        draw.begin(op_type)
        yield SAMPLERS[op_type](draw)


def sampler(op_types):
    return lambda function: SAMPLERS.update(dict.fromkeys(op_types.split(), function))


@sampler("Neg Abs Sign Floor Ceil Round Sqrt Reciprocal Relu Not BitwiseNot IsNaN IsInf Identity NonZero")
def unary(d):
    return d.op(d.tensor(d.shape()), detect_negative=d.flip(), detect_positive=d.flip())


@sampler(
    "Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Gelu Sigmoid Softplus Softsign "
    "Mish Swish HardSigmoid HardSwish LeakyRelu ThresholdedRelu Elu Celu Selu Shrink"
)
def activation(d):
    numbers = {name: d.maybe(d.choice([0.25, 1.5])) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    return d.op(d.tensor(d.shape()), approximate=d.maybe("tanh"), **numbers)


@sampler(
    "Add Sub Mul Div Mod Pow PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor And Or Xor "
    "Equal Less LessOrEqual Greater GreaterOrEqual"
)
def binary(d):
    shape = d.shape()
    a = d.tensor(shape)
    b = d.tensor(d.broadcastable(shape), d.dtype_of(1) if d.op_type == "Pow" and d.opset >= 12 else None)
    return d.op(a, b, fmod=d.flip(), direction=d.choice(["LEFT", "RIGHT"]))


@sampler("Min Max Sum Mean")
def variadic(d):
    shape = d.shape()
    return d.op(*[d.tensor(d.broadcastable(shape) if d.opset > 7 else shape) for _ in range(d.randint(1, 3))])


@sampler("Where")
def where(d):
    shape, dtype = d.shape(), d.dtype_of(1)
    return d.op(*[d.tensor(d.broadcastable(shape), each) for each in (bool, dtype, dtype)])


@sampler("Clip")
def clip(d):
    low, high = (d.maybe(d.tensor([]) if d.opset >= 11 else d.uniform(-2, 2)) for _ in range(2))
    return d.op(d.tensor(d.shape()), min=low, max=high)


@sampler("Cast CastLike")
def cast(d):
    like = d.tensor([1], d.dtype_of(0))
    return d.op(d.tensor(d.shape()), target_type=like, to=onnx.helper.np_dtype_to_tensor_dtype(like.dtype))


@sampler("Softmax LogSoftmax Hardmax Flatten ArgMax ArgMin")
def along_axis(d):
    x = d.tensor(d.shape(1))
    return d.op(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flip(), select_last_index=d.flip())


@sampler(
    "ReduceSum ReduceMean ReduceProd ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "ReduceMax ReduceMin"
)
def reduction(d):
    x = d.tensor(d.shape())
    return d.op(x, axes=d.maybe(d.axes(x.ndim)), keepdims=d.flip(), noop_with_empty_axes=d.flip())


@sampler("CumSum CumProd")
def scan(d):
    x = d.tensor(d.shape(1))
    return d.op(x, np.array(d.axis(x.ndim)), exclusive=d.flip(), reverse=d.flip())


@sampler("TopK")
def top_k(d):
    x, k = d.tensor(d.shape(1)), d.randint(0, 3)
    return d.op(x, K=[k], k=k, axis=d.axis(x.ndim), largest=d.flip(), sorted=d.flip(), output_count=2)


@sampler("Dropout")
def dropout(d):
    return d.op(d.tensor(d.shape()), output_count=d.randint(1, 2))


@sampler("Reshape")
def reshape(d):
    x = d.tensor(d.shape())
    return d.op(
        x, shape=[d.choice([dim, dim, 0, -1]) for dim in d.sample(x.shape, x.ndim)], allowzero=d.flip()
    )


@sampler("Squeeze")
def squeeze(d):
    x = d.tensor([d.choice([1, 1, 2]) for _ in d.shape()])
    return d.op(x, axes=d.maybe(d.axes(x.ndim)))


@sampler("Unsqueeze")
def unsqueeze(d):
    rank = d.randint(1, 4)
    axes = d.axes(rank)
    return d.op(d.tensor(d.ints(rank - len(axes), 0, 3)), axes=axes)


@sampler("Transpose")
def transpose(d):
    x = d.tensor(d.shape())
    return d.op(x, perm=d.maybe(d.sample(range(x.ndim), x.ndim)))


@sampler("Expand")
def expand(d):
    shape = d.shape()
    return d.op(d.tensor(d.broadcastable(shape)), shape=d.broadcastable(shape))


@sampler("Tile")
def tile(d):
    x = d.tensor(d.shape())
    return d.op(x, repeats=d.ints(x.ndim, 0, 3))


@sampler("Concat")
def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    parts = []
    for length in d.ints(d.randint(1, 3), 0, 3):
        shape[axis] = length
        parts.append(d.tensor(shape))
    return d.op(*parts, axis=axis)


@sampler("Split")
def split(d):
    shape, sizes = d.shape(1), d.ints(d.randint(1, 3), 0, 3)
    axis, given = d.axis(len(shape)), d.maybe(sizes)
    shape[axis] = sum(sizes)
    count = None if given else d.choice([len(sizes), len(sizes), None])
    return d.op(d.tensor(shape), axis=axis, split=given, num_outputs=count, output_count=len(sizes))


@sampler("Slice")
def slice_(d):
    x = d.tensor(d.shape(1))
    axes = d.axes(x.ndim)
    bounds = [*range(-11, 11), 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), -(2**63) + 1]
    starts, ends = ([d.choice(bounds) for _ in axes] for _ in range(2))
    steps = [d.choice([1, 1, 2, -1, -1, -3, 2**62, -(2**62)]) for _ in axes]
    return d.op(x, starts=starts, ends=ends, axes=d.maybe(axes), steps=d.maybe(steps))


@sampler("Pad")
def pad(d):
    x = d.tensor(d.shape(1))
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    pads = d.ints(2 * (x.ndim if axes is None else len(axes)), -2 * d.flip(), d.choice([1, 5]))
    mode = d.choice(["constant", "edge", "reflect", "wrap" if d.opset >= 19 else None])
    return d.op(x, pads=pads, axes=axes, mode=mode, value=d.maybe(1.5), constant_value=d.maybe(d.tensor([])))


@sampler("Trilu")
def trilu(d):
    return d.op(d.tensor(d.shape(2)), k=d.maybe(np.array(d.randint(-5, 5))), upper=d.flip())


@sampler("ConstantOfShape")
def constant_of_shape(d):
    dtype = d.choice([np.float16, np.float32, np.int8, np.int64, bool])
    return d.op(np.array(d.shape(), np.int64), value=d.maybe(d.tensor([1], dtype)))


@sampler("Range")
def range_(d):
    start, limit, delta = (d.tensor([]) for _ in range(3))
    if start.dtype.kind == "i" and abs(int(limit) - int(start)) > 1000 * abs(int(delta)):
        delta = np.array((int(limit) - int(start)) // 7, start.dtype)
    return d.op(start, limit, delta)


@sampler("OneHot")
def one_hot(d):
    indices = d.indices(d.shape(), 4).astype(d.choice([np.int64, np.float32]))
    depth = np.array(d.randint(1, 4), indices.dtype).reshape([1] * d.flip())
    return d.op(indices, depth, d.tensor([2], d.dtype_of(2)), axis=d.maybe(d.axis(indices.ndim + 1)))


@sampler("Gather")
def gather(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    return d.op(x, d.indices(d.shape(), x.shape[axis]).astype(d.dtype_of(1)), axis=axis)


@sampler("GatherElements Scatter ScatterElements")
def by_element(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    indices = d.indices([d.randint(min(dim, 1), dim) for dim in x.shape], x.shape[axis])
    return d.op(x, indices, updates=d.tensor(indices.shape), axis=axis, reduction=_reduction(d))


@sampler("GatherND ScatterND")
def by_tuple(d):
    x = d.tensor(d.shape(1))
    batch = d.randrange(x.ndim) if "batch_dims" in d.schema.attributes else 0
    depth, outer = d.randint(1, x.ndim - batch), [*x.shape[:batch], *d.shape()[:2]]
    indices = np.stack([d.indices(outer, dim) for dim in x.shape[batch : batch + depth]], -1)
    return d.op(
        x, indices, updates=d.tensor([*outer, *x.shape[depth:]]), batch_dims=batch, reduction=_reduction(d)
    )


def _reduction(d):
    return d.choice(["none", "add", "mul", *["max", "min"] * (d.opset >= 18)])


@sampler("MatMul")
def matmul(d):
    a = d.tensor(d.shape(1))
    return d.op(a, d.tensor(d.choice([[a.shape[-1]], [*d.broadcastable(a.shape[:-2]), a.shape[-1], 3]])))


@sampler("Gemm")
def gemm(d):
    (m, k, n), flip_a, flip_b = d.ints(3, 0, 4), d.flip(), d.flip()
    a, b, c = d.tensor([m, k]), d.tensor([k, n]), d.tensor(d.broadcastable([m, n]))
    factors = {name: d.choice([0.0, 1.0, 2.0, 0.5]) for name in ("alpha", "beta")}
    return d.op(
        a.T if flip_a else a, b.T if flip_b else b, d.maybe(c), transA=flip_a, transB=flip_b, **factors
    )


def _sliding(d, rank):
    auto_pad = d.choice([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])
    return {
        "kernel_shape": d.ints(rank, 1, 3),
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe(d.ints(2 * rank, 0, d.randint(1, 2))),
        "strides": d.maybe(d.ints(rank, 1, 3)),
        "dilations": d.maybe(d.ints(rank, 1, 2)),
    }


@sampler("Conv ConvTranspose")
def conv(d):
    rank, group, depth, filters = d.ints(4, 1, 3)
    sliding, x = _sliding(d, rank), d.tensor([2, group * depth, *d.ints(rank, 2, 5)])
    outer = [group * filters, depth] if d.op_type == "Conv" else [group * depth, filters]
    weights, bias = d.tensor(outer + sliding["kernel_shape"]), d.maybe(d.tensor([group * filters]))
    extra = {
        "output_padding": d.maybe(d.ints(rank, 0, 1)),
        "output_shape": d.maybe(d.maybe(d.ints(rank, 2, 6))),
    }
    return d.op(x, weights, bias, group=group, **sliding, **extra)


@sampler("MaxPool AveragePool LpPool")
def pool(d):
    rank = d.randint(1, 3)
    flags = {name: d.flip() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    x, count = d.tensor([2, 2, *d.ints(rank, 2, 6)]), d.randint(1, d.schema.max_output)
    return d.op(x, p=d.randint(1, 3), output_count=count, **flags, **_sliding(d, rank))


@sampler("BatchNormalization")
def batch_normalization(d):
    x = d.tensor(d.shape(2))
    scale, bias, mean, variance = (d.tensor(x.shape[1:2]) for _ in range(4))
    return d.op(x, scale, bias, mean, abs(variance) + 1, epsilon=d.maybe(0.25), momentum=d.maybe(0.5))


@sampler("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def quantized(d):
    sliding = _sliding(d, 2)
    shapes = ([1, 2, 5, 5], [3, 2, *sliding["kernel_shape"]]) if "Conv" in d.op_type else ([2, 4, 7], [7, 3])
    x, w = d.tensor(shapes[0]), d.tensor(shapes[1], d.choice([np.int8, np.uint8]))
    each = d.choice([[], [3]])
    x_zero, w_zero = d.tensor([]), d.tensor(each, w.dtype)
    if "Integer" in d.op_type:
        return d.op(x, w, d.maybe(x_zero), d.maybe(w_zero), **sliding)
    x_scale, w_scale, y_scale = (np.full(s, d.choice([0.5, 0.3, 1.0]), np.float32) for s in ([], each, []))
    bias = d.maybe(np.array(d.ints(3, -9, 9), np.int32))
    return d.op(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, d.tensor([]), B=bias, **sliding)


@sampler("Resize Upsample")
def resize(d):
    x = d.tensor([1, 2, *d.ints(2, 1, 7)], d.maybe(np.float32))
    scales = [1.0, 1.0, *(d.choice([0.3, 0.5, 0.6, 0.75, 1.0, 1.1, 1.5, 2.0, 7 / 3, 3.0]) for _ in range(2))]
    if d.op_type == "Upsample":
        scales = [max(scale, 1.0) for scale in scales]
    if d.opset < 11:
        return d.op(x, scales=scales if d.opset == 7 else np.float32(scales), mode=d.maybe("linear"))
    sizes, unused = d.maybe([1, 2, *d.ints(2, 1, 12)]), np.float32([]) if d.opset < 13 else None
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transformation = d.choice(
        modes + {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(d.opset, [])
    )
    mode = d.choice(["nearest", "linear", "cubic"])
    first = 2 if d.opset >= 18 and d.flip() else 0
    roi = np.float32([0, 0, 0.25, -0.1][first:] + [1, 1, 0.8, 1.25][first:])
    return d.op(
        x,
        roi if transformation == "tf_crop_and_resize" else unused,
        unused if sizes else np.float32(scales[first:]),
        sizes=sizes and sizes[first:],
        axes=[2, 3] if first else None,
        keep_aspect_ratio_policy=d.choice([None, "not_larger", "not_smaller"]) if first and sizes else None,
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=d.choice([None, "round_prefer_ceil", "floor", "ceil"]),
        antialias=d.flip() if mode != "nearest" else None,
        exclude_outside=d.flip() if mode == "cubic" else None,
        cubic_coeff_a=d.maybe(-0.5),
        extrapolation_value=d.maybe(9.0),
    )
