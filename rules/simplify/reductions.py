"""Reductions and pools."""

from folder.rewriting import (
    FLOATS,
    REDUCE_OPS,
    VIEW_OPS,
    Builder,
    Node,
    Value,
    low,
    op,
    reduced_axes,
    require,
    rule,
)
from folder.rules.shapes.spellings import view

# Not the others: on one element they still take its magnitude, square or logarithm.
_PLAIN = op("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax")


@rule(_PLAIN("x"), inexact=True)
def drop_idle_reduction(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """A sum, mean, product, least or greatest over dims of size 1 at most reshapes."""
    return view(build, x, result.shape) if all(x.shape[axis] == 1 for axis in reduced_axes(node)) else None


@rule(op(*VIEW_OPS)(op(*REDUCE_OPS, "ArgMax", "ArgMin")("x").bind("reduction")))
def choose_keepdims(build: Builder, reduction: Node, x: Value, result: Value) -> Value | None:
    """A reshape that only restores or removes reduced dims is the reduction's `keepdims`."""
    axes = reduced_axes(reduction) if reduction.op in REDUCE_OPS else (x.axis(reduction.int("axis")),)
    keeps = not reduction.int("keepdims")
    shape = tuple(
        1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes
    )
    require(shape == result.shape)
    return build.copy(reduction, keepdims=int(keeps))[0]


@rule(_PLAIN(_PLAIN("x").bind("inner")), inexact=True)
def merge_reductions(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """Two like reductions in a row are one over the axes of both."""
    require(node.op == inner.op and node.int("keepdims") == inner.int("keepdims"))
    require(node.op != "ReduceMean" or x.dtype in FLOATS)  # an integer mean rounds each time
    first = reduced_axes(inner)
    left = [axis for axis in range(x.rank) if inner.int("keepdims") or axis not in first]
    axes = sorted({*first, *(left[axis] for axis in reduced_axes(node))})
    require(axes and all(low(x.shape[axis]) > 0 or node.op in ("ReduceSum", "ReduceMean") for axis in axes))
    return build.copy(node, x, axes=axes)[0]


@rule(op("MaxPool", "AveragePool")("x"), inexact=True)
def drop_idle_pool(node: Node, x: Value) -> Value | None:
    """A pool whose window and stride are 1 does nothing."""
    is_pointwise = set(node.ints("kernel_shape") + node.ints("strides", ())) == {1}
    return x if is_pointwise and not any(node.ints("pads", ())) else None
