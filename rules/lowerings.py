"""Ops that the target lacks, or the opset, spelled out in others."""

import math

import numpy as np

from folder.rewriting import (
    BOOL,
    FLOAT,
    FLOAT16,
    FLOATS,
    INT64,
    INTEGERS,
    VIEW_OPS,
    Builder,
    Node,
    Replacement,
    Value,
    as_ints,
    cast_target,
    known,
    low,
    lowering,
    op,
    require,
    split_sizes,
)
from folder.rules.support.spellings import reshaped, reshaped_like, size_of, transposed

# The spec's functions for these compute just what their ops do.
_EXACT_FUNCTIONS = "CenterCropPad DepthToSpace GreaterOrEqual LessOrEqual SpaceToDepth"
# These lose digits to cancellation, or overflow, where their ops do not.
_POOR_FUNCTIONS = ("GroupNormalization", "LayerNormalization", "MeanVarianceNormalization", "Softplus")


@lowering(op.IsNaN("x"))
def spell_is_nan(build: Builder, x: Value) -> Value:
    """Only a NaN is neither above -1 nor below 1. Some runtimes take it for equal to itself."""
    return build.Not(build.Or(build.Greater(x, -1), build.Less(x, 1)))


@lowering(op.IsInf("x"))
def spell_is_inf(build: Builder, node: Node, x: Value) -> Value:
    """Only an infinity lies beyond the largest number."""
    require(x.dtype in FLOATS)
    largest, (up, down) = np.finfo(x.dtype.numpy()).max, map(node.int, ("detect_positive", "detect_negative"))
    side = build.Abs(x) if up and down else build.Neg(x) if down else x
    return build.Greater(side, largest if up or down else math.inf)


@lowering(op.CastLike("x"))
def spell_cast_like(build: Builder, node: Node, x: Value) -> Value:
    """A CastLike to one of the older types is a Cast without settings."""
    require((to := cast_target(node)).bitwidth > 8 or to in (*INTEGERS, BOOL))
    return build.Cast(x, to=to.value)


