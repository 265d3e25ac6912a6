"""Writes an attention block as one op. Each op asks other things of its operands than the block does."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    Builder,
    Dim,
    Dims,
    EdgeCase,
    Node,
    Undecided,
    Value,
    assume_positive,
    exact_quotient,
    high,
    is_nonnegative,
    known,
    low,
    product,
    require,
)
from folder.rules.attention import masks
from folder.rules.attention.blocks import Block, size_sources
from folder.rules.attention.scores import FLOOR, in_range, open_rows, with_term, without_shape_readers
from folder.rules.fuse.coefficients import require_modest
from folder.rules.layout.shuffles import HEADS_AND_TOKENS, Chain, chain_of
from folder.rules.operands import private_producer
from folder.rules.shapes.spellings import computed_sizes, transposed, viewed

MULTI_HEAD = "com.microsoft::MultiHeadAttention"


def fused(build: Builder, block: Block) -> dict[Value, Value]:
    """The block as the first op that the target takes it in."""
    shapes, heads = without_shape_readers(build, block), _Heads(build, block)
    # Without a mask, MultiHeadAttention never stores all the scores. With one it is the slower on a CPU.
    writers = (_as_attention, _as_multi_head) if block.terms else (_as_multi_head, _as_attention)
    for write in (_as_any_multi_head, _as_attention) if build.target.prefers_fused_ops else writers:
        with build.tentatively():
            return shapes | write(heads)
    raise Undecided


def require_final_type(node: Node, dtype: DataType) -> None:
    """`--dtype` converts only standard ops, so those of another domain wait for it."""
    wanted = {"float16": [FLOAT16], "float32": [FLOAT]}.get(node.options.dtype or "", [FLOAT, FLOAT16])
    require(dtype in wanted)


class _Heads:
    """A block with its matrices stacked as [batch, heads], and with one float32 mask in that layout."""

    def __init__(self, build: Builder, block: Block) -> None:
        self.build, self.block = build, block
        self.batch, self.heads = _batch_and_heads(block)
        self.shared = self.heads // block.group
        self.queries = block.queries.viewed((self.batch, self.heads, *block.queries.shape[-2:]))
        self.keys = block.keys.viewed((self.batch, self.shared, *block.keys.shape[-2:]))
        self.values = block.values.viewed((self.batch, self.shared, *block.values.shape[-2:]))
        chains = self.queries, self.keys, self.values
        require(all(high(size) > 0 for chain in chains for size in chain.shape))
        require(all(isinstance(chain.shape[-1], int) for chain in chains))
        self.sources = [*size_sources(*chains), *(term.operand for term in block.terms)]
        types = {
            x.dtype for x in (*(chain.source for chain in chains), *(term.scores for term in block.terms))
        }
        require(types <= {FLOAT, FLOAT16})
        require(FLOAT not in types or not block.terms or block.terms[-1].scores.dtype is FLOAT)
        self.dtype = FLOAT if FLOAT in types else FLOAT16
        self.mask: Value | None = None
        for term in block.terms:
            operand = self._by_heads(term.operand, term.scores.shape[:-2])
            self.mask = with_term(build, self.mask, term, operand, FLOAT)

    def _by_heads(self, x: Value, stack: Dims) -> Value:
        """What broadcasts to a stack of this shape, for the stack [batch, heads]."""
        if stack == (self.batch, self.heads) or x.rank <= 2:
            return x
        own, matrix = (1,) * (len(stack) + 2 - x.rank) + x.shape[:-2], x.shape[-2:]
        for cut in range(len(stack) + 1):
            parts = [(own[side], stack[side]) for side in (slice(cut), slice(cut, None))]
            is_whole = all(mine == full or product(mine) == 1 for mine, full in parts)
            if product(own) == 1 or (is_whole and product(stack[:cut]) == self.batch):
                return viewed(self.build, x, (product(own[:cut]), product(own[cut:]), *matrix), self.sources)
        if own != stack:
            x = self.build.Expand(x, computed_sizes(self.build, (*stack, 1, 1), self.sources))
        return viewed(self.build, x, (self.batch, self.heads, *matrix), self.sources)

    def full(self, mask: Value, rank: int) -> Value:
        """Kernels broadcast a mask over the batch and the heads, but not along rows or columns."""
        if mask.rank >= rank and mask.shape[-2:] == self.block.sizes:
            return mask
        shape = (1,) * (rank - 2) + self.block.sizes
        return self.build.Expand(mask, computed_sizes(self.build, shape, self.sources))

    def stacked(self, x: Value) -> Value:
        """Queries or their mask, with the rows of a group of heads one after another."""
        build, group, x = self.build, self.block.group, _with_four_axes(self.build, x)
        batch, heads, rows, columns = x.shape
        count = 1 if heads == 1 else self.shared
        x = x if heads == self.heads else build.Expand(x, [count * group, 1, 1])
        return viewed(build, x, (batch, count, group * rows, columns), self.sources)

    def operand(self, chain: Chain, *, is_flat: bool) -> Value:
        x = (_flat(chain) if is_flat else chain).built(self.build, self.sources)
        return x if x.dtype is self.dtype else self.build.Cast(x, to=self.dtype.value)

    def opened(self, mask: Value) -> tuple[Value, Value]:
        """The mask with 0 in the rows that it shuts, and a factor for each row of the result to make up."""
        build, shut = self.build, math.nan if self.block.guard is None else 0
        is_open = open_rows(
            build, mask, has_keys=build.target.prefers_fused_ops and not _may_lack_keys(self.block)
        )
        factor = build.Where(is_open, build.constant(1, self.dtype), build.constant(shut, self.dtype))
        return build.Where(is_open, mask, 0.0), _with_four_axes(build, factor)

    def rows_scaled(self, build: Builder, y: Value, factor: Value | None) -> Value:
        if factor is None:
            return y
        if y.rank == 4:
            return build.Mul(y, factor)
        if factor.shape[1] == 1:
            return build.Mul(y, build.Squeeze(factor, axes=[1]))
        apart = viewed(build, y, (*y.shape[:2], self.heads, self.values.shape[-1]), self.sources)
        scaled = build.Mul(apart, transposed(build, factor, HEADS_AND_TOKENS))
        return viewed(build, scaled, y.shape, self.sources)

    def unless_empty(self, sizes: Dims, queries: Value, attend: Callable[[Builder], Value]) -> Value:
        """For an op that cannot take a 0 among these sizes. The block then gives zeros."""
        if not sizes:
            return attend(self.build)
        build, channels = self.build, self.values.shape[-1] * (self.heads if queries.rank == 3 else 1)
        is_filled = build.Greater(computed_sizes(build, (product(sizes),), self.sources), 0)
        shape = computed_sizes(build, (*queries.shape[:-1], channels), self.sources)
        filled = build.region(lambda inner, _: [attend(inner)], (), [None])
        zero = build.constant(0, self.dtype)
        empty = build.region(lambda inner, _: [inner.Expand(zero, shape)], (), [None])
        return build.If(is_filled, then_branch=filled, else_branch=empty)

    def maybe_empty(self) -> Dims:
        """Of the batch and the queries, the sizes that may be 0 and cannot be assumed not to be."""
        sizes, region = (self.batch, self.block.sizes[0]), self.block.result.region
        return tuple(size for size in sizes if not assume_positive(self.build, region, size))

    def restored(self, y: Value) -> Value:
        """The block's result, from an op's."""
        build, block = self.build, self.block
        if y.rank == 3:
            y = viewed(build, y, (*y.shape[:2], self.heads, self.values.shape[-1]), self.sources)
            y = transposed(build, y, HEADS_AND_TOKENS)
        if block.values.factor != 1:
            y = build.Mul(y, block.values.factor)
        shape = tuple(block.result.shape[block.order.index(axis)] for axis in range(block.result.rank))
        y = transposed(build, viewed(build, y, shape, self.sources), block.order)
        return y if y.dtype is block.result.dtype else build.Cast(y, to=block.result.dtype.value)


def _with_four_axes(build: Builder, x: Value) -> Value:
    return viewed(build, x, (1,) * (4 - x.rank) + x.shape, [x])


def _batch_and_heads(block: Block) -> tuple[Dim, int]:
    """The batch and the heads: as a mask or the queries have them, or else as the queries were cut."""
    shapes = [*(term.scores.shape for term in block.terms), block.queries.shape]
    counts = [product(shape[cut:-2]) for shape in shapes if len(shape) > 3 for cut in (1, -3)]
    shuffle = block.queries.shuffle.copy()
    factors = [factor for axis in shuffle.axes(block.queries.shape)[:-2] for factor in axis]
    counts += [shuffle.sizes[factor] for factor in factors[-1:]]
    heads = next((n for n in counts if isinstance(n, int) and n and n % block.group == 0), block.group)
    return known(exact_quotient(product(block.queries.shape[:-2]), heads)), heads


def _flat(chain: Chain) -> Chain:
    """As [batch, tokens, heads * channels], which is how a projection gives it."""
    batch, heads, tokens, channels = chain.shape
    return chain.turned(HEADS_AND_TOKENS).viewed((batch, tokens, heads * channels))


def _come_flat(*chains: Chain) -> bool:
    return all(_flat(chain).shuffle.is_view for chain in chains)


def _cache(chain: Chain, reader: Node, added: Dim) -> Node | None:
    """The Concat of a cache and so many new tokens, if only this block and the caller read it."""
    concat, whole = chain.source.producer, chain.source
    if concat is None or concat.op != "Concat" or len(concat.inputs) != 2 or not concat.is_beside(reader):
        return None
    is_private = all(step.result.read_count == 1 for step in chain.steps)
    is_private &= sum(not each.is_port for each in whole.readers()) == 1 < whole.read_count
    is_plain = chain.shuffle.is_view and whole.shape == chain.shape and whole.axis(concat.int("axis")) == 2
    return concat if is_private and is_plain and concat[1].shape[2] == added else None


def _caches(heads: _Heads) -> list[Node]:
    """Those of the keys and of the values, or none."""
    block = heads.block
    found = (_cache(chain, block.steps[-1], block.sizes[0]) for chain in (heads.keys, heads.values))
    caches = [cache for cache in found if cache and cache.result.dtype is heads.dtype]
    return caches if len(set(caches)) == 2 else []


def _may_lack_keys(block: Block) -> bool:
    """Though there are queries."""
    rows, columns = block.sizes
    return low(columns) < 1 and not is_nonnegative(columns - rows)


def _as_attention(heads: _Heads) -> dict[Value, Value]:
    """The standard op, which takes in as much as the target lets it."""
    build, block = heads.build, heads.block
    doubtful = heads.maybe_empty() + (block.sizes[1:] if _may_lack_keys(block) else ())
    caches = [] if doubtful else _caches(heads)
    is_widened = heads.dtype is FLOAT16 and any(step.result.dtype is FLOAT for step in block.steps)
    precisions, either = [FLOAT.value, None] if is_widened else [None], (True, False)
    for form in itertools.product([caches, []] if caches else [[]], precisions, either, either):
        with build.tentatively():
            return _attention(heads, doubtful, *form)
    require(block.group > 1)
    return _attention(heads, doubtful, [], None, is_flat=False, is_causal=False, is_stacked=True)


def _attention(
    heads: _Heads,
    doubtful: Dims,
    caches: list[Node],
    precision: int | None,
    is_flat: bool,
    is_causal: bool,
    is_stacked: bool = False,
) -> dict[Value, Value]:
    """`is_stacked`: the queries of heads that share keys are the rows of one head."""
    block, mask, factor = heads.block, heads.mask, None
    keys, values = [chain_of(cache[1], only_moves=True) for cache in caches] or (heads.keys, heads.values)
    settings: dict[str, Any] = {"scale": block.scale, "softcap": block.cap, "softmax_precision": precision}
    if is_flat:
        require(_come_flat(keys, values))
        settings |= {"q_num_heads": heads.heads, "kv_num_heads": heads.shared}
    if is_causal:
        rows, columns = block.sizes
        require(masks.causal_offset(known(mask), block.sizes) == (columns - rows if caches else 0))
        mask, settings["is_causal"] = None, 1
    elif mask:
        mask, factor = _attention_mask(heads, mask)
    queries, *others = (heads.operand(chain, is_flat=is_flat) for chain in (heads.queries, keys, values))
    laid_out, mask = heads.stacked if is_stacked else lambda x: x, mask and heads.full(mask, 2)
    operands = laid_out(queries), *others, mask and laid_out(mask), *(cache[0] for cache in caches)
    presents: list[Value] = []

    def attend(inner: Builder) -> Value:
        y, *presents[:] = inner.make("Attention", *operands, outputs=1 + len(caches), **settings)
        y = viewed(inner, y, (*queries.shape[:3], y.shape[3]), heads.sources) if is_stacked else y
        return heads.rows_scaled(inner, y, factor)

    y = heads.restored(heads.unless_empty(doubtful, queries, attend))
    return {block.result: y} | {cache.result: x for cache, x in zip(caches, presents, strict=True)}


def _attention_mask(heads: _Heads, mask: Value) -> tuple[Value, Value | None]:
    """With the factor of the result's rows, if the op cannot be left to make them 0 or NaN."""
    build, is_guarded = heads.build, heads.block.guard is not None
    if not masks.may_shut_a_row(mask, heads.block.sizes):
        return in_range(build, mask, heads.dtype), None
    if build.target.mishandles(EdgeCase.SHUT_ROW if is_guarded else EdgeCase.NAN_ROW):
        mask, factor = heads.opened(mask)
        return in_range(build, mask, heads.dtype), factor
    fitted = in_range(build, mask, heads.dtype)
    if is_guarded and masks.levels(mask):
        return fitted, None
    return build.Where(open_rows(build, mask), fitted, -math.inf if is_guarded else math.nan), None


