"""Pools, as one pass over the image for each position in the kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, double, is_float, is_negative_zero, widen
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist, insist_on_room
from folder.evaluator.windows import Dims, Window, padded


class _Pool:
    def __init__(self, x: Array, *, kernel_shape: Dims, ceil_mode: int = 0, **sliding: Any) -> None:
        self.window = window = Window(kernel_shape, **sliding)
        self.counts = window.fit(x.shape[2:], ceil_mode)
        insist(x.size and not (ceil_mode and window.auto_pad == "VALID"))
        insist(all(max(ends) < size for ends, size in zip(window.pads, kernel_shape, strict=True)))

    def slide(self, x: Array, fill: float, overhang_fill: float) -> Iterator[Array]:
        """What each position in the kernel meets. In ceil mode the last window may overhang the padding."""
        overhang = [(0, step - 1) for step in self.window.strides]
        source = padded(padded(x, self.window.pads, fill), overhang, overhang_fill)
        return (source[met] for _, met in self.window.taps(self.counts, math.prod(x.shape[:2])))


@kernel("AveragePool")
def _average_pool(x: Array, *, count_include_pad: int, **sliding: Any) -> Array:
    pool = _Pool(x, **sliding)
    sizes = sum(pool.slide(np.ones((1, 1, *x.shape[2:])), bool(count_include_pad), 0))
    # ONNX's tests count an overhang as padding, and ONNX Runtime does not.
    insist(np.min(sizes) >= (math.prod(pool.window.shape) if count_include_pad else 1))
    return np.asarray(sum(pool.slide(double(x), 0, 0)) / sizes, x.dtype)


@kernel("LpPool")
def _lp_pool(x: Array, *, p: int, **sliding: Any) -> Array:
    return np.asarray(sum(_Pool(x, **sliding).slide(abs(double(x)) ** p, 0, 0)) ** (1 / p), x.dtype)


@kernel("MaxPool")
def _max_pool(x: Array, *, output_count: int, storage_order: int = 0, **sliding: Any) -> list[Array]:
    pool = _Pool(x, **sliding)
    wide = widen(x) if is_float(x.dtype) else x.astype(np.float32)
    # Runtimes start from the least finite number, skip NaN in places and pick either zero.
    insist((wide > np.finfo(wide.dtype).min).all() and not is_negative_zero(wide).any())
    best = np.full((*x.shape[:2], *pool.counts), -np.inf, wide.dtype)
    candidates = pool.slide(wide, -np.inf, -np.inf)
    results = [best]
    if output_count == 1:
        for candidate in candidates:
            np.maximum(best, candidate, out=best)
    else:
        places = pool.slide(_flat_indices(x.shape, storage_order), 0, 0)
        results.append(np.zeros(best.shape, np.int64))
        for candidate, place in zip(candidates, places, strict=True):
            np.copyto(results[1], place, where=candidate > best)
            np.maximum(best, candidate, out=best)
    insist((best > -np.inf).all())  # a window that meets only padding
    return [best.astype(x.dtype, copy=False), *results[1:]]


def _flat_indices(shape: tuple[int, ...], column_major: int) -> Array:
    insist_on_room(shape, np.int64)
    indices = np.arange(math.prod(shape), dtype=np.int64)
    if not column_major:
        return indices.reshape(shape)
    return indices.reshape(shape[:2] + shape[:1:-1]).transpose(0, 1, *range(len(shape) - 1, 1, -1))
