"""Indices that visit a box of a tensor."""

import math
from typing import NamedTuple

from folder.rewriting import Dim, Dims, Fact, Ramp, Value, as_ints, broadcast_ramp, known, of_array, require

_LARGEST_READ = 1 << 18  # elements of constant indices


class Walk(NamedTuple):
    """How indices pass along one axis of the data: from `first` on, by ones, along `axis` of their own."""

    first: Dim
    length: Dim
    axis: int | None


def coordinates_of(indices: Value) -> list[Ramp]:
    """The ramp of each coordinate of GatherND's or ScatterND's indices, over all their axes but the last."""
    outer = indices.shape[:-1]
    parts: list[Fact]
    if indices.is_constant:
        require(math.prod(known(as_ints(indices.shape))) <= _LARGEST_READ)
        array = indices.array
        parts = [of_array(array[..., k : k + 1]) for k in range(array.shape[-1])]
    elif (node := indices.producer) and node.op == "Concat" and indices.axis(node.int("axis")) == len(outer):
        parts = [value.fact for value in node.operands]
    else:
        parts = [indices.fact]
    require(all(part.shape == (*outer, 1) for part in parts))
    ramps = [known(broadcast_ramp(part, (*outer, 1))) for part in parts]
    return [Ramp(ramp.start, ramp.steps[:-1]) for ramp in ramps]


def walks_of(coordinates: list[Ramp], shape: Dims) -> list[Walk]:
    """Requires that indices of this shape visit a box of the data, each element once and in order."""
    walks = []
    for start, steps in coordinates:
        axes = [axis for axis, step in enumerate(steps) if step != 0]
        require(not axes or (len(axes) == 1 and steps[axes[0]] == 1))
        walks.append(Walk(start, shape[axes[0]], axes[0]) if axes else Walk(start, 1, None))
    walked = [walk.axis for walk in walks if walk.axis is not None]
    require(walked == [axis for axis, size in enumerate(shape) if size != 1])
    return walks
