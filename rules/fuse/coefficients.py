"""The one place where float constants combine. Each step declines if an element would lose digits.

Constants are combined in double precision, and rounded once, when they are stored.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from folder.rewriting import Array, Builder, Value, known, require

_BLOCK = 1 << 16  # elements of a weight that are widened at a time


def error_allowance(dtype: ir.DataType) -> int:
    """How many times the original's error a rewrite may make: a quarter of the type's digits."""
    return 1 << (dtype.mantissa_bitwidth // 4)


def doubles(constant: Value) -> Array:
    numbers = constant.array.astype(np.float64)
    require(np.isfinite(numbers).all())
    return numbers


def _product(a: Array, b: Array | float, dtype: ir.DataType) -> Array | None:
    """`a * b` in `dtype`, unless an element overflows, or underflows where `a` did not."""
    product = np.empty(np.broadcast_shapes(a.shape, np.shape(b)), dtype.numpy())
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    access: Any = [["readonly"], ["readonly"], ["writeonly"]]
    types = [np.float64, np.float64, product.dtype]
    with (
        np.errstate(all="ignore"),
        np.nditer([a, b, product], flags, access, types, buffersize=_BLOCK) as blocks,
    ):
        for left, right, stored in blocks:
            stored[...] = wide = left * right
            is_faint = (abs(wide) < float(dtype.tiny) / error_allowance(dtype)) & (left != 0) & (right != 0)
            is_lost = is_faint & ((stored != wide) | (wide == 0))
            if is_lost.any() or not np.isfinite(stored).all():
                return None
    return product


def per_channel(numbers: Array, axis: int, rank: int) -> Array:
    """A constant that broadcasts to this rank, as a vector. It may vary along `axis` alone."""
    shape = (1,) * (rank - numbers.ndim) + numbers.shape
    require(len(shape) == rank and numbers.size == shape[axis] > 0)
    return numbers.ravel()


def finite(numbers: Array, dtype: ir.DataType) -> Array | None:
    """The numbers in `dtype`, unless one is lost on the way."""
    return _product(numbers, 1.0, dtype)


def times(a: Array, b: Array | float) -> Array:
    return known(_product(np.asarray(a), b, ir.DataType.DOUBLE))


def reciprocal(a: Array) -> Array:
    require((abs(a) >= np.finfo(np.float64).tiny).all())
    return np.asarray(1 / a)


def stored_product(build: Builder, a: Array, b: Array | float, dtype: ir.DataType) -> Value:
    """`a * b` as a constant."""
    shape = np.broadcast_shapes(np.shape(a), np.shape(b))
    return build.deferred(dtype, shape, lambda: _product(np.asarray(a), b, dtype))


def rounded(build: Builder, numbers: Array, dtype: ir.DataType) -> Value:
    return stored_product(build, numbers, 1.0, dtype)


def require_kept(moved: Array, later: Array | float, dtype: ir.DataType, *, is_bias: bool = False) -> None:
    """The data may cancel the terms `moved`, and their rounding must not then swamp the `later` ones.

    A layer's sums are only as accurate as their terms are large, so a bias may err more, and is judged
    beside the layer's other biases.
    """
    size = np.abs(later)
    size = np.maximum(size, np.median(size)) * error_allowance(dtype) if is_bias else size
    require((abs(moved) <= size * error_allowance(dtype)).all())


def plus(first: Array, second: Array, dtype: ir.DataType, *, is_bias: bool = False) -> Array:
    """The sum of two terms that were added in turn. To add a huge one and take it away is a way to round."""
    with np.errstate(all="ignore"):
        total = np.asarray(first + second)
        is_exact = (total.astype(dtype.numpy()) == total) & (total - first == second)
    require_kept(np.where(is_exact | (is_bias & (second == 0)), 0, first), second, dtype, is_bias=is_bias)
    require_kept(first, total, dtype, is_bias=is_bias)
    return total


def require_modest(bias: Array, dtype: ir.DataType) -> None:
    """A huge term rounds or recentres a finished sum. In a layer's bias it would swamp each partial one."""
    require(np.abs(bias).max(initial=0) <= 4 * error_allowance(dtype) ** 2)


class Affine(NamedTuple):
    """`x * scale + shift`. None stands for a step that is not there."""

    x: Value
    scale: Array | None = None
    shift: Array | None = None

    def then(self, later: Affine) -> Affine:
        """Both as one, whose constants are no larger than theirs."""
        shapes = [part.shape for part in (*self[1:], *later[1:]) if isinstance(part, np.ndarray)]
        require(math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes), default=1))
        x, scale, shift = self
        if later.scale is not None:
            scale = later.scale if scale is None else times(scale, later.scale)
            shift = None if shift is None else times(shift, later.scale)
            if shift is not None:
                require((abs(shift) * error_allowance(x.dtype) <= float(x.dtype.max)).all())
            if shift is not None and (np.frexp(abs(later.scale))[0] != 0.5).any():  # no power of two
                require_kept(shift, 0 if later.shift is None else later.shift, x.dtype)
        if later.shift is not None:
            shift = later.shift if shift is None else plus(shift, later.shift, x.dtype)
        return Affine(x, scale, shift)
