"""Attention and RotaryEmbedding, as ONNX Runtime computes them. Their functions in the spec differ."""

from collections.abc import Iterator

import numpy as np

from folder.rewriting import (
    BOOL,
    FIRST_TO_ATTEND_TO_THE_LOWEST,
    Array,
    Builder,
    Node,
    Replacement,
    Value,
    known,
    lowering,
    op,
    require,
)
from folder.rules.lower.heads import (
    CHANNELS,
    TOKENS,
    by_heads,
    by_tokens,
    for_each_head,
    rotated,
    scores_of,
    soft_capped,
    with_columns_of,
)
from folder.rules.lower.tensors import leading, places, plus
from folder.rules.shapes.spellings import size_of

_FIRST_THAT_PADS_MASKS = 24


@lowering(op.RotaryEmbedding("x", "cos", "sin", "positions"), inexact=True)
def spell_rotary_embedding(
    build: Builder, node: Node, x: Value, cos: Value, sin: Value, positions: Value | None
) -> Value:
    """A RotaryEmbedding turns pairs of channels, each by its angle."""
    tables = [table if positions is None else build.Gather(table, positions) for table in (cos, sin)]
    count, turned = node.int("num_heads", 0), node.int("rotary_embedding_dim")
    return rotated(build, x, tables, count, turned, node.int("interleaved"))


@lowering(op.Attention("q", "k", "v"), inexact=True)
def spell_attention(build: Builder, node: Node, q: Value, k: Value, v: Value) -> Replacement:
    """An Attention is `softmax(q @ k * scale + mask) @ v`, with zeros for a query that sees no key."""
    if is_flat := q.rank == 3:
        pairs = ((q, "q_num_heads"), (k, "kv_num_heads"), (v, "kv_num_heads"))
        q, k, v = (by_heads(build, x, node.int(n)) for x, n in pairs)
    if node.has("past_key"):
        k, v = (
            build.Concat(known(node.input(n)), x, axis=TOKENS)
            for x, n in ((k, "past_key"), (v, "past_value"))
        )
    scores = scores_of(build, q, k, node.get("scale"))
    capped = soft_capped(build, scores, node.number("softcap"))
    shut = np.array(-np.inf if node.opset >= FIRST_TO_ATTEND_TO_THE_LOWEST else q.dtype.min)
    shut = shut.astype(q.dtype.numpy())
    bias = _bias(build, node, q, k, shut)
    masked = plus(build, capped, bias)
    precision = node.int("softmax_precision", q.dtype.value)
    weights = build.Cast(build.Softmax(build.Cast(masked, to=precision), axis=CHANNELS), to=q.dtype.value)
    only_looks_back = not (
        node.has("attn_mask") or node.has("nonpad_kv_seqlen") or node.int("left_window_size", -1) >= 0
    )
    if bias is not None and not only_looks_back:
        is_blind = build.Less(
            build.ReduceMax(bias, axes=[bias.rank - 1]), np.nextafter(shut, shut.dtype.type(0))
        )
        weights = build.Where(is_blind, 0, weights)
    y = build.MatMul(weights, for_each_head(build, v, q))
    exposed = (scores, capped, masked, weights)[node.int("qk_matmul_output_mode")]
    return leading(node, by_tokens(build, y) if is_flat else y, k, v, exposed)


def _bias(build: Builder, node: Node, q: Value, k: Value, shut: Array) -> Value | None:
    """What is added to the scores, with `shut` wherever a query must not see a key."""
    if (bias := node.input("attn_mask")) is not None:
        if bias.dtype is BOOL:
            bias = build.Where(bias, build.constant(0, q.dtype), shut)
        require(bias.dtype is q.dtype)
        if node.opset >= _FIRST_THAT_PADS_MASKS:
            bias = with_columns_of(build, bias, k, float(shut))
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
    columns, rows = places(build, k, TOKENS), places(build, q, TOKENS, trailing=1)
    if lengths is not None:
        lengths = build.Unsqueeze(lengths, axes=[1, 2, 3])
        yield build.Not(build.Less(columns, lengths))
    if past is not None:
        rows = build.Add(rows, size_of(build, past, TOKENS))
    elif lengths is not None:
        rows = build.Add(rows, build.Sub(lengths, size_of(build, q, TOKENS)))
    if after >= 0:
        yield build.Greater(columns, build.Add(rows, after))
    if before >= 0:
        yield build.Less(columns, build.Sub(rows, before))
