"""Normalizations, those of ONNX Runtime included."""

from collections.abc import Sequence

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    INT32,
    Builder,
    Node,
    Replacement,
    Value,
    as_ints,
    known,
    lowering,
    op,
    require,
)
from folder.rules.lower.tensors import leading, places, plus, typed_like, widened
from folder.rules.shapes.spellings import reshaped, reshaped_like

_OWN_EPSILON = 1e-12  # of the skip and embedding normalizations


def _moments(build: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less that, and the variance, in float32 at least."""
    wide = widened(build, x)
    centred = build.Sub(wide, mean := build.ReduceMean(wide, axes=axes))
    return mean, centred, build.ReduceMean(build.Mul(centred, centred), axes=axes)


def _standardized(build: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    _, centred, variance = _moments(build, x, axes)
    return typed_like(build, build.Div(centred, build.Sqrt(build.Add(variance, epsilon))), x)


@lowering(op("LayerNormalization", "com.microsoft::LayerNormalization")("x", "scale", "bias"), inexact=True)
def spell_layer_normalization(
    build: Builder, node: Node, x: Value, scale: Value, bias: Value | None
) -> Replacement:
    """A LayerNormalization is `(x - mean) / sqrt(variance + epsilon) * scale + bias`."""
    mean, centred, variance = _moments(build, x, range(x.axis(node.int("axis", -1)), x.rank))
    spread = build.Sqrt(build.Add(variance, node.number("epsilon", 1e-5)))
    scaled = build.Mul(typed_like(build, build.Div(centred, spread), x), scale)
    statistics = zip(node.outputs[1:], (mean, build.Div(1, spread)), strict=False)
    extras = [typed_like(build, new, old) if old.read_count else None for old, new in statistics]
    return [scaled if bias is None else build.Add(scaled, bias), *extras]


@lowering(op.MeanVarianceNormalization("x"), inexact=True)
def spell_mean_variance_normalization(build: Builder, node: Node, x: Value) -> Value:
    """A MeanVarianceNormalization is `(x - mean) / (sqrt(variance) + epsilon)`."""
    _, centred, variance = _moments(build, x, list(map(x.axis, node.ints("axes"))))
    return typed_like(
        build, build.Div(centred, build.Add(build.Sqrt(variance), node.number("epsilon", 0))), x
    )


def _per_channel(build: Builder, vector: Value, x: Value) -> Value:
    vector = typed_like(build, vector, x)
    return build.Unsqueeze(vector, axes=range(1, x.rank - 1)) if x.rank > 2 else vector


@lowering(op("InstanceNormalization", "GroupNormalization")("x", "scale", "bias"), inexact=True)
def spell_group_normalization(build: Builder, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    """An InstanceNormalization standardizes each channel, and a GroupNormalization each group of them."""
    require(scale.shape == bias.shape == x.shape[1:2])
    if node.op == "InstanceNormalization":
        normal = _standardized(build, x, list(range(2, x.rank)), node.number("epsilon"))
    else:
        (channels,), count = known(as_ints(x.shape[1:2])), node.int("num_groups")
        groups = reshaped(build, x, (x.shape[0], count, channels // count, *x.shape[2:]), [x])
        normal = reshaped_like(
            build, _standardized(build, groups, list(range(2, x.rank + 1)), node.number("epsilon")), x
        )
    return build.Add(build.Mul(normal, _per_channel(build, scale, x)), _per_channel(build, bias, x))


@lowering(op.BatchNormalization("x"), inexact=True)
def spell_batch_normalization(build: Builder, node: Node, x: Value) -> Value:
    """Outside training a BatchNormalization shifts, scales and shifts each channel."""
    require(len(node.outputs) == 1 and not node.int("training_mode", 0) and node.int("spatial", 1))
    require(x.dtype is not FLOAT16)  # the variance may need the range of float32
    scale, bias, mean, variance = (_per_channel(build, each, x) for each in node.operands[1:])
    factor = build.Div(scale, build.Sqrt(build.Add(variance, node.number("epsilon"))))
    return build.Add(build.Mul(build.Sub(x, mean), factor), bias)


@lowering(op.LpNormalization("x"), op("ai.onnx.ml::Normalizer")("x"), inexact=True)
def spell_unit_norm(build: Builder, node: Node, x: Value) -> Value:
    """An LpNormalization or a Normalizer divides by a norm, unless that is 0."""
    if node.op == "LpNormalization":
        kind, axes, wide = f"L{node.int('p')}", [x.axis(node.int("axis"))], widened(build, x)
    else:
        kind, axes, wide = node.text("norm"), [x.axis(-1)], build.Cast(x, to=FLOAT.value)
    if kind == "L2":
        norm = build.Sqrt(build.ReduceSum(build.Mul(wide, wide), axes=axes))
    else:
        require(kind in ("L1", "MAX"))
        norm = (
            build.ReduceSum(build.Abs(wide), axes=axes) if kind == "L1" else build.ReduceMax(wide, axes=axes)
        )
    is_solid = build.Greater(build.Abs(norm), 0)
    return typed_like(build, build.Div(wide, build.Where(is_solid, norm, 1)), node.result)


def _layer_normalized(build: Builder, x: Value, scale: Value, shift: Value | None, epsilon: float) -> Value:
    with build.tentatively():
        return build.LayerNormalization(x, scale, shift, epsilon=epsilon)
    return plus(build, build.Mul(_standardized(build, x, [x.rank - 1], epsilon), scale), shift)


def _by_root_mean_square(build: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Value:
    with build.tentatively():
        require(x.dtype is scale.dtype)
        return build.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    wide = widened(build, x)
    mean = build.ReduceMean(build.Pow(wide, build.constant(2, wide.dtype)), axes=range(x.axis(axis), x.rank))
    return build.Mul(typed_like(build, build.Div(wide, build.Sqrt(build.Add(mean, epsilon))), scale), scale)


@lowering(op.SimplifiedLayerNormalization("x", "scale"), inexact=True)
def spell_simplified_normalization(build: Builder, node: Node, x: Value, scale: Value) -> Replacement:
    """A SimplifiedLayerNormalization is an RMSNormalization."""
    return leading(
        node, _by_root_mean_square(build, x, scale, node.int("axis", -1), node.number("epsilon", 1e-5))
    )


@lowering(
    op("com.microsoft::SkipLayerNormalization")("x", "skip", "scale", "shift", "bias"),
    op("com.microsoft::SkipSimplifiedLayerNormalization")("x", "skip", "scale", "bias"),
    inexact=True,
)
def spell_skip_normalization(
    build: Builder, node: Node, x: Value, skip: Value, scale: Value, shift: Value | None, bias: Value | None
) -> Replacement:
    """A skip normalization adds a bias and the skip, and then normalizes the last axis."""
    total, epsilon = build.Add(plus(build, x, bias), skip), node.number("epsilon", _OWN_EPSILON)
    if "Simplified" in node.op:
        return leading(node, _by_root_mean_square(build, total, scale, -1, epsilon), None, None, total)
    return leading(node, _layer_normalized(build, total, scale, shift, epsilon), None, None, total)


@lowering(
    op("com.microsoft::EmbedLayerNormalization")(
        "ids", "segments", None, None, None, None, None, "mask", "positions"
    ),
    inexact=True,
)
def spell_embedding(
    build: Builder,
    node: Node,
    ids: Value,
    segments: Value | None,
    mask: Value | None,
    positions: Value | None,
) -> Replacement:
    """An EmbedLayerNormalization normalizes the sum of its embeddings, and counts the ones of a mask."""
    total = build.Add(build.Gather(node[2], ids), build.Gather(node[3], positions or places(build, ids, 1)))
    total = plus(build, total, segments and build.Gather(node[4], segments))
    ones = build.Mul(ids, 0) if mask is None else build.Cast(build.Equal(mask, 1), to=INT32.value)
    y = _layer_normalized(build, total, node[5], node[6], node.number("epsilon", _OWN_EPSILON))
    return leading(node, y, build.ReduceSum(ones, axes=[1], keepdims=0), total)
