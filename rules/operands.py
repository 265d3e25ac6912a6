"""Questions about operands that several families ask. No rules."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from folder.facts.ops.reshaping import VIEW_OPS
from folder.facts.types import DOUBLE, FLOAT, FLOAT16
from folder.rewriting import Array, Builder, Node, Value, known, op, require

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


class Affine(NamedTuple):
    """`x * scale + shift`, with constants in double precision. None stands for a step that is not there."""

    x: Value
    scale: Array | None = None
    shift: Array | None = None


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
        require(numbers.all())
        return Affine(x, np.asarray(1 / numbers))
    return Affine(x, numbers) if node.op == "Mul" else Affine(x, None, numbers)


def _ends_gelu(node: Node, x: Value) -> bool:
    """Runtimes know a spelled-out Gelu by its factor of one half, so that stays where it is."""
    if node.op != "Mul" or (product := x.producer) is None or product.op != "Mul":
        return False
    sums = (each for value in product.operands if (each := value.producer) and each.op == "Add")
    return any(v.producer and v.producer.op in ("Erf", "Tanh") for each in sums for v in each.operands)


def doubles(constant: Value) -> Array:
    numbers = constant.array.astype(np.float64)
    require(np.isfinite(numbers).all())
    return numbers


def stored_product(build: Builder, a: Array, b: Array | float, dtype: ir.DataType) -> Value:
    """`a * b`, computed in double precision and rounded once. Declines if `dtype` lacks the range for it.

    numpy widens a block at a time, so a weight needs no more room than its copy.
    """
    product = np.empty(np.broadcast_shapes(a.shape, np.shape(b)), dtype.numpy())
    with np.errstate(all="ignore"):
        np.multiply(a, b, out=product, dtype=np.float64)
    peak, limits = np.maximum(product.max(initial=0), -product.min(initial=0)), np.finfo(product.dtype)
    require(limits.tiny <= peak <= limits.max or not (a.any() and np.any(b)))
    return build.constant(product)


def rounded(build: Builder, numbers: Array, dtype: ir.DataType) -> Value:
    return stored_product(build, np.asarray(numbers), 1.0, dtype)
