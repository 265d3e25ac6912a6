"""Attention and RotaryEmbedding, as ONNX Runtime computes them. Their functions in the spec differ."""

from collections.abc import Iterator

import numpy as np

from folder.rewriting import (
    BOOL,
    FIRST_TO_ATTEND_TO_THE_LOWEST,
    INT64,
    Array,
    Builder,
    Node,
    Replacement,
    Value,
    algebra,
    as_ints,
    known,
    lowering,
    op,
    require,
)
from folder.rules.shapes.spellings import reshaped, reshaped_like, size_of

_FIRST_THAT_PADS_MASKS = 24
_HEADS, _TOKENS, _CHANNELS = 1, 2, 3


def _split_heads(build: Builder, x: Value, heads: int) -> Value:
    require(x.rank == 3 and heads > 0)
    return reshaped(build, x, (*x.shape[:2], heads, algebra.floordiv(x.shape[2], heads)), [x])


def _merged_heads(build: Builder, x: Value) -> Value:
    return reshaped(build, x, (*x.shape[:2], x.shape[2] * x.shape[3]), [x])


@lowering(op.RotaryEmbedding("x", "cos", "sin", "positions"), inexact=True)
def spell_rotary_embedding(
    build: Builder, node: Node, x: Value, cos: Value, sin: Value, positions: Value | None
) -> Value:
    """A RotaryEmbedding turns pairs of channels, each by its angle."""
    heads = x if x.rank == 4 else _split_heads(build, x, node.int("num_heads"))
    (width,) = known(as_ints(heads.shape[_CHANNELS:]))
    half = (node.int("rotary_embedding_dim") or width) // 2

    def channels(whole: Value, start: int, end: int) -> Value:
        is_all = (start, end) == (0, whole.shape[_CHANNELS])
        return whole if is_all else build.Slice(whole, starts=[start], ends=[end], axes=[_CHANNELS])

    tables = (table if positions is None else build.Gather(table, positions) for table in (cos, sin))
    cos, sin = (channels(build.Unsqueeze(each, axes=[1 if x is heads else 2]), 0, half) for each in tables)
    pairs = np.arange(2 * half).reshape(half, 2).T
    if is_interleaved := node.int("interleaved"):
        a, b = (build.Gather(heads, places, axis=_CHANNELS) for places in pairs)
    else:
        a, b = channels(heads, 0, half), channels(heads, half, 2 * half)
    parts = [build.Sub(build.Mul(a, cos), build.Mul(b, sin)), build.Add(build.Mul(a, sin), build.Mul(b, cos))]
    rest = [channels(heads, 2 * half, width)] if 2 * half < width else []
    y = build.Concat(*parts, *rest, axis=_CHANNELS)
    if is_interleaved:
        y = build.Gather(y, np.argsort([*pairs.flat, *range(2 * half, width)]), axis=_CHANNELS)
    return y if x is heads else reshaped_like(build, y, x)


