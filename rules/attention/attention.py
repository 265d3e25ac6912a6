"""Attention, known by what it computes."""

import itertools
from collections.abc import Callable, Sequence

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Dims,
    Node,
    Region,
    Replacement,
    Value,
    assume_positive,
    doubtful_dims,
    known,
    op,
    product,
    require,
    rule,
    supposing,
    sweep,
)
from folder.rules.attention import masks
from folder.rules.attention.blocks import Block, blocks_in, shared_heads, size_sources
from folder.rules.attention.fused import MULTI_HEAD, fused
from folder.rules.attention.scores import open_rows, with_term, without_shape_readers
from folder.rules.layout.shuffles import Chain, chain_of, private_chain, scaling
from folder.rules.operands import FIRST_WITH_ATTENTION, MOVE_OPS, each_rewritten
from folder.rules.shapes.spellings import computed_sizes, viewed

_MOST_STACKED = 3  # axes before the matrices; not every runtime multiplies tensors of a higher rank


def each_block_rewritten(
    build: Builder, region: Region, rewrite: Callable[[Block], dict[Value, Value]]
) -> Replacement:
    blocks = blocks_in(region)
    return each_rewritten(build, blocks, lambda softmax: rewrite(blocks[softmax]))


@sweep(inexact=True, saves=None)
def compose_attention(build: Builder, region: Region) -> Replacement:
    """A Softmax between two products, with its scale, mask, cap and cache, is one op if the target has it."""
    is_standard = build.opset >= FIRST_WITH_ATTENTION and build.target.allows("Attention")
    if not (is_standard or build.target.allows(MULTI_HEAD)):
        return None
    return _each_fused(build, region) or _reveal_blocks(build, region)


def _each_fused(build: Builder, region: Region) -> Replacement:
    return each_block_rewritten(build, region, lambda block: fused(build, block))


def _reveal_blocks(build: Builder, region: Region) -> Replacement:
    """A -1 beside a size that may be 0 hides a Reshape's sizes, and with them a block.

    If the block would be an op that takes no empty input anyway, that is assumed first.
    """
    blocks = blocks_in(region)
    shapes = (node.result.fact.shape or () for node in region.nodes_of("Softmax") if node not in blocks)
    for shape in dict.fromkeys(shapes):
        with build.tentatively():
            require(dims := doubtful_dims(shape, slice(-1)))
            with supposing(build, region, dims) as (scratch, supposed):
                require(_each_fused(scratch, supposed))
            require(all(assume_positive(build, region, dim) for dim in dims))
            return {}
    return None


@sweep(inexact=True, saves=None)
def drop_nan_guard(build: Builder, region: Region) -> Replacement:
    """The IsNaN and Where on attention weights go. Rows that are masked throughout are found in the mask."""

    def unguard(block: Block) -> dict[Value, Value]:
        guard, mask, sizes = known(block.guard), None, without_shape_readers(build, block)
        require(len({(term.scores.shape, term.scores.dtype) for term in block.terms}) < 2)
        for term in block.terms:
            mask = with_term(build, mask, term, term.operand, term.scores.dtype)
        require(not (mask and masks.may_overflow(mask)))
        if mask is None or not masks.may_shut_a_row(mask, block.sizes):
            return {guard.result: guard[2]}
        (step, scores), *others = block.terms
        require(not others and mask.shape != scores.shape)  # or to search the mask would cost as much
        require(block.result.shape[:-1] == scores.shape[:-1] and block.steps[-1].op == "MatMul")
        is_open = open_rows(build, mask)
        x = build.Add(scores, build.Where(is_open, mask, 0.0))
        for later in block.steps[block.steps.index(step) + 1 :]:
            x = x if later == guard else build.make(later.op, x, *later.inputs[1:], **later.attributes)[0]
        return sizes | {block.result: build.Mul(x, build.Cast(is_open, to=x.dtype.value))}

    return each_block_rewritten(build, region, unguard)


def _copies_would_go(chain: Chain) -> bool:
    """Whether products alone read them."""
    steps = itertools.dropwhile(lambda step: step.op in MOVE_OPS or scaling(step), chain.steps)
    readers = (reader for step in steps for reader in step.result.readers())
    return chain.has_copies and all(
        r in chain.steps or r.op in ("MatMul", "Attention", "Shape") for r in readers
    )


