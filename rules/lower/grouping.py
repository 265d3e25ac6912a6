"""Which axes of an op can be one, and in which steps a Transpose does with few."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import TypeAlias

from folder.rewriting import Dims, as_ints, known, product, require

# A tensor's axes by their labels in `axes_of`, each with the sizes that have been merged into it.
Labelled: TypeAlias = dict[Hashable, Dims]
Blocks: TypeAlias = list[list[int]]

_MOST_BLOCKS = 4  # among which a step is searched for


def merged(
    tensors: list[Labelled], limit: int, may_merge: Callable[[Hashable, Hashable], bool], broadcasts: bool
) -> list[Labelled] | None:
    """The operands and results of one op, with so many axes merged that none has more than `limit`."""

    def effort(pair: tuple[Hashable, Hashable]) -> int | None:
        """None unless the axes are neighbours wherever one occurs, and broadcast together."""
        (outer, inner), sizes = pair, set[Dims]()
        for tensor in (each for each in tensors if outer in each or inner in each):
            if pair not in itertools.pairwise([outer] * broadcasts + list(tensor)):
                return None
            sizes.add((product(tensor.get(outer, ())), product(tensor[inner])))
        if any(set(side) == {1} for side in zip(*sizes, strict=True)):
            return 0
        return None if len(sizes - {(1, 1)}) > 1 else 1 + any(as_ints(each) is None for each in sizes)

    while crowded := [tensor for tensor in tensors if len(tensor) > limit]:
        pairs = (pair for tensor in crowded for pair in itertools.pairwise(tensor) if may_merge(*pair))
        if not (efforts := {pair: found for pair in pairs if (found := effort(pair)) is not None}):
            return None
        outer, inner = min(efforts, key=efforts.__getitem__)
        tensors = [_joined(tensor, outer, inner) for tensor in tensors]
    return tensors


def _joined(tensor: Labelled, outer: Hashable, inner: Hashable) -> Labelled:
    found: Labelled = {}
    for label, sizes in tensor.items():
        kept = outer if label == inner else label
        found[kept] = found.get(kept, ()) + sizes
    return found


def isolating(shape: Dims, axes: Collection[int]) -> Blocks:
    """Each of these axes alone, and those between them together."""
    runs = itertools.groupby(range(len(shape)), lambda axis: axis if axis in axes else None)
    blocks = (list(run) for _, run in runs)
    return [block for block in blocks if block[0] in axes or any(shape[axis] != 1 for axis in block)]


def transposition_steps(wanted: Sequence[int], limit: int) -> Iterator[tuple[Blocks, Sequence[int]]]:
    """From sorted axes to `wanted`. A step permutes `limit` blocks at most, and joins as many as it can.

    Of three blocks two can always be joined.
    """
    order, neighbours = sorted(wanted), set(itertools.pairwise(wanted))

    def cut(ends: Sequence[int]) -> Blocks:
        return [order[start:end] for start, end in itertools.pairwise((0, *ends, len(order)))]

    def gain(step: tuple[Blocks, Sequence[int]]) -> tuple[int, bool]:
        """A step that leaves the last block in place copies whole rows."""
        blocks, perm = step
        joins = sum((blocks[a][-1], blocks[b][0]) in neighbours for a, b in itertools.pairwise(perm))
        return joins, perm[-1] == len(perm) - 1

    while gaps := [at for at in range(1, len(order)) if (order[at - 1], order[at]) not in neighbours]:
        if len(gaps) < limit:
            blocks = cut(gaps)
            yield blocks, sorted(range(len(blocks)), key=lambda at: wanted.index(blocks[at][0]))
            return
        count = min(limit, _MOST_BLOCKS)
        cuts = map(cut, itertools.combinations(gaps, max(count - 1, 0)))
        step = known(
            max(itertools.product(cuts, itertools.permutations(range(count))), key=gain, default=None)
        )
        require(gain(step)[0])
        yield step
        order = [axis for at in step[1] for axis in step[0][at]]
