"""Writes an attention block as one op. Each op asks other things of its operands than the block does."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    Builder,
    Dim,
    Dims,
    Node,
    Undecided,
    Value,
    exact_quotient,
    high,
    is_nonnegative,
    known,
    low,
    product,
    require,
)
from folder.rules.support import masks
from folder.rules.support.blocks import Block, sizing
from folder.rules.support.coefficients import require_modest
from folder.rules.support.operands import private_producer
from folder.rules.support.shuffles import HEADS_AND_TOKENS, Way, way_of
from folder.rules.support.spellings import sizes_of, transposed, viewed

MULTI_HEAD = "com.microsoft::MultiHeadAttention"


class Heads:
    """A block with its matrices stacked as [batch, heads], and with one float32 mask in that layout."""

    def __init__(self, build: Builder, block: Block) -> None:
        self.build, self.block = build, block
        self.batch, self.heads = _frame(block)
        self.shared = self.heads // block.group
        self.queries = block.queries.viewed((self.batch, self.heads, *block.queries.shape[-2:]))
        self.keys, self.values = (
            way.viewed((self.batch, self.shared, *way.shape[-2:])) for way in (block.keys, block.values)
        )
        ways = self.queries, self.keys, self.values
        require(all(high(size) > 0 for way in ways for size in way.shape))
        require(all(isinstance(way.shape[-1], int) for way in ways))
        self.models = [*sizing(*ways), *(term.operand for term in block.terms)]
        types = {x.dtype for x in (*(way.source for way in ways), *(term.scores for term in block.terms))}
        require(types <= {FLOAT, FLOAT16})
        require(FLOAT not in types or not block.terms or block.terms[-1].scores.dtype is FLOAT)
        self.dtype = FLOAT if FLOAT in types else FLOAT16
        self.mask: Value | None = None
        for term in block.terms:
            self.mask = term.after(
                build, self.mask, self._framed(term.operand, term.scores.shape[:-2]), FLOAT
            )

    def _framed(self, x: Value, stack: Dims) -> Value:
        """What broadcasts to a stack of this shape, for the stack [batch, heads]."""
        if stack == (self.batch, self.heads) or x.rank <= 2:
            return x
        own, matrix = (1,) * (len(stack) + 2 - x.rank) + x.shape[:-2], x.shape[-2:]
        for cut in range(len(stack) + 1):
            parts = [(own[side], stack[side]) for side in (slice(cut), slice(cut, None))]
            is_whole = all(mine == full or product(mine) == 1 for mine, full in parts)
            if product(own) == 1 or (is_whole and product(stack[:cut]) == self.batch):
                return viewed(self.build, x, (product(own[:cut]), product(own[cut:]), *matrix), self.models)
        if own != stack:
            x = self.build.Expand(x, sizes_of(self.build, (*stack, 1, 1), self.models))
        return viewed(self.build, x, (self.batch, self.heads, *matrix), self.models)

    def full(self, mask: Value, rank: int) -> Value:
        """ONNX Runtime broadcasts a mask over the batch and the heads, but not along rows or columns."""
        if mask.rank >= rank and mask.shape[-2:] == self.block.sizes:
            return mask
        return self.build.Expand(
            mask, sizes_of(self.build, (1,) * (rank - 2) + self.block.sizes, self.models)
        )

    def operand(self, way: Way, *, is_flat: bool) -> Value:
        x = (_flat(way) if is_flat else way).built(self.build, self.models)
        return x if x.dtype is self.dtype else self.build.Cast(x, to=self.dtype.value)

    def restored(self, y: Value, factor: Value | None = None) -> Value:
        """The block's result, from an op's. `factor` holds for each row of the scores."""
        build, block = self.build, self.block
        if y.rank == 3:
            y = viewed(build, y, (*y.shape[:2], self.heads, self.values.shape[-1]), self.models)
            if factor is not None:
                padded = viewed(build, factor, (1,) * (4 - factor.rank) + factor.shape, [factor])
                y = build.Mul(y, transposed(build, padded, HEADS_AND_TOKENS))
            y = transposed(build, y, HEADS_AND_TOKENS)
        if block.values.factor != 1:
            y = build.Mul(y, block.values.factor)
        shape = tuple(block.result.shape[block.order.index(axis)] for axis in range(block.result.rank))
        y = transposed(build, viewed(build, y, shape, self.models), block.order)
        return y if y.dtype is block.result.dtype else build.Cast(y, to=block.result.dtype.value)


def _frame(block: Block) -> tuple[Dim, int]:
    """The batch and the heads: as a mask or the queries have them, or else as the queries were cut."""
    shapes = [*(term.scores.shape for term in block.terms), block.queries.shape]
    counts = [product(shape[cut:-2]) for shape in shapes if len(shape) > 3 for cut in (1, -3)]
    shuffle = block.queries.shuffle.copy()
    factors = [factor for axis in shuffle.axes(block.queries.shape)[:-2] for factor in axis]
    counts += [shuffle.sizes[factor] for factor in factors[-1:]]
    heads = next((n for n in counts if isinstance(n, int) and n and n % block.group == 0), block.group)
    return known(exact_quotient(product(block.queries.shape[:-2]), heads)), heads


def _flat(way: Way) -> Way:
    """As [batch, tokens, heads * channels], which is how a projection gives it."""
    batch, heads, tokens, channels = way.shape
    return way.turned(HEADS_AND_TOKENS).viewed((batch, tokens, heads * channels))


def _come_flat(*ways: Way) -> bool:
    return all(_flat(way).shuffle.is_view for way in ways)


def _cache(way: Way, reader: Node, added: Dim) -> Node | None:
    """The Concat of a cache and so many new tokens, if only this block and the caller read it."""
    concat, whole = way.source.producer, way.source
    if concat is None or concat.op != "Concat" or len(concat.inputs) != 2 or not concat.is_beside(reader):
        return None
    is_private = all(step.result.read_count == 1 for step in way.steps)
    is_private &= sum(not each.is_port for each in whole.readers()) == 1 < whole.read_count
    is_plain = way.shuffle.is_view and whole.shape == way.shape and whole.axis(concat.int("axis")) == 2
    return concat if is_private and is_plain and concat[1].shape[2] == added else None


def _caches(heads: Heads) -> list[Node]:
    """Those of the keys and of the values, or none."""
    block = heads.block
    found = (_cache(way, block.steps[-1], block.sizes[0]) for way in (heads.keys, heads.values))
    caches = [cache for cache in found if cache and cache.result.dtype is heads.dtype]
    return caches if len(set(caches)) == 2 else []


def as_attention(heads: Heads) -> dict[Value, Value]:
    """The standard op, with the cache and without the Transposes where it can."""
    build, block, keys, values = heads.build, heads.block, heads.keys, heads.values
    rows, columns = block.sizes
    doubtful = [heads.batch, rows, *([] if is_nonnegative(columns - rows) else [columns])]
    doubtful = [size for size in doubtful if low(size) < 1]
    if caches := [] if doubtful else _caches(heads):
        keys, values = (way_of(cache[1], only_moves=True) for cache in caches)
    settings: dict[str, Any] = {"scale": block.scale, "softcap": block.cap}
    if heads.dtype is FLOAT16 and any(step.result.dtype is FLOAT for step in block.steps):
        settings["softmax_precision"] = FLOAT.value
    if is_flat := _come_flat(keys, values):
        settings |= {"q_num_heads": heads.heads, "kv_num_heads": heads.shared}
    mask = heads.mask
    if mask and masks.causal_offset(mask, block.sizes) == (columns - rows if caches else 0):
        mask, settings["is_causal"] = None, 1
    ways = heads.queries, keys, values
    operands: list[Value | None] = [heads.operand(way, is_flat=is_flat) for way in ways]
    operands += [mask and _attention_mask(heads, mask), *(cache[0] for cache in caches)]
    if doubtful:
        return {block.result: heads.restored(_unless_empty(heads, product(doubtful), operands, settings))}
    y, *presents = build.make("Attention", *operands, outputs=1 + len(caches), **settings)
    return {block.result: heads.restored(y)} | {c.result: x for c, x in zip(caches, presents, strict=True)}


def _attention_mask(heads: Heads, mask: Value) -> Value:
    """The op gives zeros for a row that is masked throughout. Without a guard, the block gives NaN."""
    build, is_guarded = heads.build, heads.block.guard is not None
    raised = (masks.above_lowest if heads.dtype is FLOAT else masks.narrowed)(build, mask)
    if masks.may_shut_a_row(mask, heads.block.sizes) and not (is_guarded and masks.levels(mask)):
        raised = build.Where(masks.open_rows(build, mask), raised, -math.inf if is_guarded else math.nan)
    return heads.full(raised, 2)


def _unless_empty(
    heads: Heads, size: Dim, operands: Sequence[Value | None], settings: dict[str, Any]
) -> Value:
    """ONNX Runtime refuses an Attention without a batch, queries or keys. The block then gives zeros."""
    build, queries, channels = heads.build, known(operands[0]), heads.values.shape[-1]
    shape = (*queries.shape[:-1], channels * (heads.heads if queries.rank == 3 else 1))

    def attend(inner: Builder, _: list[Value]) -> list[Value]:
        return [inner.Attention(*operands, **settings)]

    def zeros(inner: Builder, _: list[Value]) -> list[Value]:
        return [inner.Expand(inner.constant(0, heads.dtype), target)]

    is_solid = build.Greater(sizes_of(build, (size,), heads.models), 0)
    target = sizes_of(build, shape, heads.models)
    return build.If(
        is_solid, then_branch=build.region(attend, (), [None]), else_branch=build.region(zeros, (), [None])
    )


def as_multi_head(heads: Heads) -> dict[Value, Value]:
    """ONNX Runtime's own op. It beats plain ops only on projections as they come, without a cache."""
    build, block, mask, factor = heads.build, heads.block, heads.mask, None
    ways, (rows, columns) = (heads.queries, heads.keys, heads.values), block.sizes
    require(build.target.allows(MULTI_HEAD) and heads.dtype is FLOAT and block.group == 1 and not block.cap)
    require(_come_flat(*ways) and (low(columns) > 0 or is_nonnegative(columns - rows)))
    if mask and block.guard and masks.may_shut_a_row(mask, block.sizes):
        is_open = masks.open_rows(build, mask)
        mask, factor = build.Where(is_open, mask, 0.0), build.Cast(is_open, to=FLOAT.value)
    queries, keys, values = (heads.operand(way, is_flat=True) for way in ways)
    keys, scale = _without_bias(keys), block.scale
    if mask and rows == columns and product(mask.shape[-2:-1]) == 1:
        # With a mask as an input, the kernel would store all the scores.
        queries, keys = _with_mask(heads, build.Mul(queries, scale), keys, mask)
        mask, scale = None, 1.0
    extras = [None, None, heads.full(mask, 4)] if mask else []
    (y,) = build.make(MULTI_HEAD, queries, keys, values, *extras, num_heads=heads.heads, scale=scale)
    return {block.result: heads.restored(y, factor)}