def _operand(build: Builder, chain: Chain, shape: Dims, sources: Sequence[Value]) -> Value:
    """With its factors. A MatMul takes in those, and a Transpose of the matrices, if they stand last."""
    chain, swap = chain.viewed(shape), [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    is_turned = not chain.shuffle.is_view and chain.turned(swap).shuffle.is_view
    x = (chain.turned(swap) if is_turned else chain).built(build, sources)
    for step in chain.steps:
        if scaled := scaling(step):
            x = build.make(step.op, x, step[int(step[0] is scaled.x)].scalar)[0]
    return build.Transpose(x, perm=swap) if is_turned else x


@sweep(inexact=True, saves=None)
def regroup_product(build: Builder, region: Region) -> Replacement:
    """A MatMul by repeated matrices, such as keys that heads share, regroups its other operand instead."""

    def regroup(node: Node) -> dict[Value, Value]:
        a, b = node.operands
        require(b.rank > 2 and _copies_would_go(chain := chain_of(b)))
        require(a.shape[:-1] == node.result.shape[:-1])
        *axes, rows, columns = (chain := chain.stacked(a.shape[:-2])).runs
        runs = [run for axis in axes for run in axis]
        require(len(runs) <= _MOST_STACKED and not any(run.is_copy for run in (*rows, *columns)))
        build.move_to(node)
        sources, stack = [a, chain.source], [1 if run.is_copy else run.size for run in runs]
        single = _operand(build, chain.without_copies(), (*stack, *b.shape[-2:]), sources)
        grouped = _operand(build, private_chain(a), (*(run.size for run in runs), *a.shape[-2:]), sources)
        return {node.result: viewed(build, build.MatMul(grouped, single), node.result.shape, sources)}

    return each_rewritten(build, region.nodes_of("MatMul"), regroup)


def _replayed(
    build: Builder, steps: Sequence[Node], old: Value, new: Value, fitted: Callable[[Value], Value]
) -> Value:
    """The steps from the scores `old` to their weights, on the same scores under another shape."""
    for step in steps:
        operands = (new if each is old else fitted(each) for each in step.operands)
        settings = {"axis": new.rank - 1} if step.op == "Softmax" else step.attributes
        old, new = step.result, build.make(step.op, *operands, **settings)[0]
    return new


@sweep()
def drop_reshapes_around_softmax(build: Builder, region: Region) -> Replacement:
    """Scores that are stacked anew just for the mask and the Softmax keep the stack of the products."""

    def restack(block: Block) -> dict[Value, Value]:
        x, opening, steps, closing = block.steps[0].result, block.steps[1], block.steps[2:-2], block.steps[-2]
        require([step for step in block.steps if step.op in VIEW_OPS] == [opening, closing])
        require(closing.result.shape == x.shape and not block.guard)
        sizes, old = without_shape_readers(build, block), opening.result
        build.move_to(closing)
        weights = _replayed(build, steps, old, x, lambda mask: _restacked(build, mask, old, x))
        return sizes | {closing.result: weights}

    return each_block_rewritten(build, region, restack)


def _restacked(build: Builder, mask: Value, old: Value, new: Value) -> Value:
    """What broadcasts to `old`, for `new`. It may vary along the batch, but not along the heads."""
    if mask.rank <= 2:
        return mask
    batch, *heads = (1,) * (old.rank - mask.rank) + mask.shape[:-2]
    require(product(heads) == 1 and new.rank > 2 and (batch == 1 or old.shape[0] == new.shape[0]))
    return viewed(build, mask, (batch, *(1,) * (new.rank - 3), *mask.shape[-2:]), [mask])


@sweep(inexact=True, saves=None)
def stack_grouped_queries(build: Builder, region: Region) -> Replacement:
    """The queries of heads that share keys and values are rows of one matrix, so those are read once."""

    def stack(block: Block) -> dict[Value, Value]:
        first, *steps, last = block.steps
        require(first.op == last.op == "MatMul" and not block.guard)
        require(all(step.op not in VIEW_OPS for step in steps) and first[0].rank > 2)
        (queries, keys), values = first.operands, last[1]
        group, rows = queries.shape[-3:-1]
        require(isinstance(group, int) and group > 1)
        require(all(x.rank == queries.rank and x.shape[-3] == 1 for x in (keys, values)))
        sizes, sources = without_shape_readers(build, block), size_sources(block.queries, block.keys)

        def stacked(x: Value) -> Value:
            return _operand(build, private_chain(x), _as_rows(x.shape), sources)

        def fitted(mask: Value) -> Value:
            own = (1, 1, 1, *mask.shape)[-3:-1]
            if own not in ((1, 1), (group, rows)):
                mask = build.Expand(
                    mask, computed_sizes(build, (group, 1 if own[1] == rows else rows, 1), sources)
                )
            return viewed(build, mask, _as_rows(mask.shape), [mask, *sources]) if mask.rank > 2 else mask

        scores = build.copy(first, stacked(queries), stacked(keys))[0]
        y = build.copy(last, _replayed(build, steps, first.result, scores, fitted), stacked(values))[0]
        return sizes | {block.result: viewed(build, y, block.result.shape, sources)}

    return each_block_rewritten(build, region, stack)


def _as_rows(shape: Dims) -> Dims:
    return (*shape[:-3], product(shape[-3:-1]), shape[-1])


@rule(op.Attention("queries", "keys", "values"))
def share_heads(build: Builder, node: Node, queries: Value, keys: Value, values: Value) -> Replacement:
    """An Attention reads the keys and values of a group of heads once, so they need no repeating."""
    require(keys.rank == 4 and len(node.outputs) == 1 and not node.has("past_key"))
    chains, stack = (chain_of(keys), chain_of(values)), keys.shape[:2]
    require(all(chain.has_copies and chain.factor == 1 for chain in chains))
    *shared, group = shared_heads(chains[0], stack, chains[1], stack)
    require(group > 1 and all(chain.shape[0] == stack[0] for chain in shared))
    return build.copy(node, queries, *(chain.built(build, [queries]) for chain in shared), kv_num_heads=None)
