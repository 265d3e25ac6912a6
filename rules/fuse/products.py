"""MatMul and Gemm."""

import math
from collections.abc import Sequence

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Node,
    Value,
    const,
    equation_of,
    known,
    op,
    permutation,
    require,
    rule,
)
from folder.rules.fuse.coefficients import require_modest
from folder.rules.operands import REALS, fits_into
from folder.rules.shapes.spellings import transposed, view, viewed

_VIEW = op(*VIEW_OPS)


def _multiplies_matrices(product: Node) -> bool:
    return product[0].rank == product[1].rank == 2 and product[0].dtype in REALS


@rule(op.Add(op("MatMul", "Gemm")("a", "b").bind("product"), "c"), inexact=True)
def fuse_matmul_add(build: Builder, product: Node, a: Value, b: Value, c: Value) -> Value:
    """A product of matrices and the Add after it are one Gemm."""
    require(_multiplies_matrices(product) and len(product.operands) == 2 and fits_into(c, product.result))
    if c.is_constant:
        require_modest(c.array, a.dtype)
    return build.Gemm(a, b, c) if product.op == "MatMul" else build.copy(product, a, b, c, beta=None)[0]


@rule(
    op.Add(op.Gemm("a", "b", op.MatMul("x", "y").bind("inner"), beta=1).bind("outer"), const("bias")),
    inexact=True,
)
def fuse_bias_of_two_products(
    build: Builder, outer: Node, inner: Node, a: Value, b: Value, bias: Value
) -> Value:
    """The bias on a sum of two products, as in a recurrent cell, goes into the first of them."""
    require(_multiplies_matrices(inner) and fits_into(bias, inner.result))
    require_modest(bias.array, a.dtype)
    return build.copy(outer, a, b, build.Gemm(inner[0], inner[1], bias))[0]


@rule(
    op("Gemm", "MatMul")(op.Transpose("a").bind("transpose")),
    op("Gemm", "MatMul")(None, op.Transpose("b").bind("transpose")),
    inexact=True,
)
def fuse_transpose_into_gemm(
    build: Builder, node: Node, transpose: Node, a: Value | None, b: Value | None
) -> Value:
    """The Transpose of a matrix becomes an attribute of the product that reads it."""
    require(_multiplies_matrices(node) and permutation(transpose) == (1, 0))
    flag = "transA" if a else "transB"
    settings = node.attributes | {flag: int(not node.int(flag, 0))}
    return build.Gemm(a or node[0], b or node[1], *node.inputs[2:], **settings)


@rule(op.Transpose(op.Gemm("a", "b").bind("gemm")), inexact=True)
def fuse_transpose_of_gemm(build: Builder, node: Node, gemm: Node, a: Value, b: Value) -> Value:
    """The Transpose of a Gemm without a bias is the Gemm of the transposed operands, swapped."""
    require(permutation(node) == (1, 0) and len(gemm.operands) == 2 and not b.is_constant)
    return build.copy(gemm, b, a, transA=int(not gemm.int("transB")), transB=int(not gemm.int("transA")))[0]


@rule(
    _VIEW(op.MatMul(_VIEW("x"), "weight").bind("product")),
    _VIEW(op.Gemm(_VIEW("x"), "weight", alpha=1, beta=1, transA=0, transB=0).bind("product")),
    inexact=True,
)
def drop_reshapes_around_product(
    build: Builder, product: Node, x: Value, weight: Value, result: Value
) -> Value:
    """MatMul takes a batch of rows as it is, so they need not be flattened first and restored after."""
    require(weight.rank == 2 and result.rank > 1 and result.shape[-1] == weight.shape[1] != 0)
    rows = known(view(build, x, (*result.shape[:-1], weight.shape[0])))
    require(product[0].shape[-1] == weight.shape[0] and (rows is x or weight.is_constant))
    if len(product.operands) == 2:
        return build.MatMul(rows, weight)
    require(product[2].rank <= 1)
    return build.Add(build.MatMul(rows, weight), product[2])


def _arranged(build: Builder, x: Value, labels: str, axes: Sequence[str]) -> Value:
    """`x`, whose axes have these labels, with an axis for each group of them."""
    sizes = dict(zip(labels, x.shape, strict=True))
    moved = transposed(build, x, [labels.index(label) for label in "".join(axes)])
    shape = tuple(math.prod(sizes[label] for label in group) for group in axes)
    return viewed(build, moved, shape, [x])


@rule(op.Einsum("a", "b"), inexact=True)
def einsum_to_matmul(build: Builder, node: Node, a: Value, b: Value, result: Value) -> Value:
    """An Einsum that is a product is a MatMul, which runs faster and which quantizers find."""
    equation = equation_of(node)
    require(len(node.operands) == 2 and not equation.has_diagonal and a.dtype in REALS)
    left, right, wanted, inner = *equation.terms, equation.result, equation.summed
    if a.is_constant or (not b.is_constant and wanted[-1:] not in right):  # the last axis is the columns
        a, b, left, right = b, a, right, left
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    require(inner and set(inner) <= set(left) & set(right))
    require(tuple(sizes[label] for label in left) == a.shape)  # an Einsum would stretch a size of 1
    inner = "".join(label for label in left if label in inner)
    stack = "".join(label for label in wanted if label in left and label in right)
    rows, columns = ("".join(x for x in wanted if x not in other) for other in (right, left))
    a = _arranged(build, a, left, [*stack, rows, inner] if stack else [*rows, inner])
    product = build.MatMul(a, _arranged(build, b, right, [*stack, inner, columns]))
    labels = stack + rows + columns
    product = viewed(build, product, tuple(sizes[label] for label in labels), node.operands)
    return transposed(build, product, [labels.index(label) for label in wanted])
