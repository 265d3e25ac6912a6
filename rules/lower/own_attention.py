"""ONNX Runtime's own attention ops, as its CPU provider computes them.

They become plain ops, in which the rules for attention may then find what the target has.
"""

from typing import Any

import numpy as np

from folder.rewriting import (
    INT64,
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
from folder.rules.lower.heads import (
    CHANNELS,
    HEADS,
    TOKENS,
    by_heads,
    by_tokens,
    for_each_head,
    rotated,
    scores_of,
    soft_capped,
    with_columns_of,
)
from folder.rules.lower.tensors import leading, places, plus, split
from folder.rules.shapes.spellings import size_of

_MASKED = -10000.0  # unless a node says otherwise
_SETTINGS = "num_heads scale mask_filter_value unidirectional"
_GROUP_SETTINGS = """num_heads kv_num_heads scale softcap local_window_size smooth_softmax do_rotary
    rotary_interleaved"""


def _require_plain(node: Node, inputs: int, understood: str, **idle: Any) -> None:
    """These ops gain operands with every release, under one version. Others must be 0, or as in `idle`."""
    require(not any(node.ins[inputs:]))
    require(all(name in understood.split() or idle.get(name, 0) == x for name, x in node.attributes.items()))


def _hiding(build: Builder, is_hidden: Value, bias: Value | None, like: Value) -> Value:
    return build.Where(is_hidden, like.dtype.min, bias or build.constant(0, like.dtype))


def _weighted(build: Builder, scores: Value, v: Value, has_sink: bool = False) -> Value:
    """A sink is one more key, with a score of 0 and no value."""
    weights = build.Softmax(build.Pad(scores, pads=[0] * 7 + [1]) if has_sink else scores, axis=CHANNELS)
    if has_sink:
        weights = build.Slice(weights, starts=[0], ends=[-1], axes=[CHANNELS])
    return by_tokens(build, build.MatMul(weights, for_each_head(build, v, scores)))


def _is_attended(build: Builder, mask: Value, q: Value, k: Value) -> Value:
    """A mask has a flag for each key, or for each pair; or each row's end, and perhaps then its start."""
    if mask.rank > 1:
        stands_for_none = mask.shape[-1] == 1 != k.shape[TOKENS]
        require(mask.rank <= 3 and not stands_for_none)
        return build.Unsqueeze(build.Greater(mask, 0), axes=range(1, 5 - mask.rank))
    columns, limits = places(build, k, TOKENS), build.Cast(mask, to=INT64.value)
    if mask.shape[0] == q.shape[0]:
        return build.Less(columns, build.Unsqueeze(limits, axes=[1, 2, 3]))
    require(mask.shape[0] == 2 * q.shape[0])
    ends, starts = (build.Gather(build.Reshape(limits, [2, -1, 1, 1, 1]), at) for at in (0, 1))
    return build.And(build.Less(columns, ends), build.Not(build.Less(columns, starts)))


def _attended(
    build: Builder, node: Node, qkv: list[Value], pasts: list[Value], mask: Value | None, bias: Value | None
) -> list[Value]:
    """What Attention and MultiHeadAttention share: the result, and the keys and values with their pasts."""
    q, *new = (x if x.rank == 4 else by_heads(build, x, node.int("num_heads")) for x in qkv)
    k, v = (build.Concat(*pasts[at : at + 1], x, axis=TOKENS) for at, x in enumerate(new))
    masking = None
    if mask is not None:
        filler = node.number("mask_filter_value", _MASKED)
        filler = max(filler, float(q.dtype.min))
        masking = build.Where(_is_attended(build, mask, q, k), build.constant(0, q.dtype), filler)
    if node.int("unidirectional", 0):
        require(new[0].shape[TOKENS] == q.shape[TOKENS])  # or a lone query sees every key
        rows = plus(
            build, places(build, q, TOKENS, trailing=1), size_of(build, pasts[0], TOKENS) if pasts else None
        )
        masking = _hiding(build, build.Greater(places(build, k, TOKENS), rows), masking, q)
    bias = masking if bias is None else plus(build, bias, masking)
    return [_weighted(build, plus(build, scores_of(build, q, k, node.get("scale") or None), bias), v), k, v]


@lowering(op("com.microsoft::Attention")("x", "w", "shift", "mask", "past", "bias"), inexact=True)
def spell_projecting_attention(
    build: Builder,
    node: Node,
    x: Value,
    w: Value,
    shift: Value | None,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
) -> Replacement:
    """ONNX Runtime's Attention is one dense layer for queries, keys and values, and attention on those."""
    _require_plain(node, 6, f"{_SETTINGS} qkv_hidden_sizes rotary_embedding_dim")
    sizes = node.ints("qkv_hidden_sizes", (known(as_ints(w.shape))[1] // 3,) * 3)
    qkv = split(build, plus(build, build.MatMul(x, w), shift), sizes, 2)
    y, *caches = _attended(
        build, node, qkv, [build.Gather(past, at) for at in (0, 1)] if past else [], mask, bias
    )
    is_read = any(each.read_count for each in node.outs[1:])
    return leading(
        node, y, build.Concat(*(build.Unsqueeze(x, axes=[0]) for x in caches), axis=0) if is_read else None
    )


@lowering(op("com.microsoft::MultiHeadAttention")("q", "k", "v", "shift", "mask", "bias"), inexact=True)
def spell_multi_head_attention(
    build: Builder,
    node: Node,
    q: Value,
    k: Value,
    v: Value,
    shift: Value | None,
    mask: Value | None,
    bias: Value | None,
) -> Replacement:
    """A MultiHeadAttention adds a bias to what does not stand by heads yet, and attends."""
    _require_plain(node, 8, _SETTINGS)
    qkv, pasts = [q, k, v], list(filter(None, node.ins[6:8]))
    require(q.rank == 3 and k.rank == v.rank <= 4 and len(pasts) != 1)
    require(not pasts or (k.rank == 3 and sum(each.is_given for each in node.outs[1:3]) == 2))
    if shift is not None:
        length, width = known(as_ints((*shift.shape, q.shape[2])))
        parts = split(build, shift, [width, width, length - 2 * width], 0)
        qkv = [build.Add(x, part) if x.rank == 3 else x for x, part in zip(qkv, parts, strict=True)]
    return leading(node, *_attended(build, node, qkv, pasts, mask, bias)[: 3 if k.rank == 3 else 1])


@lowering(op("com.microsoft::RotaryEmbedding")("x", "positions", "cos", "sin"), inexact=True)
def spell_own_rotary_embedding(
    build: Builder, node: Node, x: Value, positions: Value, cos: Value, sin: Value
) -> Value:
    """ONNX Runtime's RotaryEmbedding also takes one position, from which the tokens count."""
    _require_plain(node, 4, "interleaved num_heads rotary_embedding_dim", scale=1)
    half, width = known(as_ints((cos.shape[1], x.shape[-1])))
    require(node.int("rotary_embedding_dim", 0) in (0, 2 * half))
    if positions.rank < 2:
        positions = build.Add(build.Reshape(positions, [1, 1]), places(build, x, x.rank - 2))
    count = node.int("num_heads", 0) if node.int("rotary_embedding_dim", 0) else width // (2 * half)
    tables = [build.Gather(table, positions) for table in (cos, sin)]
    return rotated(build, x, tables, count, 2 * half, node.int("interleaved", 0))


@lowering(
    op("com.microsoft::GroupQueryAttention")("q", "k", "v", *[None] * 6, "positions", "bias", "sink"),
    inexact=True,
)
def spell_group_query_attention(
    build: Builder,
    node: Node,
    q: Value,
    k: Value | None,
    v: Value | None,
    positions: Value | None,
    bias: Value | None,
    sink: Value | None,
) -> Replacement:
    """A GroupQueryAttention writes keys and values where each row's past ends, and looks back."""
    _require_plain(node, 12, _GROUP_SETTINGS, causal=1, k_quant_type="NONE", v_quant_type="NONE")
    counts = [node.int("num_heads"), *[node.int("kv_num_heads")] * 2]
    if k is None:
        width = known(as_ints(q.shape[2:]))[0] // sum(counts)
        q, k, v = split(build, q, [count * width for count in counts], 2)
    q, k, v = (by_heads(build, known(x), count) for x, count in zip((q, k, v), counts, strict=True))
    tokens, total = size_of(build, q, TOKENS), build.Cast(build.Reshape(node[6], []), to=INT64.value)
    ends = build.Add(last := build.Cast(build.Reshape(node[5], [-1, 1]), to=INT64.value), 1)
    starts = build.Where(build.Greater(ends, tokens), build.Sub(ends, tokens), 0)  # a prompt may be padded
    rows = build.Add(starts, places(build, q, TOKENS))
    if node.int("do_rotary", 0):
        if positions is not None:  # of a prompt only the first counts
            counted = build.Add(build.Gather(build.Reshape(positions, [-1]), 0), rows)
            positions = build.Where(build.Equal(total, tokens), counted, positions)
        tables = [build.Gather(node[at], positions or rows) for at in (7, 8)]
        turned = 2 * known(as_ints(node[7].shape[1:]))[0]
        q, k = (rotated(build, x, tables, 0, turned, node.int("rotary_interleaved", 0)) for x in (q, k))
    k, v = (_cached(build, node.ins[at], x, starts, total) for at, x in ((3, k), (4, v)))
    rows = build.Unsqueeze(build.Where(build.Less(rows, ends), rows, last), axes=[1, 3])
    is_hidden = build.Greater(columns := places(build, k, TOKENS), rows)
    if (window := node.int("local_window_size", -1)) >= 0:
        require(window)
        is_hidden = build.Or(is_hidden, build.Less(columns, build.Sub(rows, window - 1)))
    scores = scores_of(build, q, k, node.get("scale") or None)
    scores = soft_capped(build, scores, max(node.number("softcap", 0), 0))
    if sink is not None:
        scores = build.Sub(scores, build.Unsqueeze(sink, axes=[1, 2]))
    scores = build.Add(scores, _hiding(build, is_hidden, bias and with_columns_of(build, bias, k, 0), q))
    return leading(node, _weighted(build, scores, v, bool(sink) or node.int("smooth_softmax", 0) == 1), k, v)


def _cached(build: Builder, past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """Each row's past, then what is new, then zeros. The past may be a buffer that is longer than `total`."""
    if past is None:
        return new
    require(past.dtype is new.dtype)
    heads, width = known(as_ints((new.shape[HEADS], new.shape[CHANNELS])))
    held, added = size_of(build, past, TOKENS), size_of(build, new, TOKENS)
    columns = build.Range(0, build.Where(build.Greater(held, total), held, total), 1)
    lanes = build.Add(build.Mul(places(build, new, 0, trailing=2), heads), np.arange(heads)[:, None])
    offsets = build.Sub(columns, build.Unsqueeze(starts, axes=[2]))
    first_old = build.Mul(build.Mul(size_of(build, new, 0), heads), added)
    old_rows = build.Add(build.Add(build.Mul(lanes, held), first_old), columns)
    new_rows = build.Where(build.Less(offsets, added), build.Add(build.Mul(lanes, added), offsets), -1)
    table = build.Concat(*(build.Reshape(x, [-1, width]) for x in (new, past)), np.zeros((1, width)), axis=0)
    return build.Gather(table, build.Where(build.Less(offsets, 0), old_rows, new_rows))
