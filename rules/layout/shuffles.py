"""Chains of reshapes, Transposes and repeats, each read as one map of axes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folder.rewriting import (
    Builder,
    Dim,
    Dims,
    Ints,
    Node,
    Run,
    Shuffle,
    Undecided,
    Value,
    as_ints,
    exact_quotient,
    known,
    permutation,
    product,
    require,
    without_ones,
)
from folder.rules.operands import MOVE_OPS, REALS
from folder.rules.shapes.spellings import transposed, viewed

HEADS_AND_TOKENS = (0, 2, 1, 3)  # the permutation that swaps them
_REPEATING_OPS = ("Expand", "Tile", "Concat", "Gather")
_LONGEST_CHAIN = 10
MODEST = 2.0**12  # a factor within this moves past a product without costing much of the range


def shuffled(
    build: Builder,
    shuffle: Shuffle,
    x: Value,
    shape: Dims,
    measured: Sequence[Value] = (),
    most_nodes: int = 3,
) -> Value:
    """One Transpose at most, with a reshape on either side only where the axes are not the factors."""
    if shuffle.is_view:
        return viewed(build, x, shape, measured)
    old, new = (tuple(shuffle.sizes[factor] for factor in order) for order in (shuffle.before, shuffle.after))
    order = [shuffle.before.index(factor) for factor in shuffle.after]
    is_cut_already = without_ones(x.shape) == old
    if without_ones(shape) == new and (not is_cut_already or x.rank == len(shape)):
        cut, moved = x.shape if is_cut_already else (1,) * (len(shape) - len(old)) + old, shape
    else:
        cut = x.shape if is_cut_already else old
        moved = (1,) * (len(cut) - len(new)) + new
    require(1 + (cut != x.shape) + (moved != shape) <= most_nodes)
    x = transposed(build, viewed(build, x, cut, measured), _around_ones(order, cut, moved))
    return viewed(build, x, shape, measured)


def _around_ones(order: list[int], old: Dims, new: Dims) -> list[int]:
    """The permutation from `old` to `new` that puts the axes of other sizes than 1 in this order."""
    ones = (axis for axis, size in enumerate(old) if size == 1)
    solid = [axis for axis, size in enumerate(old) if size != 1]
    others = (solid[index] for index in order)
    return [next(ones if size == 1 else others) for size in new]


class Scaling(NamedTuple):
    x: Value
    factor: float


def scaling(node: Node) -> Scaling | None:
    """The node as a product by one positive number of a modest size."""
    if node.op not in ("Mul", "Div"):
        return None
    x, number = node.operands[::-1] if node.op == "Mul" and node[0].is_constant else node.operands
    if not number.is_constant or number.size != 1 or number.rank > x.rank or x.dtype not in REALS:
        return None
    if not 1 / MODEST <= number.scalar <= MODEST:
        return None
    return Scaling(x, number.scalar if node.op == "Mul" else 1 / number.scalar)


class Chain(NamedTuple):
    """A tensor as the elements of `source` moved, repeated and multiplied by `factor`."""

    source: Value
    steps: tuple[Node, ...]  # from the source on
    turns: tuple[Ints, ...]  # permutations after those steps
    shuffle: Shuffle
    shape: Dims
    factor: float

    @staticmethod
    def at(source: Value) -> Chain:
        return _followed(source, [])

    @property
    def runs(self) -> list[list[Run]]:
        return self.shuffle.copy().runs(self.shape)

    @property
    def has_copies(self) -> bool:
        return len(self.shuffle.after) > len(self.shuffle.before)

    def viewed(self, shape: Dims) -> Chain:
        return self._replace(shape=shape)

    def turned(self, perm: Sequence[int]) -> Chain:
        (shuffle := self.shuffle.copy()).transpose(self.shape, perm)
        shape = tuple(self.shape[axis] for axis in perm)
        return self._replace(turns=(*self.turns, tuple(perm)), shuffle=shuffle, shape=shape)

    def stacked(self, stack: Dims) -> Chain:
        """Its matrices, broadcast to a stack of this shape."""
        shuffle, shape = self.shuffle.copy(), [1] * (len(stack) + 2 - len(self.shape)) + list(self.shape)
        require(len(shape) == len(stack) + 2)
        for axis, size in enumerate(stack):
            if shape[axis] != size:
                require(shape[axis] == 1)
                shuffle.repeat(tuple(shape), axis, size)
                shape[axis] = size
        return self._replace(shuffle=shuffle, shape=tuple(shape))

    def without_copies(self) -> Chain:
        """Just one of each."""
        shape = tuple(product(run.size for run in runs if not run.is_copy) for runs in self.runs)
        (shuffle := self.shuffle.copy()).drop_copies()
        return self._replace(shuffle=shuffle, shape=shape)

    def after_copies(self) -> Chain:
        """The same tensor, from a source that holds the copies already."""
        if not self.has_copies:
            return self
        start = 1 + max(index for index, step in enumerate(self.steps) if step.op in _REPEATING_OPS)
        chain = _followed(self.steps[start - 1].result, self.steps[start:])
        return functools.reduce(Chain.turned, self.turns, chain)

    def built(self, build: Builder, measured: Sequence[Value] = ()) -> Value:
        """Without its factor. `measured` have the sizes that the source lacks."""
        (shuffle := self.shuffle.copy()).axes(self.shape)
        return shuffled(build, shuffle, self.source, self.shape, [self.source, *measured])


def chain_of(value: Value, *, only_moves: bool = False) -> Chain:
    """The longest chain before `value` that one map of axes describes."""
    links, source = list[tuple[Value, Node]](), value
    with contextlib.suppress(Undecided):
        while len(links) < _LONGEST_CHAIN:
            node = known(source.producer)
            require(node.is_pure and not source.is_constant)
            scaled = scaling(node)
            require(node.op in MOVE_OPS or (not only_moves and (scaled or _repeats(node))))
            links.insert(0, (source := scaled.x if scaled else node[0], node))
    for start, (source, _) in enumerate(links):
        with contextlib.suppress(Undecided):
            return _followed(source, [node for _, node in links[start:]])
    return Chain.at(value)


def private_chain(value: Value) -> Chain:
    """One without copies whose steps nothing else reads, so that it may be spelled anew."""
    chain = chain_of(value).after_copies()
    return Chain.at(value) if any(step.result.read_count > 1 for step in chain.steps) else chain


def _followed(source: Value, steps: Sequence[Node]) -> Chain:
    shuffle, factor = Shuffle(source.shape), 1.0
    for node in steps:
        if node.op == "Transpose":
            shuffle.transpose(node[0].shape, permutation(node))
        elif scaled := scaling(node):
            factor *= scaled.factor
        elif node.op in _REPEATING_OPS:
            sizes = [1] * (node.result.rank - node[0].rank) + list(node[0].shape)
            for axis, count in _repeats(node).items():
                shuffle.repeat(tuple(sizes), axis, count, in_place=node.op == "Gather")
                sizes[axis] *= count
    shuffle.axes(shape := steps[-1].result.shape if steps else source.shape)
    return Chain(source, tuple(steps), (), shuffle, shape, factor)


def _repeats(node: Node) -> dict[int, Dim]:
    """How many copies a node makes along each axis. Undecided if it does anything else."""
    require(node.op in _REPEATING_OPS)
    x, new = node[0], node.result.shape
    old = (1,) * (len(new) - x.rank) + x.shape
    counts = {
        axis: known(exact_quotient(after, before))
        for axis, (before, after) in enumerate(zip(old, new, strict=False))
        if before != after
    }
    if node.op == "Concat":
        require(all(each is x for each in node.operands))
    if node.op == "Gather":
        (count,) = known(as_ints((counts.get(x.axis(node.int("axis")), 0),)))
        require(count > 1 and node[1].rank == 1)
        require(np.array_equal(node[1].array, np.arange(node[1].array.size) // count))
    return counts
