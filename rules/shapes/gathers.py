"""Indexing by ranges, which is how exporters write a view or an assignment to a slice."""

from folder.rewriting import (
    INT64,
    RANGES,
    STRING,
    Builder,
    Dims,
    Node,
    Ramp,
    Value,
    as_ints,
    is_nonnegative,
    known,
    low,
    op,
    ramp_of,
    require,
    rule,
    strides,
)
from folder.rules.shapes.boxes import Walk, coordinates_of, walks_of
from folder.rules.shapes.spellings import sources, view


def _partial_axis(walks: list[Walk], shape: Dims) -> int | None:
    """The one axis of the data that is not covered whole, if there is one."""
    partial = [axis for axis, walk in enumerate(walks) if (walk.first, walk.length) != (0, shape[axis])]
    require(len(partial) <= 1)
    return partial[0] if partial else None


def _box(build: Builder, x: Value, walks: list[Walk], indices: Value, result: Value) -> Value | None:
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
    return _box(build, x, walks_of(coordinates, indices.shape), indices, result)


@rule(op.GatherND("x", "indices"))
def gather_nd_box(build: Builder, node: Node, x: Value, indices: Value, result: Value) -> Value | None:
    """A GatherND at a grid of ranges is a view, or a Slice."""
    require(not node.int("batch_dims", 0))
    return _box(build, x, walks_of(coordinates_of(indices), indices.shape[:-1]), indices, result)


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
    walks, shape = walks_of(coordinates_of(indices), indices.shape[:-1]), x.shape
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
