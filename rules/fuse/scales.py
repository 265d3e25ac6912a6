"""Constant scales and shifts that go into the weights of a layer."""

import numpy as np

from folder.rewriting import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    VIEW_OPS,
    Array,
    Builder,
    Node,
    Value,
    as_ints,
    const,
    known,
    low,
    op,
    require,
    rule,
)
from folder.rules.fuse.coefficients import (
    doubles,
    error_allowance,
    per_channel,
    plus,
    reciprocal,
    require_kept,
    require_modest,
    rounded,
    stored_product,
    times,
)
from folder.rules.operands import (
    ARITHMETIC,
    MOVE_OPS,
    REALS,
    affine,
    fits_into,
    is_inference,
    normalization,
    private_producer,
)

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_LAYER_OPS = (
    *_CONVOLUTIONS,
    "Gemm",
    "MatMul",
    "BatchNormalization",
    "LayerNormalization",
    "RMSNormalization",
)
_LONGEST_WAY = 6
_MOST_UNEVEN = 2  # which costs one bit


def _scaled_weight(build: Builder, layer: Node, scale: Array) -> Value:
    """Input 1 of a layer, with each output channel scaled."""
    # With a larger scale, terms that cancel might overflow.
    require(np.abs(scale).max(initial=0) <= error_allowance(layer[1].dtype) ** 4)
    weight = layer[1].array
    if layer.op == "ConvTranspose" and scale.size > 1:
        groups = layer.int("group")
        require(scale.size == weight.shape[1] * groups and len(weight) % groups == 0)
        scale = np.repeat(scale.reshape(groups, -1), len(weight) // groups, axis=0)
    if layer.op in _CONVOLUTIONS or (layer.op == "Gemm" and layer.int("transB")):
        scale = scale.reshape(scale.shape + (1,) * (weight.ndim - scale.ndim))
    return stored_product(build, weight, scale, layer[1].dtype)


def _absorb(build: Builder, layer: Node, scale: Array | None, shift: Array | None) -> Value:
    """The layer, followed by a scale and a shift that broadcast to its result."""
    dtype = layer.result.dtype
    require(dtype in REALS and layer[1].is_constant and len(layer.outputs) == 1)
    require(layer[1].dtype in REALS[REALS.index(dtype) :])  # a narrower weight would round the factor
    require(layer.op != "BatchNormalization" or is_inference(layer))
    require(layer.op != "MatMul" or layer[1].rank > 1)
    rank = layer.result.rank
    axis = 1 if layer.op in (*_CONVOLUTIONS, "BatchNormalization") else -1
    scale, shift = (None if part is None else per_channel(part, axis, rank) for part in (scale, shift))
    has_bias = len(layer.operands) > 2
    bias = times(doubles(layer[2]), layer.number("beta", 1.0)) if has_bias else None
    if bias is not None and scale is not None:
        require_modest(bias, dtype)
        bias = times(bias, scale)
    if shift is not None:
        require(layer.op not in ("MatMul", "RMSNormalization"))
        require_modest(shift, dtype)
        channels = layer[1].shape if layer.op == "LayerNormalization" else (layer.result.shape[axis],)
        bias = plus(np.zeros(known(as_ints(channels))) if bias is None else bias, shift, dtype, is_bias=True)
    weight = layer[1] if scale is None else _scaled_weight(build, layer, scale)
    inputs = [layer[0], weight, *([] if bias is None else [rounded(build, bias, layer[1].dtype)])]
    return build.copy(layer, *inputs, **({"beta": None} if layer.op == "Gemm" else {}))[0]


def _absorb_arithmetic(build: Builder, layer: Node, scale: Array | None, shift: Array | None) -> Value:
    """Quantizers give a matrix one scale, so uneven factors would cost its small columns their digits."""
    if layer.op in ("Gemm", "MatMul") and scale is not None and scale.size:
        require(np.abs(scale).max() <= _MOST_UNEVEN * np.abs(scale).min())
    return _absorb(build, layer, scale, shift)


@rule(op.BatchNormalization(op(*_CONVOLUTIONS, "Gemm", "BatchNormalization").bind("layer")), inexact=True)
def fuse_batchnorm(build: Builder, node: Node, layer: Node) -> Value:
    """A BatchNormalization goes into the weights and bias of the Conv, ConvTranspose or Gemm before it."""
    return _absorb(build, layer, *normalization(node))


_PRODUCT, _VIEW = op.MatMul("x", const("weight")).bind("product"), op(*VIEW_OPS)


@rule(
    op.BatchNormalization(_PRODUCT),
    _VIEW(op.BatchNormalization(_VIEW(_PRODUCT)).bind("flat")),
    inexact=True,
)
def fuse_batchnorm_into_matmul(
    build: Builder, node: Node, flat: Node | None, product: Node, x: Value, weight: Value, result: Value
) -> Value:
    """A BatchNormalization of a MatMul's rows, flattened or not, goes into its weights and leaves an Add."""
    norm = flat or node
    require(weight.rank == norm[0].rank == 2 and x.dtype in REALS)
    require(result.shape == product.result.shape and norm[0].shape[1] == weight.shape[1])
    scale, shift = normalization(norm)
    return build.Add(build.MatMul(x, _scaled_weight(build, product, scale)), rounded(build, shift, x.dtype))


def _feeds(node: Node, *ops: str) -> Node | None:
    """The private producer of the node's one operand that is no constant."""
    variables = [x for x in node.operands if not x.is_constant]
    return private_producer(variables[0], *ops) if len(variables) == 1 else None


@rule(ARITHMETIC.after(*_LAYER_OPS), inexact=True)
def fuse_scale_and_shift(build: Builder, node: Node) -> Value | None:
    """A constant Mul, Div, Add, Sub or Neg goes into the convolution, product or normalization before it."""
    layer = _feeds(node, *_LAYER_OPS)
    return None if layer is None else _absorb_arithmetic(build, layer, *affine(build, node)[1:])


@rule(op("Mul", "Div").after("Add", *MOVE_OPS), inexact=True)
def fuse_distant_scale(build: Builder, node: Node) -> Value | None:
    """A constant factor goes into the weights of a layer past its bias, and past reshapes and Transposes."""
    if _feeds(node, "Add", *MOVE_OPS) is None:
        return None
    x, scale, _ = affine(build, node)
    way: list[Node] = []
    while len(way) < _LONGEST_WAY and (step := private_producer(x, "Add", *MOVE_OPS)):
        way.append(step)
        x = affine(build, step).x if step.op == "Add" else step[0]
    layer, factor = known(private_producer(x, *_CONVOLUTIONS, "Gemm", "MatMul")), known(scale)
    require(way and layer[1].read_count == 1)
    if any(step.op != "Add" for step in way):
        require(factor.size == 1)
        factor = factor.reshape(())
    x = _absorb_arithmetic(build, layer, factor, None)
    for step in reversed(way):
        if step.op == "Add":
            require_modest(shift := known(affine(build, step).shift), x.dtype)
            x = build.Add(x, stored_product(build, shift, factor, x.dtype))
        else:
            x = build.copy(step, x)[0]
    return x


@rule(op.MatMul(op.Mul("a", const("s")), op.Mul("b", const("t"))), inexact=True)
def merge_matmul_scales(build: Builder, a: Value, b: Value, s: Value, t: Value) -> Value:
    """Scalar factors on both operands of a MatMul are one. In float16 they stay apart, to keep the range."""
    require(a.dtype in (FLOAT, DOUBLE) and s.rank <= a.rank and t.rank <= b.rank)
    require(1 / error_allowance(a.dtype) <= abs(t.scalar) <= error_allowance(a.dtype))  # `a` keeps its range
    return build.MatMul(build.Mul(a, stored_product(build, np.array(s.scalar), t.scalar, a.dtype)), b)


def _per_input_channel(conv: Node, numbers: Array) -> Array:
    """A constant that broadcasts to a Conv's input, shaped to broadcast to its weight."""
    outputs, inputs, *kernel = known(conv[1].fact.static_shape)
    vector, groups = per_channel(numbers, 1, len(kernel) + 2), conv.int("group")
    if vector.size > 1:
        require(vector.size == inputs * groups and outputs % groups == 0)
        vector = np.repeat(vector.reshape(groups, inputs), outputs // groups, axis=0)
    return vector.reshape(vector.shape + (1,) * (len(kernel) + 2 - vector.ndim))


def _with_scaled_input(build: Builder, conv: Node, scale: Array) -> Value:
    return stored_product(build, conv[1].array, _per_input_channel(conv, scale), conv[1].dtype)


def _bias_that_outlasts(conv: Node, term: Array) -> Array:
    """A Conv's bias. The data may cancel a term of the input, whose rounding must not then swamp it."""
    weight, dtype = conv[1].array, conv[1].dtype
    bias = doubles(conv[2]) if conv.has("B") else np.zeros(len(weight))
    reach = np.abs(weight).sum(axis=tuple(range(2, weight.ndim)), dtype=np.float64, keepdims=True)
    require_kept(
        (reach * abs(_per_input_channel(conv, term))).sum(axis=1).ravel(),
        bias * error_allowance(dtype),
        dtype,
    )
    return bias


def _is_padded(conv: Node) -> bool:
    return conv.text("auto_pad").startswith("SAME") or any(conv.ints("pads", ()))


@rule(op.Conv(ARITHMETIC.bind("step"), const("weight")), inexact=True)
def fuse_input_scale_and_shift(build: Builder, node: Node, step: Node, weight: Value) -> Value:
    """A constant factor goes into the Conv after it, and so does a constant term if the Conv pads nothing."""
    require(step.result.read_count == 1)  # spares reading the weight
    x, scale, shift = affine(build, step)
    require(x.dtype is not FLOAT16)  # the step may be what keeps the sums in range
    if shift is None:
        return build.copy(node, x, _with_scaled_input(build, node, known(scale)))[0]
    require(scale is None and not _is_padded(node))
    sums = weight.array.sum(axis=tuple(range(2, weight.rank)), dtype=np.float64, keepdims=True)
    bias = (sums * _per_input_channel(node, shift)).sum(axis=1).ravel()
    bias += _bias_that_outlasts(node, shift)
    return build.copy(node, x, weight, rounded(build, bias, x.dtype))[0]


@rule(op.Conv(op.Add(op("Mul", "Div").bind("step"), const("term")), const("weight")), inexact=True)
def fuse_input_scale_past_shift(build: Builder, node: Node, step: Node, term: Value) -> Value:
    """In a Conv of `x * a + b`, the factor goes into the weights and `x + b / a` is left."""
    require(step.result.read_count == node[0].read_count == 1)  # spares reading the weight
    x, scale, _ = affine(build, step)
    require(x.dtype is not FLOAT16 and fits_into(term, x) and known(scale).size <= low(term.size))
    _bias_that_outlasts(node, doubles(term))
    shifted = build.Add(x, stored_product(build, doubles(term), reciprocal(known(scale)), x.dtype))
    return build.copy(node, shifted, _with_scaled_input(build, node, known(scale)))[0]


@rule(op(*_CONVOLUTIONS, "Gemm")("x", "weight", const("bias")), inexact=True)
def drop_zero_bias(build: Builder, node: Node, x: Value, weight: Value, bias: Value) -> Value | None:
    """A bias of zeros is left out."""
    return build.copy(node, x, weight, None)[0] if bias.fill == 0 else None