@lowering(op.Attention("q", "k", "v"), inexact=True)
def spell_attention(build: Builder, node: Node, q: Value, k: Value, v: Value) -> Replacement:
    """An Attention is `softmax(q @ k * scale + mask) @ v`, with zeros for a query that sees no key."""
    if is_flat := q.rank == 3:
        pairs = ((q, "q_num_heads"), (k, "kv_num_heads"), (v, "kv_num_heads"))
        q, k, v = (build.Transpose(_split_heads(build, x, node.int(n)), perm=[0, 2, 1, 3]) for x, n in pairs)
    if node.has("past_key"):
        k, v = (
            build.Concat(known(node.input(n)), x, axis=_TOKENS)
            for x, n in ((k, "past_key"), (v, "past_value"))
        )
    keys, values = (_for_each_head(build, x, q) for x in (k, v))
    if node.has("scale"):
        q = build.Mul(q, node.number("scale"))
    else:
        q = build.Div(q, build.Sqrt(build.Cast(size_of(build, q, _CHANNELS), to=q.dtype.value)))
    scores = capped = build.MatMul(q, build.Transpose(keys, perm=[0, 1, 3, 2]))
    if cap := node.number("softcap"):
        capped = build.Mul(build.Tanh(build.Div(scores, cap)), cap)
    shut = np.array(-np.inf if node.opset >= FIRST_TO_ATTEND_TO_THE_LOWEST else np.finfo(q.dtype.numpy()).min)
    shut = shut.astype(q.dtype.numpy())
    bias = _bias(build, node, q, k, shut)
    masked = capped if bias is None else build.Add(capped, bias)
    precision = node.int("softmax_precision", q.dtype.value)
    weights = build.Cast(build.Softmax(build.Cast(masked, to=precision), axis=_CHANNELS), to=q.dtype.value)
    only_looks_back = not (
        node.has("attn_mask") or node.has("nonpad_kv_seqlen") or node.int("left_window_size", -1) >= 0
    )
    if bias is not None and not only_looks_back:
        is_blind = build.Less(
            build.ReduceMax(bias, axes=[bias.rank - 1]), np.nextafter(shut, shut.dtype.type(0))
        )
        weights = build.Where(is_blind, 0, weights)
    y = build.MatMul(weights, values)
    y = _merged_heads(build, build.Transpose(y, perm=[0, 2, 1, 3])) if is_flat else y
    results = (y, k, v, (scores, capped, masked, weights)[node.int("qk_matmul_output_mode")])
    return [new if old.read_count else None for old, new in zip(node.outputs, results, strict=False)]


def _for_each_head(build: Builder, x: Value, q: Value) -> Value:
    """Keys or values, repeated for the heads of the queries that share them."""
    if x.shape[_HEADS] in (1, q.shape[_HEADS]):
        return x
    own, wanted = (size_of(build, each, _HEADS) for each in (x, q))
    return build.Gather(x, build.Div(build.Mul(_places(build, q, _HEADS), own), wanted), axis=_HEADS)


def _bias(build: Builder, node: Node, q: Value, k: Value, shut: Array) -> Value | None:
    """What is added to the scores, with `shut` wherever a query must not see a key."""
    if (bias := node.input("attn_mask")) is not None:
        if bias.dtype is BOOL:
            bias = build.Where(bias, build.constant(0, q.dtype), shut)
        require(bias.dtype is q.dtype)
        if node.opset >= _FIRST_THAT_PADS_MASKS and bias.shape[-1] != k.shape[_TOKENS]:
            gap = build.Unsqueeze(build.Sub(size_of(build, k, _TOKENS), size_of(build, bias, -1)), axes=[0])
            pads = build.Concat([0] * (2 * bias.rank - 1), gap, axis=0)
            bias = build.Pad(bias, pads=pads, constant_value=float(shut))
    for is_hidden in _hidden_keys(build, node, q, k):
        bias = build.Where(is_hidden, shut, bias or build.constant(0, q.dtype))
    return bias


def _hidden_keys(build: Builder, node: Node, q: Value, k: Value) -> Iterator[Value]:
    """Where a key is padding, or lies too far before or after a query."""
    before, after = (
        node.int("left_window_size", -1),
        0 if node.int("is_causal") else node.int("right_window_size", -1),
    )
    lengths, past = node.input("nonpad_kv_seqlen"), node.input("past_key")
    if lengths is None and max(before, after) < 0:
        return
    columns, rows = _places(build, k, _TOKENS), build.Unsqueeze(_places(build, q, _TOKENS), axes=[1])
    if lengths is not None:
        lengths = build.Unsqueeze(lengths, axes=[1, 2, 3])
        yield build.Not(build.Less(columns, lengths))
    if past is not None:
        rows = build.Add(rows, size_of(build, past, _TOKENS))
    elif lengths is not None:
        rows = build.Add(rows, build.Sub(lengths, size_of(build, q, _TOKENS)))
    if after >= 0:
        yield build.Greater(columns, build.Add(rows, after))
    if before >= 0:
        yield build.Less(columns, build.Sub(rows, before))


def _places(build: Builder, x: Value, axis: int) -> Value:
    if isinstance(count := x.shape[axis], int):
        return build.constant(np.arange(count), INT64)
    return build.Range(0, size_of(build, x, axis), 1)
