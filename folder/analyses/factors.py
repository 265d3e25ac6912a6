"""A tensor's axes as products of factors, which reshapes regroup and Transposes reorder."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

from folder.facts.outcomes import known, require
from folder.symbolic.algebra import exact_quotient
from folder.symbolic.dims import Dim, Dims


class Run(NamedTuple):
    size: Dim
    is_copy: bool


def without_ones(shape: Dims) -> Dims:
    return tuple(size for size in shape if size != 1)


class Shuffle:
    """What moves do to a tensor: its axes cut into factors, and those put in an order.

    A factor that is in `after` but not in `before` counts copies.
    """

    def __init__(self, shape: Dims) -> None:
        self.sizes: list[Dim] = list(without_ones(shape))
        self.before = list(range(len(self.sizes)))
        self.after = list(self.before)

    def copy(self) -> Shuffle:
        twin = copy.copy(self)
        twin.sizes, twin.before, twin.after = list(self.sizes), list(self.before), list(self.after)
        return twin

    @property
    def is_view(self) -> bool:
        """Whether no element moves."""
        return self.before == self.after

    def axes(self, shape: Dims) -> list[list[int]]:
        """The factors of each axis, when the tensor has this shape."""
        waiting = self.after[::-1]
        groups = [self._take(waiting, size) for size in shape]
        require(not waiting)
        self.after = [factor for group in groups for factor in group]
        return groups

    def transpose(self, shape: Dims, perm: Sequence[int]) -> None:
        groups = self.axes(shape)
        self.after = [factor for axis in perm for factor in groups[axis]]

    def repeat(self, shape: Dims, axis: int, count: Dim, *, in_place: bool = False) -> None:
        """Copies of the whole axis follow one another or, `in_place`, copies of each element do."""
        groups = self.axes(shape)
        groups[axis].insert(len(groups[axis]) if in_place else 0, len(self.sizes))
        self.sizes.append(count)
        self.after = [factor for group in groups for factor in group]

    def runs(self, shape: Dims) -> list[list[Run]]:
        """Each axis, cut only where copies begin or end."""
        found = []
        for group in self.axes(shape):
            runs: list[Run] = []
            for factor in group:
                is_copy = factor not in self.before
                size = runs.pop().size if runs and runs[-1].is_copy == is_copy else 1
                runs.append(Run(size * self.sizes[factor], is_copy))
            found.append(runs or [Run(1, is_copy=False)])
        return found

    def drop_copies(self) -> None:
        self.after = [factor for factor in self.after if factor in self.before]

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
                if factor in self.before:
                    self.before.insert(self.before.index(factor) + 1, len(self.sizes) - 1)
                waiting.append(len(self.sizes) - 1)
            size = rest
        return group
