"""Runs along one axis of a tensor, however they were cut out."""

from collections.abc import Sequence
from typing import NamedTuple

from folder.rewriting import (
    MAX_ELEMENTS,
    Builder,
    Node,
    Undecided,
    Value,
    as_ints,
    cuts,
    known,
    require,
    split_sizes,
)

CUTTING_OPS = ("Slice", "Split", "Gather")


class Piece(NamedTuple):
    source: Value
    axis: int
    first: int
    length: int

    @property
    def end(self) -> int:
        return self.first + self.length


def piece_of(value: Value) -> Piece | None:
    """What a Slice, a Split or a Gather by a list takes, if it is one run with known ends."""
    node = value.producer
    if node is None or node.op not in CUTTING_OPS or not node.is_pure:
        return None
    try:
        return _sliced(node) if node.op == "Slice" else _counted(node, value)
    except Undecided:
        return None


def _sliced(node: Node) -> Piece:
    x = node[0]
    taken = [(axis, cut) for axis, cut in cuts(node).items() if cut != (0, x.shape[axis], 1)]
    require(len(taken) == 1)
    axis, cut = taken[0]
    first, length, step = known(as_ints(cut))
    require(step == 1)
    return Piece(x, axis, first, length)


def _counted(node: Node, value: Value) -> Piece:
    x = node[0]
    axis = x.axis(node.int("axis"))
    if node.op == "Split":
        sizes, index = known(as_ints(split_sizes(node))), known(value.index)
        return Piece(x, axis, sum(sizes[:index]), sizes[index])
    count, size = known(as_ints((node[1].size, x.shape[axis])))
    require(node[1].rank == 1 and 0 < count <= MAX_ELEMENTS)
    positions = [index + size if index < 0 else index for index in node[1].ints]
    require(positions == list(range(size)[positions[0] :][:count]))
    return Piece(x, axis, positions[0], count)


def cut_out(build: Builder, piece: Piece) -> Value:
    x, axis, first, length = piece
    return (
        x
        if not first and length == x.shape[axis]
        else build.Slice(x, starts=[first], ends=[piece.end], axes=[axis])
    )


def split(build: Builder, x: Value, axis: int, sizes: list[int]) -> list[Value]:
    return build.make("Split", x, axis=axis, split=sizes, outputs=len(sizes))


def joined(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    """One Concat, or a shallow tree of them where the target limits the operands."""
    most = build.target.most_operands
    while (excess := len(parts) - most) > 0:
        groups, rest = list[Value](), parts
        while excess > 0 and len(rest) > 1:
            count = min(most, excess + 1, len(rest))
            groups.append(build.Concat(*rest[:count], axis=axis))
            rest, excess = rest[count:], excess - (count - 1)
        parts = [*groups, *rest]
    return parts[0] if len(parts) == 1 else build.Concat(*parts, axis=axis)


def stack(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    """The tensors, which have one shape, along a new axis."""
    shape = parts[0].fact.static_shape
    if len(parts) > 1 and shape and all(shape) and all(part.fact.shape == shape for part in parts):
        axis %= len(shape) + 1
        if axis < len(shape):
            return build.Reshape(joined(build, parts, axis), [*shape[:axis], len(parts), *shape[axis:]])
    if axis < 0 and build.opset < 11:
        axis += parts[0].rank + 1
    return joined(build, [build.Unsqueeze(part, axes=[axis]) for part in parts], axis)