def _without_bias(keys: Value) -> Value:
    """A bias of the keys adds the same to all the scores of a query, which a Softmax ignores."""
    with contextlib.suppress(Undecided):
        rest, bias = sorted(known(private_producer(keys, "Add")).operands, key=lambda x: x.is_constant)
        require(bias.rank <= 1 and rest.shape == keys.shape)
        require_modest(bias.array, FLOAT)
        return rest
    return keys


def _with_mask(heads: Heads, queries: Value, keys: Value, mask: Value) -> tuple[Value, Value]:
    """With one more channel in each head: 1 for a query and the mask for a key, so their product adds it."""
    build, models = heads.build, heads.models

    def widened(x: Value, channel: Value) -> Value:
        lead, width = (*x.shape[:2], heads.heads), heads.keys.shape[-1]
        channel = build.Expand(channel, sizes_of(build, (*lead, 1), models))
        joined = build.Concat(viewed(build, x, (*lead, width), models), channel, axis=3)
        return viewed(build, joined, (*x.shape[:2], heads.heads * (width + 1)), models)

    column = transposed(build, viewed(build, mask, (1,) * (4 - mask.rank) + mask.shape, models), (0, 3, 1, 2))
    return widened(queries, build.constant(1, FLOAT)), widened(keys, column)
