"""Recognises the layers of a transformer, as ops or spelled out. It builds nothing and knows no runtime."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    Array,
    Either,
    Node,
    Operand,
    Pattern,
    Undecided,
    Value,
    as_ints,
    known,
    reduced_axes,
    require,
    split_sizes,
)
from folder.rules.fuse import formulas
from folder.rules.operands import private_producer, sole_reader


class Normalization(NamedTuple):
    """Over the last axis of `x`. `steps` are the nodes that compute it."""

    x: Value
    result: Value
    steps: tuple[Node, ...]
    is_centred: bool
    epsilon: float
    scale: Value | None = None
    shift: Value | None = None


class Activation(NamedTuple):
    x: Value
    steps: tuple[Node, ...]
    is_approximate: bool


class Projection(NamedTuple):
    """`(x @ weight + bias)[..., columns]`."""

    x: Value
    weight: Value
    bias: Value | None
    columns: slice

    def weights(self) -> Array:
        return self.weight.array[:, self.columns]

    def biases(self) -> Array:
        return np.zeros_like(self.weights()[0]) if self.bias is None else self.bias.array[self.columns]


def _matches(pattern: Operand, node: Node) -> Iterator[tuple[Mapping[str, Any], tuple[Node, ...]]]:
    if isinstance(pattern, Either):
        for option in pattern.options:
            yield from _matches(option, node)
    elif isinstance(pattern, Pattern) and node.op in pattern.ops:
        yield from ((match.bindings, (node, *match.inner)) for match in pattern.matches(node))


def is_row(row: Value, x: Value) -> bool:
    """Whether it is a constant with a number for each channel of `x`."""
    return row.is_stored and row.is_constant and row.shape == x.shape[-1:] and row.dtype is x.dtype


def without_bias(x: Value, add: Node | None) -> tuple[Value, Value | None]:
    """If `add` makes `x` by adding a bias, its two operands."""
    if add is not None and add.op == "Add":
        for rest, bias in (add.operands, add.operands[::-1]):
            if is_row(bias, x) and rest.shape == x.shape:
                return rest, bias
    return x, None


def _spelled_normalization(node: Node) -> tuple[Mapping[str, Any], tuple[Node, ...], Value]:
    """The first match that ends in the type of its operand, here or after a Cast, and that end."""
    for bound, steps in _matches(formulas.MIXED_NORMALIZATION, node):
        if node.result.dtype is (dtype := bound["x"].dtype):
            return bound, steps, node.result
        cast = sole_reader(node.result)
        if cast and cast.op == "Cast" and cast.is_beside(node) and cast.result.dtype is dtype:
            return bound, steps, cast.result
    raise Undecided


def normalization_at(node: Node) -> Normalization:
    if node.op in ("LayerNormalization", "RMSNormalization"):
        x, scale, shift = (*node.inputs, None)[:3]
        require(len(node.outputs) == 1 and node.int("stash_type") == FLOAT.value)
        require(node[0].axis(node.int("axis")) == node[0].rank - 1)
        require(all(is_row(row, node[0]) for row in node.operands[1:]))
        is_centred, epsilon = node.op == "LayerNormalization", node.number("epsilon")
        return Normalization(known(x), node.result, (node,), is_centred, epsilon, scale, shift)
    bound, steps, result = _spelled_normalization(node)
    x = bound["x"]
    require({x.dtype, *(step.result.dtype for step in steps)} <= {FLOAT, FLOAT16})
    require(all(reduced_axes(step) == (known(x).rank - 1,) for step in steps if step.op == "ReduceMean"))
    require(node.result.shape == known(x).shape)
    found = Normalization(known(x), result, steps, "mean" in bound, bound["epsilon"].scalar)
    if scaled := _next_row(found.result, "Mul"):
        found = found._replace(result=scaled[0], scale=scaled[1])
    if found.is_centred and (shifted := _next_row(found.result, "Add")):
        found = found._replace(result=shifted[0], shift=shifted[1])
    return found


def _next_row(x: Value, op: str) -> tuple[Value, Value] | None:
    """The result and the constant of the one op that reads `x`."""
    reader = sole_reader(x)
    if reader is None or reader.op != op or not reader.is_beside(x) or not reader.result.producer:
        return None
    row = reader[int(reader[0] is x)]
    return (reader.result, row) if is_row(row, x) else None


def gelu_at(node: Node) -> Activation:
    if node.op == "Gelu":
        return Activation(node[0], (node,), node.text("approximate") == "tanh")
    bound, steps = known(
        next(_matches(formulas.GELU | formulas.TANH_GELU | formulas.FACTORED_TANH_GELU, node), None)
    )
    return Activation(bound["x"], steps, any(step.op == "Tanh" for step in steps))


def addends(x: Value, depth: int) -> list[Value]:
    """The terms of a sum, through so many Adds that nothing else reads."""
    add = private_producer(x, "Add") if depth else None
    return [x] if add is None else [term for each in add.operands for term in addends(each, depth - 1)]


def projection_of(y: Value) -> Projection:
    """Undecided unless the nodes that compute `y` serve only it, or the other parts of a Split."""
    columns = slice(None)
    with contextlib.suppress(Undecided):
        split = known(private_producer(y, "Split"))
        require(y.axis(split.int("axis")) == y.rank - 1)
        sizes, index = known(as_ints(split_sizes(split))), known(y.index)
        y, columns = split[0], slice(sum(sizes[:index]), sum(sizes[: index + 1]))
    y, bias = without_bias(y, private_producer(y, "Add"))
    x, weight = known(private_producer(y, "MatMul")).operands
    require(weight.is_stored and weight.is_constant and weight.rank == 2)
    return Projection(x, weight, bias, columns)
