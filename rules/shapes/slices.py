"""Slice, Split, Gather and Pad."""

import math

from folder.rewriting import (
    INT64,
    RANGES,
    VIEW_OPS,
    Builder,
    Node,
    Replacement,
    Seen,
    Value,
    as_ints,
    known,
    op,
    pad_amounts,
    require,
    rule,
    sliced_axes,
)
from folder.rules.operands import padding_value, sole_reader
from folder.rules.shapes.pieces import Piece, cut_out, piece_of, split

_END = RANGES[INT64][1]
_MOST_SIBLINGS = 64

_Bounds = tuple[int, int, int]  # start, end and step


def _bounds(node: Node) -> dict[int, _Bounds]:
    axes = sliced_axes(node)
    lists = node.ints("starts"), node.ints("ends"), node.ints("steps", (1,) * len(axes))
    require(all(len(each) == len(axes) for each in lists))
    return dict(zip(axes, zip(*lists, strict=True), strict=True))


def _composed(x: Value, axis: int, inner: _Bounds, outer: _Bounds) -> _Bounds:
    require(inner[2] > 0 and outer[2] > 0)
    size = x.shape[axis]
    if not isinstance(size, int):  # counted from the front, bounds mean the same at every size
        require(min(*inner, *outer) >= 0)
        size = _END
    taken = range(size)[slice(*inner)][slice(*outer)]
    return min(taken.start, _END), min(taken.stop, _END), min(taken.step, _END)


@rule(op.Slice(op.Slice("x").bind("inner")), shared=True)
def merge_slices(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """Two Slices in a row are one."""
    bounds = _bounds(inner)
    for axis, outer in _bounds(node).items():
        bounds[axis] = _composed(x, axis, bounds[axis], outer) if axis in bounds else outer
    require(bounds)
    starts, ends, steps = map(list, zip(*bounds.values(), strict=True))
    return build.Slice(
        x, starts=starts, ends=ends, axes=list(bounds), steps=None if set(steps) == {1} else steps
    )


@rule(op("Slice", "Gather")("x"))
def slices_to_split(build: Builder, node: Node, x: Value, result: Value, seen: Seen) -> Replacement:
    """Slices or Gathers that tile one axis of a tensor are one Split."""
    if not 1 < x.read_count <= _MOST_SIBLINGS or x.fact.elements is not None:
        return None
    own = known(piece_of(result))
    starting: dict[int, list[tuple[Piece, Node]]] = {}
    for reader in x.readers():
        is_later = reader.is_beside(node) and not seen.precedes(reader, node)
        piece = piece_of(reader.result) if is_later and reader.op in ("Slice", "Gather") else None
        if piece is not None and piece.source is x and piece.axis == own.axis and piece.length:
            starting.setdefault(piece.first, []).append((piece, reader))
    tiles, reached = {}, 0
    while reached in starting:
        piece, reader = min(starting[reached], key=lambda pair: (pair[1] != node, pair[0].length))
        tiles[reader.result], reached = piece.length, piece.end
    require(reached == x.shape[own.axis] and result in tiles and len(tiles) > 1)
    return dict(zip(tiles, split(build, x, own.axis, list(tiles.values())), strict=True))


@rule(op.Split("x"))
def split_to_slice(build: Builder, node: Node) -> Replacement:
    """A Split of which one part is read is a Slice."""
    read = [value for value in node.outputs if value.read_count]
    return {read[0]: cut_out(build, known(piece_of(read[0])))} if len(read) == 1 else None


@rule(op("Split", "Slice")("x"))
def pick_by_gather(build: Builder, node: Node, x: Value) -> Replacement:
    """To cut pieces of size 1 and squeeze each is to gather by scalars."""
    found: dict[Value, Value | None] = {}
    for part in (value for value in node.outputs if value.read_count):
        if (reader := sole_reader(part)) is None or reader.op not in VIEW_OPS or reader[0] is not part:
            return None
        _, axis, first, length = known(piece_of(part))
        require(length == 1 and reader.result.shape == x.shape[:axis] + x.shape[axis + 1 :])
        require(reader.is_beside(node))
        found[reader.result] = build.Gather(x, first, axis=axis)
    build.must_pay()
    return found


@rule(op(*VIEW_OPS)(op.Gather("x", "indices").bind("gather")))
def reshape_gather_indices(build: Builder, gather: Node, x: Value, indices: Value, result: Value) -> Value:
    """A reshape of just the axes that a Gather's constant indices make is done to the indices instead."""
    axis, shape = x.axis(gather.int("axis")), result.shape
    end = len(shape) - (x.rank - axis - 1)
    require(indices.is_constant and axis <= end)
    require(shape[:axis] == x.shape[:axis] and shape[end:] == x.shape[axis + 1 :])
    middle = known(as_ints(shape[axis:end]))
    require(math.prod(middle) == indices.size)
    return build.copy(gather, x, build.constant(indices.array.reshape(middle)))[0]


@rule(op.Pad(op.Pad("x").bind("inner")))
def merge_pads(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """Two Pads with the same constant are one."""
    a, b = padding_value(node), padding_value(inner)
    require(a == b and (a or math.copysign(1, a) == math.copysign(1, b)))
    first, second = (known(as_ints(sum(pad_amounts(each), ()))) for each in (inner, node))
    require(min(*first, *second) >= 0 and not node.has("axes"))
    return build.copy(node, x, pads=[a + b for a, b in zip(first, second, strict=True)])[0]


@rule(op.Resize("x"))
def drop_idle_resize(node: Node, x: Value, result: Value) -> Value | None:
    """A Resize by a factor of 1 on every axis does nothing."""
    require(not node.text("coordinate_transformation_mode", "asymmetric").startswith("tf_"))
    if (scales := node.input("scales")) is not None and scales.size != 0:
        return x if scales.fill == 1 else None
    return x if x.shape == result.shape and node.has("sizes") else None