def _as_multi_head(heads: _Heads) -> dict[Value, Value]:
    """ONNX Runtime's own op. It beats plain ops only on projections as they come, without a cache."""
    build, block, mask, factor = heads.build, heads.block, heads.mask, None
    chains, (rows, columns) = (heads.queries, heads.keys, heads.values), block.sizes
    require(build.target.allows(MULTI_HEAD) and heads.dtype is FLOAT and block.group == 1 and not block.cap)
    require(_come_flat(*chains) and not _may_lack_keys(block))
    if mask and block.guard and masks.may_shut_a_row(mask, block.sizes):
        mask, factor = heads.opened(mask)
    queries, keys, values = (heads.operand(chain, is_flat=True) for chain in chains)
    keys, scale = _without_bias(keys), block.scale
    if mask and rows == columns and product(mask.shape[-2:-1]) == 1:
        # With a mask as an input, the kernel would store all the scores.
        queries, keys = _with_mask(heads, build.Mul(queries, scale), keys, mask)
        mask, scale = None, 1.0
    extras = [None, None, heads.full(mask, 4)] if mask else []

    def attend(inner: Builder) -> Value:
        (y,) = inner.make(MULTI_HEAD, queries, keys, values, *extras, num_heads=heads.heads, scale=scale)
        return heads.rows_scaled(inner, y, factor)

    doubtful = heads.maybe_empty() if build.target.mishandles(EdgeCase.EMPTY_MULTI_HEAD) else ()
    return {block.result: heads.restored(heads.unless_empty(doubtful, queries, attend))}


