"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, DType, dense, is_float, widen
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import MAX_BLAS_STEPS, MAX_NUMPY_STEPS, insist, insist_on_room


def insist_affordable(dims: Sequence[int], depth: int, dtype: DType) -> None:
    """For a result of these dims, in which each element sums `depth` products."""
    insist_on_room(dims, dtype)
    insist(math.prod(dims) * depth <= (MAX_BLAS_STEPS if is_float(dtype) else MAX_NUMPY_STEPS))


def matrix_product(a: Array, b: Array) -> Array:
    a, b = widen(a), widen(b)
    insist(a.shape[-1] or a.dtype.kind != "u")  # ONNX Runtime fails on it
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    insist_affordable(batch + a.shape[-2:-1] + columns, a.shape[-1], a.dtype)
    return np.asarray(dense(a) @ dense(b))


@kernel("MatMul")
def _matmul(a: Array, b: Array) -> Array:
    return matrix_product(a, b).astype(a.dtype, copy=False)


@kernel("Gemm")
def _gemm(
    a: Array, b: Array, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int, opset: int
) -> Array:
    insist(a.ndim == 2 or opset >= 29)
    insist(b.ndim == 2 and (is_float(a.dtype) or (alpha.is_integer() and beta.is_integer())))
    result = matrix_product(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    result *= result.dtype.type(alpha)
    if c is not None and beta:
        result += widen(c) * result.dtype.type(beta)
    return result.astype(a.dtype, copy=False)
