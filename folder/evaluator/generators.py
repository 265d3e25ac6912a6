"""Ops that make a tensor from a description of it."""

import math

import numpy as np

from folder.evaluator.arrays import (
    DOUBLE_EXACT,
    Array,
    axis_index,
    ints,
    is_float,
    is_narrow_float,
    scalar,
    widen,
)
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist, insist_on_room

_RANGE_DRIFT = 8  # in rounding steps of the largest element


@kernel("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    insist(fill.dtype.kind not in "Oc")
    insist_on_room(ints(shape), fill.dtype)
    return np.broadcast_to(fill, ints(shape))


@kernel("Range")
def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    insist(start.ndim == limit.ndim == delta.ndim == 0 and delta != 0)
    if is_float(start.dtype):
        insist(stash_type == 1 or not is_narrow_float(start.dtype))
        return _float_range(widen(start), widen(limit), widen(delta)).astype(start.dtype)
    first, stop, step = int(start), int(limit), int(delta)
    count = len(range(first, stop, step))
    # ONNX Runtime counts in double, from a difference that may overflow.
    insist(abs(stop - first) <= np.iinfo(start.dtype).max)
    if max(abs(first), abs(stop), abs(stop - first)) >= DOUBLE_EXACT:
        insist(count == max(math.ceil((float(stop) - float(first)) / step), 0))
        insist(count == max(math.ceil(float(stop - first) / step), 0))
    insist_on_room([count], start.dtype)
    return np.asarray(start + np.arange(count, dtype=start.dtype) * delta)


def _float_range(start: Array, limit: Array, delta: Array) -> Array:
    """The spec multiplies and ONNX Runtime accumulates, so this folds only while the two stay close."""
    quotients = [span / float(delta) for span in (float(limit - start), float(limit) - float(start))]
    insist(all(map(math.isfinite, quotients)))
    counts = {max(math.ceil(quotient), 0) for quotient in quotients}
    insist(len(counts) == 1)
    count = counts.pop()
    insist_on_room([count], np.float64)
    steps = np.full(count, delta)
    steps[:1] = start
    accumulated = steps.cumsum()
    drift = abs(accumulated - (float(start) + np.arange(count) * float(delta)))
    insist((drift <= _RANGE_DRIFT * np.spacing(max(abs(start), abs(limit)))).all())
    return accumulated


@kernel("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int, opset: int) -> Array:
    insist(opset >= 11 or (indices >= 0).all())
    classes, axis = int(scalar(depth)), axis_index(axis, indices.ndim + 1)
    insist(indices.ndim and classes > 0 and values.shape == (2,))
    insist_on_room([max(indices.size, 1), classes], np.int64)
    positions = indices.astype(np.int64)
    insist((positions == indices).all())  # the spec truncates fractions; ONNX Runtime matches none
    hot = np.where(positions < 0, positions + classes, positions)[..., None] == np.arange(classes)
    return np.moveaxis(np.where(hot, values[1:], values[:1]), -1, axis)