def _as_any_multi_head(heads: _Heads) -> dict[Value, Value]:
    """The same op where launches are what costs, so with whatever layout, mask and cache the block has."""
    build, block = heads.build, heads.block
    require(build.target.allows(MULTI_HEAD) and not block.cap and not _may_lack_keys(block))
    require_final_type(block.steps[-1], heads.dtype)
    require(not heads.maybe_empty())
    is_even = heads.keys.shape[-1] == heads.values.shape[-1]  # as it demands of all that stands by heads
    if is_even and (caches := _caches(heads)):
        with build.tentatively():
            return _multi_head(heads, caches, is_flat=True)
    by_heads = is_even and all(map(_stands_by_heads, (heads.keys, heads.values)))
    return _multi_head(heads, [], is_flat=not by_heads)


def _multi_head(heads: _Heads, caches: list[Node], *, is_flat: bool) -> dict[Value, Value]:
    """The op knows no shared keys, so the queries of heads that share them are the rows of one head."""
    build, block, mask, factor = heads.build, heads.block, heads.mask, None
    if mask:
        mask, factor = _bounded(heads, mask)
        mask = heads.full(_unexpanded(mask), 4)
    chains = [chain_of(cache[1], only_moves=True) for cache in caches] or [heads.keys, heads.values]
    keys, values = (heads.operand(chain, is_flat=is_flat) for chain in chains)
    queries = heads.operand(heads.queries, is_flat=block.group == 1)
    if block.group > 1:
        mask = mask and heads.stacked(mask)
        queries = _flat(Chain.at(heads.stacked(queries))).built(build, heads.sources)
    extras = [None, None, mask, *(cache[0] for cache in caches)] if mask or caches else []
    settings = {"num_heads": heads.shared, "scale": block.scale}
    y, *presents = build.make(MULTI_HEAD, queries, keys, values, *extras, outputs=1 + len(caches), **settings)
    if block.group > 1:
        y = viewed(build, y, (*y.shape[:2], heads.shared, heads.values.shape[-1]), heads.sources)
        shape = (heads.batch, heads.heads, block.sizes[0], y.shape[-1])
        y = viewed(build, transposed(build, y, HEADS_AND_TOKENS), shape, heads.sources)
        y = _flat(Chain.at(y)).built(build, heads.sources)
    y = heads.restored(heads.rows_scaled(build, y, factor))
    return {block.result: y} | {cache.result: x for cache, x in zip(caches, presents, strict=True)}


