"""Spellings that lead the target to its faster kernels."""

import itertools
import math

from folder.rewriting import (
    FLOAT,
    Builder,
    Node,
    Region,
    Replacement,
    Value,
    known,
    lowering,
    op,
    permutation,
    require,
    sweep,
)
from folder.rules.attention.blocks import blocks_in
from folder.rules.attention.scores import without_shape_readers
from folder.rules.layout.shuffles import MODEST, private_chain, scaling
from folder.rules.operands import each_rewritten, private_producer
from folder.rules.shapes.pieces import joined, split

_FUSED_PRODUCT = "com.microsoft::FusedMatMul"


@sweep(saves=0)
def keep_add_apart(build: Builder, region: Region) -> Replacement:
    """An Add that the target would fuse into a slower kernel is a Sum, which it leaves alone."""

    def respell(add: Node) -> dict[Value, Value]:
        require(add.result.dtype is FLOAT and build.target.is_fused_slowly(add))
        build.move_to(add)
        return {add.result: build.Sum(*add.operands)}

    return each_rewritten(build, region.nodes_of("Add"), respell) if build.target.slow_fusions else None


@sweep(inexact=True, saves=None)
def scale_queries_first(build: Builder, region: Region) -> Replacement:
    """Factors that would slow the product of one query and many keys go before the queries' reshapes."""

    def scale(softmax: Node) -> dict[Value, Value]:
        block = blocks[softmax]
        first, (rows, columns) = block.steps[0], block.sizes
        require(first.op == "MatMul" and build.target.is_fused_slowly(first) and rows != columns)
        queries, keys = map(private_chain, first.operands)
        require(first.result.dtype is FLOAT and not queries.shuffle.is_view)
        later = list(itertools.takewhile(scaling, block.steps[1:]))
        scalings = [scaling(step) for step in (*queries.steps, *keys.steps, *later)]
        require(any(scalings[1:]))
        factor = math.prod(each.factor for each in scalings if each)
        require(1 / MODEST <= factor <= MODEST)
        sizes = without_shape_readers(build, block)
        build.move_to(first)
        early = queries._replace(source=build.Mul(queries.source, factor))
        scores = build.copy(first, early.built(build), keys.built(build))[0]
        return sizes | {[first, *later][-1].result: scores}

    blocks = blocks_in(region) if build.target.slow_fusions else {}
    return each_rewritten(build, blocks, scale)


@sweep(inexact=True, saves=0)
def share_transposed_operand(build: Builder, region: Region) -> Replacement:
    """Matrices that are laid out both ways, as keys for a product and for a cache, are laid out once."""

    def share(node: Node) -> dict[Value, Value]:
        turn = known(private_producer(node[1], "Transpose"))
        require(node[0].dtype is FLOAT and node[0].rank == node[1].rank > 2)
        *stack, rows, columns = permutation(turn)
        other = (*stack, columns, rows)
        twins = (each for each in turn[0].readers() if each.op == "Transpose" and each.is_beside(node))
        require(other in map(permutation, twins))
        build.move_to(node)
        twin = build.Transpose(turn[0], perm=other)
        return {node.result: build.make(_FUSED_PRODUCT, node[0], twin, transB=1)[0]}

    products = region.nodes_of("MatMul") if build.target.allows(_FUSED_PRODUCT) else []
    return each_rewritten(build, products, share)


@lowering(op.Concat())
def concatenate_in_steps(build: Builder, node: Node) -> Value:
    """A Concat of more operands than a kernel takes is a tree of them."""
    require(len(node.inputs) > build.target.most_operands)
    return joined(build, node.operands, node.int("axis"))


@sweep(saves=None)
def split_for_picks(build: Builder, region: Region) -> Replacement:
    """Gathers by scalars that take all of an axis apart are one Split, where launches are what costs."""

    def join(first: Node) -> dict[Value, Value]:
        x, axis = first[0], first[0].axis(first.int("axis"))
        require(x.fact.elements is None and x.read_count == x.shape[axis] and x.read_count > 1)
        picks = [each for each in gathers if each[0] is x and x.axis(each.int("axis")) == axis]
        require(picks[0] == first and all(each[1].rank == 0 and each.result.producer for each in picks))
        picks.sort(key=lambda each: each[1].scalar)
        require([each[1].scalar for each in picks] == list(range(x.read_count)))
        build.must_pay()  # as `pick_by_gather` must, which goes the other way
        build.move_to(first)
        parts = split(build, x, axis, [1] * len(picks))
        return {
            each.result: build.Squeeze(part, axes=[axis]) for each, part in zip(picks, parts, strict=True)
        }

    gathers = region.nodes_of("Gather") if build.target.prefers_fused_ops else []
    return each_rewritten(build, gathers, join)
