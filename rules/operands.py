"""Questions about operands that several families ask. No rules."""

from __future__ import annotations

import numpy as np

from folder.facts.ops.reshaping import VIEW_OPS
from folder.facts.types import DOUBLE, FLOAT, FLOAT16
from folder.rewriting import Node, Value, known, op, require
from folder.rules.coefficients import Affine, doubles, reciprocal

FIRST_WITH_ONE_SOFTMAX_AXIS = 13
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
    node = value.producer
    is_private = node is not None and node.op in ops and value.read_count == 1 and node.is_pure
    return node if is_private and known(node).raw.graph is value.scope.graph else None


def affine(node: Node) -> Affine:
    """What an op of ARITHMETIC does to its one floating-point operand that is no constant."""
    x, other = node[0], node.operands[-1]
    if x.is_constant and node.op != "Div":
        x, other = other, x
    require(not x.is_constant and x.dtype in REALS)
    if node.op == "Neg":
        return Affine(x, np.array(-1.0))
    require(other.is_constant and fits_into(other, x) and not _ends_gelu(node, x))
    numbers = doubles(other)
    if node.op == "Sub":
        return Affine(x, None, -numbers) if x is node[0] else Affine(x, np.array(-1.0), numbers)
    if node.op == "Div":
        return Affine(x, reciprocal(numbers))
    return Affine(x, numbers) if node.op == "Mul" else Affine(x, None, numbers)


def _ends_gelu(node: Node, x: Value) -> bool:
    """Runtimes know a spelled-out Gelu by its factor of one half, so that stays where it is."""
    if node.op != "Mul" or (product := x.producer) is None or product.op != "Mul":
        return False
    sums = (each for value in product.operands if (each := value.producer) and each.op == "Add")
    return any(v.producer and v.producer.op in ("Erf", "Tanh") for each in sums for v in each.operands)
