"""Indexing by ranges, which is how exporters write a view or an assignment to a slice."""

import math
from typing import NamedTuple

from folder.rewriting import (
    INT64,
    RANGES,
    STRING,
    Builder,
    Dim,
    Dims,
    Fact,
    Node,
    Ramp,
    Value,
    as_ints,
    broadcast_ramp,
    is_nonnegative,
    known,
    low,
    of_array,
    op,
    ramp_of,
    require,
    rule,
    strides,
)
from folder.rules.shapes.spellings import sources, view

_LARGEST_READ = 1 << 18  # elements of constant indices


class _Walk(NamedTuple):
    """How indices pass along one axis of the data: from `first` on, by ones, along `axis` of their own."""

    first: Dim
    length: Dim
    axis: int | None


def _coordinates(indices: Value) -> list[Ramp]:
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


def _walks(coordinates: list[Ramp], shape: Dims) -> list[_Walk]:
    """Requires that indices of this shape visit a box of the data, each element once and in order."""
    walks = []
    for start, steps in coordinates:
        axes = [axis for axis, step in enumerate(steps) if step != 0]
        require(not axes or (len(axes) == 1 and steps[axes[0]] == 1))
        walks.append(_Walk(start, shape[axes[0]], axes[0]) if axes else _Walk(start, 1, None))
    walked = [walk.axis for walk in walks if walk.axis is not None]
    require(walked == [axis for axis, size in enumerate(shape) if size != 1])
    return walks


def _partial_axis(walks: list[_Walk], shape: Dims) -> int | None:
    """The one axis of the data that is not covered whole, if there is one."""
    partial = [axis for axis, walk in enumerate(walks) if (walk.first, walk.length) != (0, shape[axis])]
    require(len(partial) <= 1)
    return partial[0] if partial else None


def _box(build: Builder, x: Value, walks: list[_Walk], indices: Value, result: Value) -> Value | None:
    """The part of `x` that the walks cover, in the shape of `result`."""
    if (axis := _partial_axis(walks, x.shape)) is None:
        return view(build, x, result.shape)
    first, length, index_axis = walks[axis]
    # Indices past the end would have failed, provided that there were any.
    require(first == 0 and index_axis is not None and not indices.is_constant and indices.read_count == 1)
    require(all(low(size) > 0 for i, size in enumerate(x.shape) if i != axis))
    end = [length] if isinstance(length, int) else build.Gather(build.Shape(indices), [index_axis])
    box = build.Slice(x, starts=[0], ends=end, axes=[axis])
    return view(
        build, box, tuple(box.shape[axis] if i == index_axis else n for i, n in enumerate(result.shape))
    )


@rule(op.Gather("x", "indices", axis="axis"))
def gather_whole_range(build: Builder, x: Value, indices: Value, axis: int, result: Value) -> Value | None:
    """A Gather of every index in order only changes the shape."""
    if indices.size != x.shape[axis] or ramp_of(indices.fact) != Ramp(0, strides(indices.shape)):
        return None
    return next(filter(None, (view(build, source, result.shape) for source in sources(x))), None)


@rule(op.Gather(op("Flatten", "Reshape")("x").bind("flat"), "indices", axis=0))
def gather_flat_box(build: Builder, x: Value, flat: Value, indices: Value, result: Value) -> Value | None:
    """A Gather of `row * width + column`, for ranges of both, from a flattened tensor is a Slice."""
    require(indices.fact.ramp and flat.size == flat.shape[0])
    ramp, along = known(ramp_of(indices.fact)), strides(x.shape)
    require(ramp.start == 0 and all(step == 0 or along.count(step) == 1 for step in ramp.steps))
    coordinates = [Ramp(0, tuple(int(step == stride != 0) for step in ramp.steps)) for stride in along]
    return _box(build, x, _walks(coordinates, indices.shape), indices, result)


@rule(op.GatherND("x", "indices"))
def gather_nd_box(build: Builder, node: Node, x: Value, indices: Value, result: Value) -> Value | None:
    """A GatherND at a grid of ranges is a view, or a Slice."""
    require(not node.int("batch_dims", 0))
    return _box(build, x, _walks(_coordinates(indices), indices.shape[:-1]), indices, result)


@rule(op.GatherND("x", op.Unsqueeze("indices").bind("column")))
def gather_nd_by_one_axis(
    build: Builder, node: Node, x: Value, indices: Value, column: Value
) -> Value | None:
    """A GatherND whose indices have one coordinate is a Gather."""
    is_plain = not node.int("batch_dims", 0) and column.shape == (*indices.shape, 1)
    require(all(low(size) > 0 for size in x.shape[1:]))  # of empty rows, only Gather checks the indices
    return build.Gather(x, indices) if is_plain and x.dtype is not STRING else None


@rule(op.ScatterND("x", "indices", "updates"))
def scatter_box(build: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value | None:
    """A ScatterND at a grid of ranges, as in `x[..., 2:4] = y`, joins the updates to slices of the rest."""
    require(node.text("reduction", "none") == "none")
    walks, shape = _walks(_coordinates(indices), indices.shape[:-1]), x.shape
    if (axis := _partial_axis(walks, shape)) is None:
        return view(build, updates, shape)
    (first, length, _), size = walks[axis], shape[axis]
    first += size if isinstance(size, int) and low(first) < 0 else 0
    end = first + length
    require(isinstance(first, int) and first >= 0 and is_nonnegative(size - end))
    parts = [known(view(build, updates, (*shape[:axis], length, *shape[axis + 1 :])))]
    if first:
        parts.insert(0, build.Slice(x, starts=[0], ends=[first], axes=[axis]))
    if end != size:
        parts.append(build.Slice(x, starts=known(as_ints((end,))), ends=[RANGES[INT64][1]], axes=[axis]))
    build.must_save(0)
    return build.Concat(*parts, axis=axis)