@lowering(op.Mod("a", "b"))
def spell_mod(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """An integer remainder is what a division leaves, with the divisor's sign unless `fmod` is set."""
    require(a.dtype in INTEGERS)
    rest = build.Sub(a, build.Mul(build.Div(a, b), b))
    if node.int("fmod") or not a.dtype.is_signed():
        return rest
    below = build.And(build.Less(rest, 0), build.Greater(b, 0))
    above = build.And(build.Greater(rest, 0), build.Less(b, 0))
    return build.Add(rest, build.Mul(b, build.Cast(build.Or(below, above), to=a.dtype.value)))


@lowering(op("Max", "Min")("x"))
def spell_extreme(build: Builder, node: Node, x: Value) -> Value:
    """The greater or lesser of integers is picked by a comparison."""
    require(x.dtype in INTEGERS)
    for other in node.operands[1:]:
        x = build.Where(build.Less(x, other), *((other, x) if node.op == "Max" else (x, other)))
    return x


@lowering(op("Clip", "Relu")("x"))
def spell_clamp(build: Builder, node: Node, x: Value) -> Value:
    """A Clip or a Relu is a Max and a Min, which may give a zero the other sign."""
    require(x.dtype in INTEGERS or not node.options.exact)
    most = np.finfo(x.dtype.numpy()).max if x.dtype in FLOATS and node.op == "Clip" else None
    limits = [node.get("min") if node.op == "Clip" else 0, node.get("max")]
    defaults = (None, None) if most is None else (-most, most)
    for op_type, given, default in zip(("Max", "Min"), limits, defaults, strict=True):
        if (limit := default if given is None else given) is None:
            continue
        if x.dtype in INTEGERS:
            x = build.Where(build.make("Less" if op_type == "Max" else "Greater", x, limit)[0], limit, x)
        else:
            (x,) = build.make(op_type, x, limit)
    return x


@lowering(op("Neg", "Reciprocal")("x"), inexact=True)
def spell_inverse(build: Builder, node: Node, x: Value) -> Value:
    """Neg multiplies by -1, and Reciprocal divides 1."""
    return build.Mul(x, -1) if node.op == "Neg" else build.Div(1, x)


@lowering(op.Pow("x", "exponent"), inexact=True)
def spell_power(build: Builder, x: Value, exponent: Value, result: Value) -> Value:
    """A square or a cube is a product."""
    require(exponent.is_constant and exponent.scalar in (2, 3) and result.shape == x.shape)
    return build.Mul(x, x if exponent.scalar == 2 else build.Mul(x, x))


@lowering(op("Sum", "Mean")("x"), inexact=True)
def spell_sum(build: Builder, node: Node, x: Value) -> Value:
    """A Sum or Mean of several tensors is a chain of Adds."""
    for other in node.operands[1:]:
        x = build.Add(x, other)
    return x if node.op == "Sum" else build.Div(x, len(node.operands))


@lowering(op.Gemm("a", "b", "c"), inexact=True)
def spell_gemm(build: Builder, node: Node, a: Value, b: Value, c: Value | None) -> Value:
    """A Gemm is a MatMul between Transposes, factors and an Add."""

    def scaled(x: Value, factor: float) -> Value:
        require(factor == 1 or x.dtype in FLOATS)
        return x if factor == 1 else build.Mul(x, factor)

    require(a.rank == 2)
    a, b = (transposed(build, x, (1, 0)) if node.int(f) else x for x, f in ((a, "transA"), (b, "transB")))
    product = scaled(build.MatMul(a, b), node.number("alpha"))
    return (
        product
        if c is None or not node.number("beta")
        else build.Add(product, scaled(c, node.number("beta")))
    )


@lowering(op(*VIEW_OPS)("x"))
def spell_view(build: Builder, node: Node, x: Value, result: Value) -> Value:
    """Flatten, Squeeze and Unsqueeze are a Reshape, and the -1 in a Reshape is a size that can be stated."""
    require(node.op != "Reshape" or -1 in node[1].elements)
    if node.op != "Flatten":
        return reshaped(build, x, result.shape, [x])
    shape, axis = build.Shape(x), node.int("axis") + x.rank * (node.int("axis") < 0)
    sides = (build.Slice(shape, starts=[start], ends=[end]) for start, end in ((0, axis), (axis, x.rank)))
    return reshaped(build, x, result.shape, [x], build.Concat(*map(build.ReduceProd, sides), axis=0))


@lowering(op.Split("x"))
def spell_split(build: Builder, node: Node, x: Value) -> Replacement:
    """Each part of a Split is a Slice."""
    ends, axis = np.cumsum([0, *known(as_ints(split_sizes(node)))]).tolist(), x.axis(node.int("axis"))
    return [
        build.Slice(x, starts=[ends[at]], ends=[ends[at + 1]], axes=[axis]) for at in range(len(ends) - 1)
    ]


@lowering(op.ConstantOfShape("shape"))
def spell_fill(build: Builder, shape: Value, result: Value) -> Value:
    """A ConstantOfShape is an Expand of its number."""
    return build.Expand(build.constant(known(result.fill)), shape)


@lowering(op.Expand("x", "shape"))
def spell_expand(build: Builder, x: Value, shape: Value, result: Value) -> Value:
    """An Expand is a Tile, if that is known to repeat only dims of size 1."""
    old = (1,) * (result.rank - x.rank) + x.shape
    require(all(size in (1, new) for size, new in zip(old, result.shape, strict=True)))
    repeats = [new if size == 1 else 1 for size, new in zip(old, result.shape, strict=True)]
    x = build.Unsqueeze(x, axes=range(added)) if (added := result.rank - x.rank) else x
    return build.Tile(x, known(as_ints(tuple(repeats))))


@lowering(op.Expand("x", "shape"))
def spell_expand_by_ones(build: Builder, x: Value, shape: Value) -> Value:
    """An Expand is a product with ones of that shape."""
    ones = build.ConstantOfShape(shape, value=np.ones(1, x.dtype.numpy()))
    return build.And(x, ones) if x.dtype is BOOL else build.Mul(x, ones)


@lowering(op.Tile("x", "repeats"))
def spell_tile(build: Builder, x: Value, repeats: tuple[int, ...]) -> Value:
    """A Tile is a Concat along each axis that it repeats."""
    require(all(0 < count <= 256 for count in repeats))
    for axis, count in enumerate(repeats):
        x = build.Concat(*[x] * count, axis=axis) if count > 1 else x
    return x


@lowering(op.Trilu("x", "k"))
def spell_trilu(build: Builder, node: Node, x: Value, k: Value | None) -> Value:
    """A Trilu keeps the elements whose column is far enough from their row."""
    rows, columns = (build.Range(0, size_of(build, x, axis), 1) for axis in (-2, -1))
    offsets = build.Sub(columns, build.Unsqueeze(rows, axes=[1]))
    is_cleared = (build.Less if node.int("upper") else build.Greater)(offsets, 0 if k is None else k)
    if x.dtype is BOOL:
        return build.And(build.Not(is_cleared), x)
    return build.Where(is_cleared, 0, x)  # a runtime may drop the sign of a zero in the first choice


@lowering(op.GatherND("x", "indices"))
def spell_gather_nd(build: Builder, node: Node, x: Value, indices: Value) -> Value:
    """A GatherND is a Gather from the flattened axes, at each coordinate times its stride."""
    (depth,), place = known(as_ints(indices.shape[-1:])), None
    require(not node.int("batch_dims", 0) and depth and indices.dtype is INT64)
    require(all(low(size) > 0 for size in x.shape[depth:]))  # of empty rows, only Gather checks the indices
    for axis in range(depth):
        size, index = size_of(build, x, axis), build.Gather(indices, axis, axis=indices.rank - 1)
        index = build.Add(index, build.Mul(build.Cast(build.Less(index, 0), to=INT64.value), size))
        place = index if place is None else build.Add(build.Mul(place, size), index)
    flat = (math.prod(x.shape[1:depth], start=x.shape[0]), *x.shape[depth:])
    return build.Gather(reshaped(build, x, flat, [x]), place)


@lowering(op.GatherElements("x", "indices"))
def spell_gather_elements(build: Builder, node: Node, x: Value, indices: Value) -> Value:
    """A GatherElements is a Gather from the flattened tensor."""
    along, place = x.axis(node.int("axis")), None
    for axis in range(x.rank):
        size = size_of(build, x, axis)
        if axis == along:
            index = build.Cast(indices, to=INT64.value)
            index = build.Add(index, build.Mul(build.Cast(build.Less(index, 0), to=INT64.value), size))
        else:
            index = build.Reshape(
                build.Range(0, size_of(build, indices, axis), 1), [-1, *[1] * (x.rank - axis - 1)]
            )
        place = index if place is None else build.Add(build.Mul(place, size), index)
    return build.Gather(build.Reshape(x, [-1]), place)


@lowering(op.Einsum(), inexact=True)
def spell_einsum(build: Builder, node: Node) -> Value:
    """An Einsum is Transposes, sums and MatMuls."""
    (x, letters), *others = terms = _terms(node)
    wanted = _einsum_result(node, [each for _, each in terms])
    for at, (y, theirs) in enumerate(others):
        needed = wanted + "".join(each for _, each in others[at + 1 :])
        x, letters = _contracted(
            build,
            *_summed(build, x, letters, needed + theirs),
            *_summed(build, y, theirs, needed + letters),
            needed,
        )
    x, letters = _summed(build, x, letters, wanted)
    return transposed(build, x, list(map(letters.index, wanted)))


_DOTS = "0123456789"  # name the axes that an ellipsis stands for, the last of them 9


def _terms(node: Node) -> list[tuple[Value, str]]:
    texts, terms = node.text("equation").replace(" ", "").partition("->")[0].split(","), []
    for x, text in zip(node.operands, texts, strict=True):
        letters = text.replace("...", _DOTS[len(_DOTS) - (x.rank - len(text) + 3) :])
        require(len(set(letters)) == len(letters) == x.rank)
        terms.append((x, letters))
    return terms


def _einsum_result(node: Node, terms: list[str]) -> str:
    every = "".join(terms)
    dots = "".join(sorted(set(every) & set(_DOTS)))
    _, arrow, text = node.text("equation").replace(" ", "").partition("->")
    lone = sorted(letter for letter in every if every.count(letter) == 1 and letter not in dots)
    return text.replace("...", dots) if arrow else dots + "".join(lone)


def _summed(build: Builder, x: Value, letters: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return build.ReduceSum(x, axes=axes, keepdims=0) if axes else x, "".join(
        filter(needed.__contains__, letters)
    )


def _contracted(build: Builder, a: Value, mine: str, b: Value, theirs: str, needed: str) -> tuple[Value, str]:
    """All but one summed axis, one row and one column are batch axes, over which MatMul broadcasts."""
    summed = [letter for letter in mine if letter in theirs and letter not in needed]
    row, column = ([x for x in own if x not in other][-1:] for own, other in ((mine, theirs), (theirs, mine)))
    inner = summed[-1:]
    batch = [letter for letter in dict.fromkeys(mine + theirs) if letter not in (*inner, *row, *column)]

    def arranged(x: Value, letters: str, order: list[str]) -> Value:
        x = transposed(build, x, [letters.index(letter) for letter in order if letter in letters])
        missing = [axis for axis, letter in enumerate(order) if letter not in letters]
        return build.Unsqueeze(x, axes=missing) if missing else x

    order = [*batch, *(row or "-"), *(column or "+")]
    a, b = (
        arranged(a, mine, [*order[:-1], *(inner or "*")]),
        arranged(b, theirs, [*batch, *(inner or "*"), order[-1]]),
    )
    require(a.shape[-1] == b.shape[-2])  # an Einsum would stretch a size of 1
    gone = [axis for axis, letter in enumerate(order) if letter in "+-"]
    product = build.Squeeze(build.MatMul(a, b), axes=gone) if gone else build.MatMul(a, b)
    return _summed(build, product, "".join(order).strip("+").replace("-", ""), needed)


def _standardized(build: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    """With the statistics in float32 at least, and the mean taken off before the squares."""
    wide = build.Cast(x, to=FLOAT.value) if x.dtype.bitwidth < FLOAT.bitwidth else x
    centred = build.Sub(wide, build.ReduceMean(wide, axes=axes))
    spread = build.Sqrt(build.Add(build.ReduceMean(build.Mul(centred, centred), axes=axes), epsilon))
    normal = build.Div(centred, spread)
    return normal if wide is x else build.Cast(normal, to=x.dtype.value)


@lowering(op.LayerNormalization("x", "scale", "bias"), inexact=True)
def spell_layer_normalization(
    build: Builder, node: Node, x: Value, scale: Value, bias: Value | None
) -> Value:
    """A LayerNormalization is `(x - mean) / sqrt(variance + epsilon) * scale + bias`."""
    axes = list(range(x.axis(node.int("axis")), x.rank))
    scaled = build.Mul(_standardized(build, x, axes, node.number("epsilon")), scale)
    return scaled if bias is None else build.Add(scaled, bias)


def _per_channel(build: Builder, vector: Value, x: Value) -> Value:
    vector = vector if vector.dtype is x.dtype else build.Cast(vector, to=x.dtype.value)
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


@lowering(op("GlobalAveragePool", "GlobalMaxPool")("x"), inexact=True)
def spell_global_pool(build: Builder, node: Node, x: Value) -> Value:
    """A global pool reduces all the axes after the channels."""
    require(x.rank > 2)
    return build.make("ReduceMax" if "Max" in node.op else "ReduceMean", x, axes=range(2, x.rank))[0]


@lowering(op.AveragePool("x", count_include_pad=1, ceil_mode=0), inexact=True)
def spell_pool_padding(build: Builder, node: Node, x: Value) -> Value:
    """Padding that an average counts is a Pad with zeros."""
    pads = node.ints("pads")
    require(any(pads))
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return build.copy(node, build.Pad(x, pads=[0, 0, *before, 0, 0, *after]), pads=None)[0]


@lowering(op.Softplus("x"), inexact=True)
def spell_softplus(build: Builder, x: Value) -> Value:
    """A Softplus is `relu(x) + log(1 + exp(-abs(x)))`, which cannot overflow."""
    return build.Add(build.Relu(x), build.Log(build.Add(build.Exp(build.Neg(build.Abs(x))), 1)))


@lowering(op(*_EXACT_FUNCTIONS.split()))
def expand_exact_function(build: Builder, node: Node) -> Replacement:
    """An op that only compares or moves elements is the function that the spec defines it by."""
    return build.expand(node)


@lowering(op(), inexact=True)
def expand_function(build: Builder, node: Node) -> Replacement:
    """Any other op that the spec defines by a function, such as Gelu or Attention, is that function."""
    require(node.is_pure and node[0].dtype in FLOATS and node.op not in _POOR_FUNCTIONS)
    # With a cache, runtimes and the spec's function disagree on where the diagonal lies.
    require(not (node.op == "Attention" and node.int("is_causal") and node.has("past_key")))
    return build.expand(node)
