"""Questions about operands that several families ask."""

from collections.abc import Callable, Iterable, Mapping
from typing import cast

import numpy as np

from folder.rewriting import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    VIEW_OPS,
    Array,
    Builder,
    Node,
    Replacement,
    Value,
    op,
    require,
)
from folder.rules.fuse.coefficients import Affine, doubles, reciprocal

FIRST_WITH_ATTENTION = 23
MOVE_OPS = ("Transpose", *VIEW_OPS)
REALS = (FLOAT16, FLOAT, DOUBLE)
ARITHMETIC = op("Add", "Sub", "Mul", "Div", "Neg")


def fits_into(small: Value, large: Value) -> bool:
    """Whether `small` broadcasts to the shape of `large`, and so leaves it as it is."""
    if not small.shape:
        return True
    pairs = zip(reversed(small.shape), reversed(large.shape), strict=False)
    return small.rank <= large.rank and all(size in (1, other) for size, other in pairs)


def sole_reader(value: Value) -> Node | None:
    return next(value.readers()) if value.read_count == 1 else None


def private_producer(value: Value, *ops: str) -> Node | None:
    """The node that makes `value`, if it is one of `ops` and would go with the value's one reader."""
    node = value.producer if value.read_count == 1 else None
    return node if node and node.op in ops and node.is_pure and value.region.owns(value) else None


def each_rewritten(
    build: Builder, nodes: Iterable[Node], rewrite: Callable[[Node], Mapping[Value, Value]]
) -> Replacement:
    """For a sweep: the replacements of those nodes at which `rewrite` does not decline."""
    found: dict[Value, Value | None] = {}
    for node in nodes:
        with build.tentatively() as start:
            require(node.is_pure and node.result.producer)
            found |= build.weighed(rewrite(node), start)
    return found or None


def affine(build: Builder, node: Node) -> Affine:
    """What an op of ARITHMETIC does to its one floating-point operand that is no constant."""
    x, other = node[0], node.operands[-1]
    if x.is_constant and node.op != "Div":
        x, other = other, x
    require(not x.is_constant and x.dtype in REALS)
    if node.op == "Neg":
        return Affine(x, np.array(-1.0))
    require(other.is_constant and fits_into(other, x) and not build.target.is_recognized(node))
    numbers = doubles(other)
    if node.op == "Sub":
        return Affine(x, None, -numbers) if x is node[0] else Affine(x, np.array(-1.0), numbers)
    if node.op == "Div":
        return Affine(x, reciprocal(numbers))
    return Affine(x, numbers) if node.op == "Mul" else Affine(x, None, numbers)


def padding_value(pad: Node) -> float:
    require(pad.text("mode") == "constant")
    return cast("float", pad.number("constant_value", 0))


def is_inference(norm: Node) -> bool:
    return len(norm.outputs) == 1 and not norm.int("training_mode", 0) and bool(norm.int("spatial", 1))


def normalization(norm: Node) -> tuple[Array, Array]:
    """The scale and the shift that a BatchNormalization is, shaped to broadcast to its input."""
    require(is_inference(norm) and all(each.is_constant for each in norm.operands[1:]))
    gamma, beta, mean, variance = map(doubles, norm.operands[1:])
    spread = variance + norm.number("epsilon")
    require((spread > 0).all() and gamma.shape == beta.shape == mean.shape == spread.shape)
    scale, shape = gamma / np.sqrt(spread), (-1,) + (1,) * (norm[0].rank - 2)
    return scale.reshape(shape), (beta - mean * scale).reshape(shape)
