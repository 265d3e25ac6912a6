"""Matrix products and convolutions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, DType, is_float, widen
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import (
    MAX_BLAS_STEPS,
    MAX_NUMPY_STEPS,
    MAX_PYTHON_STEPS,
    require,
    require_room,
)

Dims = Sequence[int]


def _require_affordable(dims: Dims, depth: int, dtype: DType) -> None:
    """For a result of these dims, in which each element sums `depth` products."""
    require_room(dims, dtype)
    require(math.prod(dims) * depth <= (MAX_BLAS_STEPS if is_float(dtype) else MAX_NUMPY_STEPS))


def _product(a: Array, b: Array) -> Array:
    a, b = widen(a), widen(b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    _require_affordable(batch + a.shape[-2:-1] + columns, a.shape[-1], a.dtype)
    return np.asarray(_dense(a) @ _dense(b))


def _dense(x: Array) -> Array:
    """BLAS takes no broadcast or unaligned view."""
    return x if x.flags.forc and x.flags.aligned else x.copy()


@kernel("MatMul")
def _matmul(a: Array, b: Array) -> Array:
    return _product(a, b).astype(a.dtype, copy=False)


@kernel("Gemm")
def _gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Array:
    require(a.ndim == b.ndim == 2)
    result = _product(a.T if transA else a, b.T if transB else b)
    if not is_float(a.dtype):
        require(alpha.is_integer() and beta.is_integer())
    result *= result.dtype.type(alpha)
    if c is not None:
        require(beta or np.isfinite(c).all())  # runtimes skip C when beta is 0
        result += widen(c) * result.dtype.type(beta)
    return result.astype(a.dtype, copy=False)


class _Window:
    """How a kernel slides over the spatial axes."""

    def __init__(
        self,
        weights: Array,
        *,
        auto_pad: str,
        kernel_shape: Dims | None = None,
        strides: Dims | None = None,
        dilations: Dims | None = None,
        pads: Dims | None = None,
    ) -> None:
        self.shape = weights.shape[2:]
        rank = len(self.shape)
        self.auto_pad = auto_pad
        self.strides = strides or (1,) * rank
        self.dilations = dilations or (1,) * rank
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.shape, self.dilations, strict=True)]
        amounts = pads or (0,) * 2 * rank
        self.pads = list(zip(amounts[:rank], amounts[rank:], strict=True))
        require(auto_pad == "NOTSET" or (auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER") and not pads))
        require(tuple(kernel_shape or self.shape) == self.shape and len(self.strides) == rank)
        require(min(*self.shape, *self.strides, *self.dilations) > 0 and min(amounts) >= 0)
        require(math.prod(self.shape) <= MAX_PYTHON_STEPS)

    def spread(self, totals: Dims) -> None:
        """Shares out each axis's padding between its two ends."""
        require(min(totals) >= 0)
        halves = [(total // 2, total - total // 2) for total in totals]
        self.pads = halves if self.auto_pad == "SAME_UPPER" else [(more, less) for less, more in halves]

    def taps(self, counts: Dims) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position in the kernel, and what it meets in the padded image over `counts` slides."""
        for tap in np.ndindex(*self.shape):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield tap, tuple(slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes)


def _finish(result: Array, bias: Array | None, dtype: DType) -> Array:
    if bias is not None:
        require(bias.shape == result.shape[1:2])
        result = result + widen(bias).reshape(-1, *[1] * (result.ndim - 2))
    return result.astype(dtype, copy=False)


@kernel("Conv")
def _conv(x: Array, weights: Array, bias: Array | None = None, *, group: int, **sliding: Any) -> Array:
    window = _Window(weights, **sliding)
    (batch, channels, *image), (filters, depth) = x.shape, weights.shape[:2]
    require(x.size and weights.size and channels == depth * group)
    if window.auto_pad.startswith("SAME"):
        require(max(window.dilations) == 1)  # ONNX Runtime refuses the rest
        axes = zip(image, window.strides, window.spans, strict=True)
        window.spread([max(span - 1 - (size - 1) % step, 0) for size, step, span in axes])
    padded = [size + sum(ends) for size, ends in zip(image, window.pads, strict=True)]
    dims = [
        (size - span) // step + 1
        for size, span, step in zip(padded, window.spans, window.strides, strict=True)
    ]
    require(min(dims) > 0 and np.isfinite(weights).all())  # runtimes may skip the padding
    wide, grouped = widen(x), widen(weights).reshape(group, -1, *weights.shape[1:])
    require_room([batch, channels, *padded], wide.dtype)
    _require_affordable([batch, filters, *dims], weights[0].size, wide.dtype)
    require(batch * max(filters, channels) * math.prod(dims) * math.prod(window.shape) <= MAX_NUMPY_STEPS)
    wide = np.pad(wide, [(0, 0), (0, 0), *window.pads])
    result = np.zeros((batch, group, filters // group, math.prod(dims)), wide.dtype)
    for tap, met in window.taps(dims):
        result += _dense(grouped[..., *tap]) @ _dense(wide[..., *met].reshape(batch, group, depth, -1))
    return _finish(result.reshape(batch, filters, *dims), bias, x.dtype)


@kernel("ConvTranspose")
def _conv_transpose(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    group: int,
    output_padding: Dims | None = None,
    output_shape: Dims | None = None,
    **sliding: Any,
) -> Array:
    window = _Window(weights, **sliding)
    (batch, channels, *image), filters = x.shape, weights.shape[1] * group
    require(x.size and weights.size and channels == len(weights))
    extras = output_padding or [0] * len(image)
    require(all(0 <= extra < step for extra, step in zip(extras, window.strides, strict=True)))
    axes = zip(image, window.strides, window.spans, extras, strict=True)
    full = [(size - 1) * step + span + extra for size, step, span, extra in axes]
    if output_shape is None and window.auto_pad.startswith("SAME"):
        output_shape = [size * step for size, step in zip(image, window.strides, strict=True)]
    if output_shape is not None:
        window.spread([have - want for have, want in zip(full, output_shape, strict=True)])
    wide = _dense(widen(x).reshape(batch, group, channels // group, -1))
    grouped = widen(weights).reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
    require_room([batch, filters, *full], wide.dtype)
    _require_affordable([batch, filters, *image], weights.size // filters, wide.dtype)
    require(batch * filters * math.prod(image) * math.prod(window.shape) <= MAX_NUMPY_STEPS)
    result = np.zeros((batch, filters, *full), wide.dtype)
    for tap, met in window.taps(image):
        result[..., *met] += (_dense(grouped[..., *tap]) @ wide).reshape(batch, filters, *image)
    kept = [slice(before, size - after) for size, (before, after) in zip(full, window.pads, strict=True)]
    require(all(part.start < part.stop for part in kept))
    return _finish(result[..., *kept], bias, x.dtype)
