"""Concat, and the ops that take it apart again."""

import numpy as np

from folder.rewriting import (
    INT64,
    VIEW_OPS,
    Builder,
    Node,
    Replacement,
    Undecided,
    Value,
    as_ints,
    high,
    known,
    low,
    op,
    require,
    rule,
)
from folder.rules.operands import private_producer, sole_reader
from folder.rules.shapes.pieces import CUTTING_OPS, Piece, cut_out, joined, piece_of

_MOST_ROWS = 1024
_MOST_SEARCHED = 256  # operands of a Concat that each of its readers may look through


def _axis(node: Node) -> int:
    return node.result.axis(node.int("axis"))


def _concat(build: Builder, parts: list[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else build.Concat(*parts, axis=axis)


@rule(op.Concat())
def drop_empty_operands(build: Builder, node: Node) -> Value | None:
    """An operand that is empty along the axis adds nothing to a Concat."""
    axis = node.int("axis")
    kept = [x for x in node.operands if x.fact.shape is None or x.shape[x.axis(axis)] != 0]
    return _concat(build, kept, axis) if 0 < len(kept) < len(node.operands) else None


def _same_axis(a: Node, b: Node) -> bool:
    return a.int("axis") == b.int("axis") or _axis(a) == _axis(b)


@rule(op.Concat.after("Concat"))
def flatten_concats(build: Builder, node: Node, result: Value) -> Value | None:
    """Nested Concats along one axis are one."""
    outer = sole_reader(result)
    if outer and outer.op == "Concat" and outer.is_beside(node) and _same_axis(node, outer):
        return None  # the outermost takes them all at once
    parts, waiting, is_nested = [], node.operands[::-1], False
    while waiting:
        inner = private_producer(x := waiting.pop(), "Concat")
        if inner is not None and _same_axis(inner, node):
            waiting += inner.operands[::-1]
            is_nested = True
        else:
            parts.append(x)
    build.must_save(1)
    return joined(build, parts, node.int("axis")) if is_nested else None


@rule(op.Concat.after(*CUTTING_OPS))
def rejoin_pieces(build: Builder, node: Node) -> Value | None:
    """Neighbouring pieces of a tensor that a Concat puts back together need not be cut apart."""
    axis = _axis(node)
    runs: list[tuple[Value | None, Piece | None]] = []  # a piece that grew has no value yet
    for x in node.operands:
        piece, last = piece_of(x), runs[-1][1] if runs else None
        if piece and last and last[:2] == piece[:2] and piece.axis == axis and last.end == piece.first:
            runs[-1] = None, last._replace(length=last.length + piece.length)
        else:
            runs.append((x, piece))
    if len(runs) == len(node.operands):
        return None
    build.must_save(1)
    return _concat(build, [x or cut_out(build, known(piece)) for x, piece in runs], axis)


@rule(op.Concat(op.Split("x").bind("split")), shared=True)
def cancel_split(node: Node, split: Node, x: Value) -> Value | None:
    """A Concat of all the parts of a Split, in order, is what was split."""
    return x if node.operands == split.outputs and _same_axis(node, split) else None


@rule(op.Concat(op(*CUTTING_OPS).any_output()), shared=True)
def reorder_by_gather(build: Builder, node: Node, result: Value) -> Value | None:
    """A Concat of pieces of one tensor, such as a roll, is a Gather."""
    x, axis, _, _ = known(piece_of(node[0]))
    pieces = [known(piece_of(part)) for part in node.operands]
    require(axis == _axis(node) and all(piece[:2] == (x, axis) for piece in pieces))
    require(
        high(result.shape[axis]) <= _MOST_ROWS and all(piece.end <= low(x.shape[axis]) for piece in pieces)
    )
    build.must_pay()
    rows = [row for piece in pieces for row in range(piece.first, piece.end)]
    return build.Gather(x, build.constant(rows, INT64), axis=axis)


@rule(op.Concat(op(*VIEW_OPS)(op(*CUTTING_OPS).any_output())), shared=True)
def gather_windows(build: Builder, node: Node) -> Value:
    """Windows of one tensor that are stacked along a new axis, as in `unfold`, are one Gather."""
    views, stacked = [known(part.producer) for part in node.operands], _axis(node)
    require(all(each.op in VIEW_OPS for each in views))
    pieces = [known(piece_of(each[0])) for each in views]
    x, axis, _, length = pieces[0]
    shape = (*views[0][0].shape[:stacked], 1, *views[0][0].shape[stacked:])
    require(stacked - axis in (0, 1) and all(part.shape == shape for part in node.operands))
    require(all(each == (x, axis, each.first, length) and each.end <= low(x.shape[axis]) for each in pieces))
    rows = np.array([range(each.first, each.end) for each in pieces], np.int64)
    return build.Gather(x, rows if stacked == axis else np.ascontiguousarray(rows.T), axis=axis)


def _within_operand(concat: Node, piece: Piece) -> Piece:
    """The same piece, taken from the one operand that holds it."""
    require(piece.axis == _axis(concat) and len(concat.inputs) <= _MOST_SEARCHED)
    first = piece.first
    for x in concat.operands:
        size = x.shape[piece.axis]
        if first + piece.length <= low(size):
            require(piece.length and first >= 0)
            return Piece(x, piece.axis, first, piece.length)
        first -= known(as_ints((size,)))[0]
    raise Undecided


@rule(op("Slice", "Split", "Gather")(op.Concat().bind("concat")), shared=True)
def read_through_concat(build: Builder, node: Node, concat: Node) -> Replacement:
    """A Slice, Split or Gather of a Concat reads the operand that holds its piece."""
    if node.op == "Gather" and node[1].rank == 0:
        axis, index = node[0].axis(node.int("axis")), node[1].scalar
        first = index if index >= 0 else index + known(as_ints(node[0].shape[axis : axis + 1]))[0]
        piece = _within_operand(concat, Piece(node[0], axis, first, 1))
        return build.Gather(piece.source, piece.first, axis=axis)
    return [
        cut_out(build, _within_operand(concat, known(piece_of(part)))) if part.read_count else None
        for part in node.outputs
    ]
