"""Transposes, and the reshapes between them."""

from __future__ import annotations

from collections.abc import Sequence

from folder.rewriting import (
    Builder,
    Dim,
    Dims,
    Node,
    Region,
    Replacement,
    Value,
    exact_quotient,
    known,
    op,
    permutation,
    require,
    rule,
    sweep,
)
from folder.rules.support.operands import MOVE_OPS, private_producer
from folder.rules.support.spellings import transposed, view

_LONGEST_CHAIN = 6


@rule(op.Transpose("x"))
def drop_idle_transpose(node: Node, x: Value) -> Value | None:
    """A Transpose that keeps the order of the axes does nothing."""
    perm = permutation(node)
    return x if list(perm) == sorted(perm) else None


@rule(op.Transpose(op.Transpose("x").bind("inner")), shared=True)
def merge_transposes(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """Two Transposes in a row are one, or none."""
    first, second = permutation(inner), permutation(node)
    require(len(first) == len(second))
    return transposed(build, x, [first[axis] for axis in second])


class _Shuffle:
    """What reshapes and Transposes do to a tensor: its axes cut into factors, and those put in an order."""

    def __init__(self, shape: Dims) -> None:
        self.sizes: list[Dim] = list(_without_ones(shape))
        self.before = list(range(len(self.sizes)))
        self.after = list(self.before)

    def transpose(self, shape: Dims, perm: Sequence[int]) -> None:
        waiting = self.after[::-1]
        groups = [self._take(waiting, size) for size in shape]
        require(not waiting)
        self.after = [factor for axis in perm for factor in groups[axis]]

    def _take(self, waiting: list[int], size: Dim) -> list[int]:
        """The next factors, which make up an axis of this size. The last is cut in two if need be."""
        group = []
        while size != 1:
            require(waiting and size != 0)
            group.append(factor := waiting.pop())
            require(self.sizes[factor] != 0)
            if (rest := exact_quotient(size, self.sizes[factor])) is None:
                self.sizes.append(known(exact_quotient(self.sizes[factor], size)))
                self.sizes[factor], rest = size, 1
                self.before.insert(self.before.index(factor) + 1, len(self.sizes) - 1)
                waiting.append(len(self.sizes) - 1)
            size = rest
        return group

    def spell(self, build: Builder, x: Value, shape: Dims, most_nodes: int) -> Value:
        """One Transpose at most, with a reshape on either side only where the axes are not the factors."""
        if self.before == self.after:
            return known(view(build, x, shape))
        old, new = (tuple(self.sizes[factor] for factor in order) for order in (self.before, self.after))
        order = [self.before.index(factor) for factor in self.after]
        is_cut_already = _without_ones(x.shape) == old
        if _without_ones(shape) == new and (not is_cut_already or x.rank == len(shape)):
            cut, moved = x.shape if is_cut_already else (1,) * (len(shape) - len(old)) + old, shape
        else:
            cut = x.shape if is_cut_already else old
            moved = (1,) * (len(cut) - len(new)) + new
            require(len(cut) <= build.target.highest_transposed_rank)
        require(1 + (cut != x.shape) + (moved != shape) <= most_nodes)
        x = transposed(build, known(view(build, x, cut)), _around_ones(order, cut, moved))
        return known(view(build, x, shape))


def _without_ones(shape: Dims) -> Dims:
    return tuple(size for size in shape if size != 1)


def _around_ones(order: list[int], old: Dims, new: Dims) -> list[int]:
    """The permutation from `old` to `new` that puts the axes of other sizes than 1 in this order."""
    ones = (axis for axis, size in enumerate(old) if size == 1)
    solid = [axis for axis, size in enumerate(old) if size != 1]
    others = (solid[index] for index in order)
    return [next(ones if size == 1 else others) for size in new]


@rule(op(*MOVE_OPS)(op(*MOVE_OPS)))
def merge_moves(build: Builder, node: Node, result: Value) -> Value | None:
    """A chain of reshapes and Transposes needs one Transpose at most, and often no reshape."""
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (source := private_producer(chain[-1][0], *MOVE_OPS)):
        chain.append(source)
    while len(chain) > 1 and any(each.op == "Transpose" for each in chain):
        with build.tentatively() as start:
            shuffle = _Shuffle(chain[-1][0].shape)
            for each in reversed(chain):
                if each.op == "Transpose":
                    shuffle.transpose(each[0].shape, permutation(each))
            merged = shuffle.spell(build, chain[-1][0], result.shape, most_nodes=len(chain) - 1)
            require(build.count - start < len(chain))
            return merged
        chain.pop()
    return None


@sweep(saves=0)
def transpose_to_reshape(build: Builder, region: Region) -> Replacement:
    """A Transpose that moves only dims of size 1 is a reshape, which copies nothing."""
    found: dict[Value, Value | None] = {}
    for node in region.nodes_of("Transpose"):
        if node.result.producer is not None:
            with build.tentatively():
                x = node[0]
                solid = [axis for axis in permutation(node) if x.shape[axis] != 1]
                require(solid == sorted(solid) and node.is_pure)
                build.move_to(node)
                found[node.result] = known(view(build, found.get(x) or x, node.result.shape))
    return found or None