def _stands_by_heads(chain: Chain) -> bool:
    """The parts of a Split do not count: one Transpose before it serves them all, and may cancel another."""
    source = chain.source.producer
    return chain.shuffle.is_view and not (source and source.op == "Split")


def _bounded(heads: _Heads, mask: Value) -> tuple[Value, Value | None]:
    """With the factor of the result's rows, if a guard makes some of them 0."""
    build, block, factor = heads.build, heads.block, None
    if block.guard and masks.may_shut_a_row(mask, block.sizes):
        opened, factor = heads.opened(mask)
        mask = mask if _is_switch(mask, heads.dtype) else opened
    if _is_switch(mask, heads.dtype) and (factor or not masks.may_shut_a_row(mask, block.sizes)):
        switch = known(mask.producer)
        fills = (max(float(known(x.fill)), FLOOR) for x in switch.operands[1:])
        return build.Where(switch[0], *(build.constant(fill, FLOAT) for fill in fills)), factor
    return in_range(build, mask, heads.dtype), factor


def _is_switch(mask: Value, dtype: DataType) -> bool:
    """Whether it is a Where between two scalars, one of them 0."""
    node = mask.producer
    choices = node.operands[1:] if node and node.op == "Where" and dtype is FLOAT else []
    fills = [float(x.fill) for x in choices if x.fill is not None and x.fact.shape == ()]
    return len(fills) == 2 and 0 in fills and min(fills) < 0


