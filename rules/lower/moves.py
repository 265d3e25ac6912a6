"""Ops that only move elements."""

import itertools
import math
from typing import Any

import numpy as np

from folder.rewriting import (
    BOOL,
    INT64,
    VIEW_OPS,
    Builder,
    Dims,
    Ints,
    Node,
    Replacement,
    Value,
    as_ints,
    known,
    low,
    lowering,
    op,
    require,
    split_sizes,
)
from folder.rules.lower.tensors import flattened, from_the_front, places
from folder.rules.shapes.spellings import reshaped, size_of, transposed


@lowering(op(*VIEW_OPS)("x"))
def spell_view(build: Builder, node: Node, x: Value, result: Value) -> Value:
    """Flatten, Squeeze and Unsqueeze are a Reshape, and the -1 in a Reshape is a size that can be stated."""
    require(node.op != "Reshape" or -1 in node[1].elements)
    if node.op != "Flatten":
        return reshaped(build, x, result.shape, [x])
    return flattened(build, x, node.int("axis") + x.rank * (node.int("axis") < 0))


@lowering(op.Split("x"))
def spell_split(build: Builder, node: Node, x: Value) -> Replacement:
    """Each part of a Split is a Slice."""
    axis, count = x.axis(node.int("axis")), len(node.outputs)
    ends: list[Any]
    with build.tentatively():
        ends = [[end] for end in itertools.accumulate(known(as_ints(split_sizes(node))), initial=0)]
        return [build.Slice(x, starts=ends[at], ends=ends[at + 1], axes=[axis]) for at in range(count)]
    if node.has("split"):
        parts = [build.Gather(node.get("split"), [at]) for at in range(count)]
    else:  # a Slice stops at the end, so the last part may be shorter
        parts = [build.Div(build.Add(build.Gather(build.Shape(x), [axis]), count - 1), count)] * count
    ends = [[0], *itertools.accumulate(parts, build.Add)]
    return [build.Slice(x, starts=ends[at], ends=ends[at + 1], axes=[axis]) for at in range(count)]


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
        index = from_the_front(build, index, size)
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
            index = from_the_front(build, indices, size)
        else:
            index = places(build, indices, axis, trailing=x.rank - axis - 1)
        place = index if place is None else build.Add(build.Mul(place, size), index)
    return build.Gather(build.Reshape(x, [-1]), place)


@lowering(op("DepthToSpace", "SpaceToDepth")("x"))
def spell_block_move(build: Builder, node: Node, x: Value, result: Value) -> Value:
    """Blocks move between depth and space by a Transpose of six axes."""
    block, blocks_lead = node.int("blocksize"), node.text("mode", "DCR") == "DCR"
    deep, wide = (x, result) if node.op == "DepthToSpace" else (result, x)
    (batch, channels), (rows, columns) = wide.shape[:2], deep.shape[2:]
    spread: Dims = (batch, channels, rows, block, columns, block)
    order: Ints = (0, 3, 5, 1, 2, 4) if blocks_lead else (0, 1, 3, 5, 2, 4)  # from `spread` to the depth
    if x is deep:
        spread, order = tuple(spread[axis] for axis in order), tuple(map(order.index, range(len(order))))
    return reshaped(build, transposed(build, reshaped(build, x, spread, [x]), order), result.shape, [x])
