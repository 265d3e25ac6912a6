"""Convolutions, as one matrix product for each position in the kernel."""

import math
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, DType, dense, widen
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist, insist_on_room
from folder.evaluator.linear import insist_affordable
from folder.evaluator.windows import Dims, Window, padded


def _finish(result: Array, bias: Array | None, dtype: DType) -> Array:
    if bias is not None:
        insist(bias.shape == result.shape[1:2])
        result = result + widen(bias).reshape(-1, *[1] * (result.ndim - 2))
    return result.astype(dtype, copy=False)


@kernel("Conv")
def convolve(x: Array, weights: Array, bias: Array | None = None, *, group: int, **sliding: Any) -> Array:
    (batch, channels, *image), (filters, depth, *shape) = x.shape, weights.shape
    insist(x.size and weights.size and channels == depth * group)
    insist(np.isfinite(weights).all())  # or it would matter whether a runtime multiplies the padding
    window = Window(shape, **sliding)
    counts = window.fit(image)
    source = padded(widen(x), window.pads, 0)
    grouped = widen(weights).reshape(group, -1, depth, *shape)
    insist_affordable([batch, filters, *counts], weights[0].size, source.dtype)
    result = np.zeros((batch, group, filters // group, math.prod(counts)), source.dtype)
    for tap, met in window.taps(counts, batch * max(filters, channels)):
        result += dense(grouped[tap]) @ dense(source[met].reshape(batch, group, depth, -1))
    return _finish(result.reshape(batch, filters, *counts), bias, x.dtype)


@kernel("ConvTranspose")
def _convolve_transposed(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    group: int,
    output_padding: Dims | None = None,
    output_shape: Dims | None = None,
    **sliding: Any,
) -> Array:
    (batch, channels, *image), filters = x.shape, weights.shape[1] * group
    insist(x.size and weights.size and channels == len(weights))
    window = Window(weights.shape[2:], **sliding)
    full = _uncropped_size(window, image, output_padding or [0] * len(image))
    if output_shape is None and window.keeps_size:
        output_shape = [size * step for size, step in zip(image, window.strides, strict=True)]
    if output_shape is not None:
        window.share_padding([have - want for have, want in zip(full, output_shape, strict=True)])
    source = dense(widen(x).reshape(batch, group, channels // group, -1))
    grouped = widen(weights).reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
    insist_on_room([batch, filters, *full], source.dtype)
    insist_affordable([batch, filters, *image], weights.size // filters, source.dtype)
    result = np.zeros((batch, filters, *full), source.dtype)
    for tap, met in window.taps(image, batch * filters):
        result[met] += (dense(grouped[tap]) @ source).reshape(batch, filters, *image)
    kept = [slice(before, size - after) for size, (before, after) in zip(full, window.pads, strict=True)]
    insist(all(part.start < part.stop for part in kept))
    index = (slice(None), slice(None), *kept)
    return _finish(result[index], bias, x.dtype)


def _uncropped_size(window: Window, image: Dims, extras: Dims) -> list[int]:
    insist(all(0 <= extra < step for extra, step in zip(extras, window.strides, strict=True)))
    axes = zip(image, window.strides, window.spans, extras, strict=True)
    return [(size - 1) * step + span + extra for size, step, span, extra in axes]
