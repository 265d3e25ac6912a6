"""Small spellings that many lowerings share."""

from collections.abc import Sequence

import numpy as np

from folder.rewriting import FLOAT, INT64, Builder, Node, Replacement, Value, product
from folder.rules.shapes.spellings import ones_where_not_zero, reshaped, size_of

# Those that other ops name in an attribute, each with its settings.
ACTIVATIONS = dict.fromkeys(("Relu", "Sigmoid", "Softsign", "Tanh"), "")
ACTIVATIONS |= {"Clip": "min max", "Elu": "alpha", "HardSigmoid": "alpha beta", "LeakyRelu": "alpha"}


def typed_like(build: Builder, x: Value, model: Value) -> Value:
    return x if x.dtype is model.dtype else build.Cast(x, to=model.dtype.value)


def widened(build: Builder, x: Value) -> Value:
    return build.Cast(x, to=FLOAT.value) if x.dtype.bitwidth < FLOAT.bitwidth else x


def plus(build: Builder, x: Value, term: Value | None) -> Value:
    return x if term is None else build.Add(x, term)


def unsqueezed(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    return build.Unsqueeze(x, axes=axes) if axes else x


def split(build: Builder, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    return build.make("Split", x, split=sizes, axis=axis, outputs=len(sizes)) if len(sizes) > 1 else [x]


def flattened(build: Builder, x: Value, axis: int) -> Value:
    """By a Reshape, as not every runtime takes a Flatten at any axis."""
    shape, matrix = build.Shape(x), (product(x.shape[:axis]), product(x.shape[axis:]))
    sides = (build.Slice(shape, starts=[start], ends=[end]) for start, end in ((0, axis), (axis, x.rank)))
    return reshaped(build, x, matrix, [], build.Concat(*map(build.ReduceProd, sides), axis=0))


def places(build: Builder, x: Value, axis: int, trailing: int = 0) -> Value:
    """The indices of an axis, before so many axes of size 1."""
    if isinstance(count := x.shape[axis], int):
        found = build.constant(np.arange(count), INT64)
    else:
        found = build.Range(0, size_of(build, x, axis), 1)
    return unsqueezed(build, found, range(1, 1 + trailing))


def from_the_front(build: Builder, indices: Value, size: Value) -> Value:
    """As int64, and none of them negative."""
    indices = typed_like(build, indices, size)
    return build.Add(indices, build.Mul(build.Cast(build.Less(indices, 0), to=INT64.value), size))


def without_wildcard(build: Builder, shape: Value, target: Value) -> Value:
    """A Reshape's target. Beside a 0 the spec leaves a -1 open; runtimes divide the other sizes."""

    def measured(sizes: Value) -> tuple[Value, Value]:
        """The product of those that are not 0, and 1 if that is all of them."""
        is_solid = ones_where_not_zero(build, sizes)
        return build.ReduceProd(build.Add(sizes, build.Sub(1, is_solid))), build.ReduceProd(is_solid)

    (whole, is_full), (negated, has_no_zero) = measured(shape), measured(target)
    is_size = build.Sub(1, build.Mul(has_no_zero, build.Sub(1, is_full)))
    raised = build.Sub(1, build.Mul(build.Div(whole, negated), is_size))
    is_wildcard = build.Sub(1, ones_where_not_zero(build, build.Add(target, 1)))
    return build.Add(target, build.Mul(raised, is_wildcard))


def leading(node: Node, *results: Value | None) -> Replacement:
    """For the first outputs of a node, of which it may have fewer. The rule declines if another is read."""
    padded = (*results, *[None] * len(node.outs))
    return [new if old.read_count else None for old, new in zip(node.outs, padded, strict=False)]
