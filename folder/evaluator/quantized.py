"""Products and convolutions of quantized tensors. Sums of 8-bit products are exact in double, and fast."""

from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, agreed, double, insist_on_exact_integers, scalar
from folder.evaluator.convolutions import convolve
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist
from folder.evaluator.linear import matrix_product


def _parameter(values: Array, shape: tuple[int, ...] = ()) -> Array:
    """A scale or a zero point: one for the tensor, or a vector that takes this shape."""
    insist(values.ndim <= 1)
    return values.reshape(() if values.size == 1 else shape)


def _centered(x: Array, zero_point: Array | None, shape: tuple[int, ...] = ()) -> Array:
    insist(x.dtype.kind in "iu")
    return double(x) if zero_point is None else double(x) - _parameter(zero_point, shape)


def _demand_no_saturation(*factors: Array | None) -> None:
    """On some x86 processors ONNX Runtime adds pairs of uint8 * int8 products in saturating 16 bits."""
    arrays = [factor for factor in factors if factor is not None]
    if len({array.dtype for array in arrays}) > 1:
        insist(all(2 * 255 * abs(double(array)).max() < 2**15 for array in arrays if array.dtype == np.int8))


def _int32(sums: Array) -> Array:
    insist_on_exact_integers(abs(sums), np.dtype(np.int32))
    return sums.astype(np.int32)


def _requantize(sums: Array, x_scale: Array, w_scale: Array, y_scale: Array, zero_point: Array) -> Array:
    limits = np.iinfo(zero_point.dtype)

    def rounded(real: type[np.floating[Any]]) -> Array:
        scale = scalar(x_scale).astype(real) * w_scale.astype(real) / scalar(y_scale).astype(real)
        insist(np.isfinite(scale).all())
        return np.asarray(
            (np.rint(sums.astype(real) * scale) + scalar(zero_point)).clip(limits.min, limits.max)
        )

    return agreed(rounded(np.float32), rounded(np.float64)).astype(zero_point.dtype)


@kernel("MatMulInteger")
def _matmul(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    _demand_no_saturation(a, b)
    return _int32(matrix_product(_centered(a, a_zero), _centered(b, b_zero, b.shape[1:][-1:])))


@kernel("QLinearMatMul")
def _scaled_matmul(*operands: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    per_column = _parameter(b_scale, b.shape[1:][-1:])
    return _requantize(_matmul(a, b, a_zero, b_zero), a_scale, per_column, y_scale, y_zero)


@kernel("ConvInteger")
def _convolve(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **attributes: Any
) -> Array:
    _demand_no_saturation(x, w, x_zero)  # the zero point pads x
    per_filter = (len(w), *[1] * (w.ndim - 1))
    return _int32(convolve(_centered(x, x_zero), _centered(w, w_zero, per_filter), **attributes))


@kernel("QLinearConv")
def _scaled_convolve(*operands: Array, **attributes: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    per_filter = (len(w), *[1] * (w.ndim - 2))
    sums = _convolve(x, w, x_zero, w_zero, **attributes)
    if bias:
        sums = _int32(double(sums) + bias[0].reshape(per_filter))
    return _requantize(sums, x_scale, _parameter(w_scale, per_filter), y_scale, y_zero)