def _unexpanded(mask: Value) -> Value:
    """Before an Expand whose work the op does by itself."""
    node = mask.producer
    return node[0] if node and node.op == "Expand" else mask


def _without_bias(keys: Value) -> Value:
    """A bias of the keys adds the same to all the scores of a query, which a Softmax ignores."""
    with contextlib.suppress(Undecided):
        rest, bias = sorted(known(private_producer(keys, "Add")).operands, key=lambda x: x.is_constant)
        require(bias.rank <= 1 and rest.shape == keys.shape)
        require_modest(bias.array, FLOAT)
        return rest
    return keys


def _with_mask(heads: _Heads, queries: Value, keys: Value, mask: Value) -> tuple[Value, Value]:
    """With one more channel in each head: 1 for a query and the mask for a key, so their product adds it."""
    build, sources = heads.build, heads.sources

    def widened(x: Value, channel: Value) -> Value:
        lead, width = (*x.shape[:2], heads.heads), heads.keys.shape[-1]
        channel = build.Expand(channel, computed_sizes(build, (*lead, 1), sources))
        joined = build.Concat(viewed(build, x, (*lead, width), sources), channel, axis=3)
        return viewed(build, joined, (*x.shape[:2], heads.heads * (width + 1)), sources)

    column = transposed(build, _with_four_axes(build, mask), (0, 3, 1, 2))
    return widened(queries, build.constant(1, FLOAT)), widened(keys, column)
