"""The parts of attention that the standard ops and those of ONNX Runtime share."""

import numpy as np

from folder.rewriting import Builder, Value, algebra, as_ints, known, require
from folder.rules.lower.tensors import places
from folder.rules.shapes.spellings import reshaped, reshaped_like, size_of

HEADS, TOKENS, CHANNELS = 1, 2, 3


def _split_heads(build: Builder, x: Value, heads: int) -> Value:
    require(x.rank == 3 and heads > 0)
    return reshaped(build, x, (*x.shape[:2], heads, algebra.floordiv(x.shape[2], heads)), [x])


def by_heads(build: Builder, x: Value, heads: int) -> Value:
    return build.Transpose(_split_heads(build, x, heads), perm=[0, 2, 1, 3])


def by_tokens(build: Builder, x: Value) -> Value:
    x = build.Transpose(x, perm=[0, 2, 1, 3])
    return reshaped(build, x, (*x.shape[:2], x.shape[2] * x.shape[3]), [x])


def for_each_head(build: Builder, x: Value, q: Value) -> Value:
    """Keys or values, repeated for the heads of the queries that share them."""
    if x.shape[HEADS] in (1, q.shape[HEADS]):
        return x
    own, wanted = (size_of(build, each, HEADS) for each in (x, q))
    return build.Gather(x, build.Div(build.Mul(places(build, q, HEADS), own), wanted), axis=HEADS)


def scores_of(build: Builder, q: Value, k: Value, scale: float | None) -> Value:
    if scale is None:
        q = build.Div(q, build.Sqrt(build.Cast(size_of(build, q, CHANNELS), to=q.dtype.value)))
    else:
        q = build.Mul(q, scale)
    return build.MatMul(q, build.Transpose(for_each_head(build, k, q), perm=[0, 1, 3, 2]))


def soft_capped(build: Builder, scores: Value, cap: float) -> Value:
    return build.Mul(build.Tanh(build.Div(scores, cap)), cap) if cap else scores


def with_columns_of(build: Builder, bias: Value, k: Value, filler: float) -> Value:
    """A mask, padded to a column for each key."""
    if bias.shape[-1] == k.shape[TOKENS]:
        return bias
    gap = build.Unsqueeze(build.Sub(size_of(build, k, TOKENS), size_of(build, bias, -1)), axes=[0])
    return build.Pad(bias, pads=build.Concat([0] * (2 * bias.rank - 1), gap, axis=0), constant_value=filler)


def rotated(
    build: Builder, x: Value, tables: list[Value], count: int, turned: int, is_interleaved: int
) -> Value:
    """`tables` are cosines and sines by batch and token. In `count` heads, `turned` channels turn, or all."""
    heads = x if x.rank == 4 else _split_heads(build, x, count)
    (width,) = known(as_ints(heads.shape[CHANNELS:]))
    half = (turned or width) // 2

    def channels(whole: Value, start: int, end: int) -> Value:
        is_all = (start, end) == (0, whole.shape[CHANNELS])
        return whole if is_all else build.Slice(whole, starts=[start], ends=[end], axes=[CHANNELS])

    cos, sin = (channels(build.Unsqueeze(each, axes=[1 if x is heads else 2]), 0, half) for each in tables)
    pairs = np.arange(2 * half).reshape(half, 2).T
    if is_interleaved:
        a, b = (build.Gather(heads, each, axis=CHANNELS) for each in pairs)
    else:
        a, b = channels(heads, 0, half), channels(heads, half, 2 * half)
    parts = [build.Sub(build.Mul(a, cos), build.Mul(b, sin)), build.Add(build.Mul(a, sin), build.Mul(b, cos))]
    rest = [channels(heads, 2 * half, width)] if 2 * half < width else []
    y = build.Concat(*parts, *rest, axis=CHANNELS)
    if is_interleaved:
        y = build.Gather(y, np.argsort([*pairs.flat, *range(2 * half, width)]), axis=CHANNELS)
    return y if x is heads else reshaped_like(build, y, x)
