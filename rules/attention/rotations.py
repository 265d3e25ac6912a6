"""Recognises a rotary embedding by following each channel, however the pairs are cut out and put back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folder.rewriting import (
    ELEMENTWISE_OPS,
    VIEW_OPS,
    Array,
    Dims,
    Ints,
    Node,
    Undecided,
    Value,
    as_ints,
    cuts,
    known,
    permutation,
    require,
    split_sizes,
)

_WIDEST = 1024  # channels of a head
_DEEPEST = 8
_MOVING_OPS = (*VIEW_OPS, "Concat", "Expand", "Gather", "Neg", "Slice", "Split", "Tile", "Transpose")


class Channel(NamedTuple):
    """The elements of `source` at one place of its last axes, times `sign`."""

    source: Value
    place: int
    sign: int = 1


class Table(NamedTuple):
    """The cosines or the sines: for each pair, one channel of `source` times `sign`."""

    source: Value
    lead: Dims  # its axes before the channels
    places: list[int]
    sign: int


class Rotation(NamedTuple):
    """Each pair `(a, b)` among the first channels of `x` becomes `(a cos - b sin, b cos + a sin)`."""

    x: Value
    cos: Table
    sin: Table
    is_interleaved: bool  # the channels of a pair are neighbours; otherwise they are half the width apart
    sums: set[Node]


class _Tracer:
    """Follows the channels of a tensor back through moves that leave its leading axes as they are."""

    def __init__(self) -> None:
        self.channels: list[Channel] = []
        self._numbers: dict[Channel, int] = {}
        self.seen: dict[tuple[Value, int], Array] = {}

    def listed(self, x: Value, tail: int) -> list[Channel]:
        return [self.channels[number] for number in self.trace(x, tail).ravel()]

    def tails(self, x: Value) -> set[int]:
        """How many last axes of `x` the places of its channels count through."""
        return {tail for each, tail in self.seen if each is x}

    def trace(self, x: Value, tail: int, depth: int = _DEEPEST) -> Array:
        """The number of the channel at each place of the last `tail` axes."""
        if (x, tail) not in self.seen:
            shape = known(as_ints(x.shape[x.rank - tail :]))
            require(0 <= tail <= x.rank and 0 < math.prod(shape) <= _WIDEST)
            try:
                require(depth and not x.is_constant)
                found = self._moved(x, x.rank - tail, depth - 1)
            except Undecided:
                found = self._numbered([Channel(x, place) for place in range(math.prod(shape))])
            self.seen[x, tail] = found.reshape(shape)
        return self.seen[x, tail]

    def _numbered(self, channels: Sequence[Channel]) -> Array:
        for channel in channels:
            if self._numbers.setdefault(channel, len(self.channels)) == len(self.channels):
                self.channels.append(channel)
        return np.array([self._numbers[channel] for channel in channels])

    def _moved(self, x: Value, lead: int, depth: int) -> Array:
        node = known(x.producer)
        require(node.op in _MOVING_OPS)
        operands = node.operands if node.op == "Concat" else [node[0]]
        require(all(each.shape[:lead] == x.shape[:lead] for each in operands))
        require(node.op not in ("Expand", "Tile") or node[0].rank == x.rank)
        first, *others = (self.trace(each, each.rank - lead, depth) for each in operands)
        shape = known(as_ints(x.shape[lead:]))
        if node.op == "Neg":
            return self._numbered([(c := self.channels[n])._replace(sign=-c.sign) for n in first.ravel()])
        if node.op in VIEW_OPS:
            return first
        if node.op in ("Expand", "Tile"):
            return np.tile(first, [new // old for old, new in zip(first.shape, shape, strict=True)])
        if node.op == "Transpose":
            require((perm := permutation(node))[:lead] == tuple(range(lead)))
            return first.transpose([axis - lead for axis in perm[lead:]])
        if node.op == "Slice":
            for axis, cut in cuts(node).items():
                require(axis >= lead or cut.step == 1)
                if axis >= lead:
                    start, length, step = known(as_ints(cut))
                    first = first.take(start + step * np.arange(length), axis - lead)
            return first
        require((axis := node[0].axis(node.int("axis")) - lead) >= 0)
        if node.op == "Concat":
            return np.concatenate([first, *others], axis)
        if node.op == "Split":
            return np.split(first, np.cumsum(known(as_ints(split_sizes(node)))), axis)[known(x.index)]
        require(all(-first.shape[axis] <= index < first.shape[axis] for index in node[1].ints))
        return first.take(node[1].array, axis)

    def products(self, channel: Channel, lead: int) -> list[tuple[Channel, Channel, int]]:
        """A channel that is a sum of two products, as the factors and the sign of each."""
        total = _private(channel.source, "Add", "Sub")
        tail, found = channel.source.rank - lead, []
        for operand, sign in zip(total.operands, (1, 1 if total.op == "Add" else -1), strict=True):
            require(operand.shape == channel.source.shape)
            term = self.channels[self.trace(operand, tail).flat[channel.place]]
            shape = known(as_ints(term.source.shape[lead:]))
            a, b = (
                self.channels[np.broadcast_to(self.trace(x, min(x.rank, len(shape))), shape).flat[term.place]]
                for x in _private(term.source, "Mul").operands
            )
            found.append(
                (a._replace(sign=1), b._replace(sign=1), channel.sign * sign * term.sign * a.sign * b.sign)
            )
        return found

    def are_alike(self, x: Value, pairs: set[tuple[int, int]], depth: int = _DEEPEST) -> bool:
        """Whether `x` holds the same at both places of its last axis, for each pair of places."""
        if not (pairs := {(a, b) for a, b in pairs if a != b}) or x.shape[-1:] in ((), (1,)):
            return True
        if x.is_constant:
            return x.scanned(_has_equal_columns, *zip(*sorted(pairs), strict=True))
        require(depth)
        node, channels = known(x.producer), self.listed(x, 1)
        if (source := channels[0].source) is not x:
            require(source.rank == x.rank or all(channels[a] == channels[b] for a, b in pairs))
            require(all(c.source is source for c in channels))
            require(all(channels[a].sign == channels[b].sign for a, b in pairs))
            return self.are_alike(
                source, {(channels[a].place, channels[b].place) for a, b in pairs}, depth - 1
            )
        if node.op in ELEMENTWISE_OPS:
            return all(self.are_alike(each, pairs, depth - 1) for each in node.operands)
        return _keeps_channels(node) and self.are_alike(node[0], pairs, depth - 1)


def _has_equal_columns(table: Array, some: Ints, others: Ints) -> bool:
    return np.array_equal(table.take(some, -1), table.take(others, -1))


def _keeps_channels(node: Node) -> bool:
    x = node[0]
    if node.op == "Gather":
        return x.axis(node.int("axis")) < x.rank - 1
    if node.op == "Slice":
        return x.rank - 1 not in cuts(node)
    if node.op == "Transpose":
        return permutation(node)[-1] == x.rank - 1
    return node.op in (*VIEW_OPS, "Expand", "Tile") and x.shape[-1:] == node.result.shape[-1:]


def _private(x: Value, *ops: str) -> Node:
    node = known(x.producer)
    require(node.op in ops and x.read_count == 1)
    return node


def rotation_in(result: Value) -> Rotation:
    require(_comes_from_products(result, _DEEPEST))
    tracer, lead = _Tracer(), result.rank - 1
    outputs = tracer.listed(result, 1)
    sums = {known(x.producer) for x in {c.source for c in outputs} if _adds_products(x)}
    width = sum(channel.source.producer in sums for channel in outputs)
    require(width and width % 2 == 0)
    data, rows = _matrix([tracer.products(channel, lead) for channel in outputs[:width]], result.shape[:lead])
    inputs = sorted({channel for row in rows for channel in row}, key=lambda channel: channel.place)
    require(tracer.tails(data) == {data.rank - lead} and len(inputs) == width)
    is_interleaved = width > 2 and inputs[1] in rows[0]
    pairs = [(2 * n, 2 * n + 1) if is_interleaved else (n, n + width // 2) for n in range(width // 2)]
    require(all(rows[a].keys() == rows[b].keys() == {inputs[a], inputs[b]} for a, b in pairs))
    cos = _table(tracer, [(rows[a][inputs[a]], rows[b][inputs[b]]) for a, b in pairs], 1)
    sin = _table(tracer, [(rows[b][inputs[a]], rows[a][inputs[b]]) for a, b in pairs], -1)
    wanted = [*inputs, *outputs[width:]]
    candidates = (x for x, tail in list(tracer.seen) if tail == 1 and x.shape == result.shape)
    x = known(next((x for x in candidates if tracer.listed(x, 1) == wanted), None))
    return Rotation(x, cos, sin, is_interleaved, sums)


def _adds_products(x: Value) -> bool:
    node = x.producer
    if node is None or node.op not in ("Add", "Sub"):
        return False
    return all(each.producer and each.producer.op in ("Mul", "Neg") for each in node.operands)


def _comes_from_products(x: Value, depth: int) -> bool:
    """A quick look along the first channels, as most nodes are no rotation."""
    if (node := x.producer) and node.op in _MOVING_OPS and depth:
        return _comes_from_products(node[0], depth - 1)
    return _adds_products(x)


def _matrix(
    sums: list[list[tuple[Channel, Channel, int]]], lead: Dims
) -> tuple[Value, list[dict[Channel, Channel]]]:
    """The one tensor of this `lead` in every product, and what multiplies its channels in each sum."""
    common = set.intersection(*({a.source, b.source} for terms in sums for a, b, _ in terms))
    common = {x for x in common if x.shape[: len(lead)] == lead}  # one table may hold cosines and sines
    require(len(common) == 1)
    data, rows = common.pop(), []
    for terms in sums:
        ordered = ((a, b, sign) if a.source is data else (b, a, sign) for a, b, sign in terms)
        rows.append({own: other._replace(sign=sign) for own, other, sign in ordered})
    return data, rows


def _table(tracer: _Tracer, pairs: list[tuple[Channel, Channel]], sign: int) -> Table:
    """The second of each pair must be the first times `sign`."""
    source, _, own = pairs[0][0]
    require(all(a.source is b.source is source and a.sign == own == b.sign * sign for a, b in pairs))
    tail, *others = tracer.tails(source)
    unlike = {(a.place, b.place) for a, b in pairs if a.place != b.place}
    require(not others and (not unlike or (tail == 1 and tracer.are_alike(source, unlike))))
    return Table(source, source.shape[: source.rank - tail], [min(a.place, b.place) for a, b in pairs], own)
