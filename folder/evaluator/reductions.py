"""Ops that reduce, scan or rank a tensor along axes."""

import math
from typing import Any

import numpy as np

from folder.evaluator.arrays import (
    Array,
    Ints,
    along,
    axis_index,
    axis_indices,
    double,
    insist_on_exact_integers,
    insist_on_no_nan,
    is_float,
    is_negative_zero,
    scalar,
    widen,
)
from folder.evaluator.kernels import Function, kernel, register_all
from folder.evaluator.limits import insist, insist_on_room

Axes = tuple[int, ...]


def _reduction(function: Function) -> Function:
    def run(x: Array, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Array:
        reduced = axis_indices(() if axes is None else axes, x.ndim)
        if not reduced and not noop_with_empty_axes:
            reduced = tuple(range(x.ndim))
        dims = [1 if axis in reduced else dim for axis, dim in enumerate(x.shape)]
        insist_on_room(dims, np.float64)
        result = np.asarray(function(widen(x), reduced)).astype(x.dtype)
        return result.reshape(dims) if keepdims else result

    return run


def _sum(x: Array, axes: Axes) -> Any:
    if is_float(x.dtype):
        return x.sum(axes, np.float64)
    insist_on_exact_integers(abs(double(x)).sum(axes), x.dtype)
    return x.sum(axes)


def _sum_of_squares(x: Array, axes: Axes) -> Any:
    total = np.square(double(x)).sum(axes)
    if is_float(x.dtype):
        insist(np.array_equal(np.isfinite(total), np.isfinite(total.astype(x.dtype))))  # runtimes overflow
    else:
        insist_on_exact_integers(total, x.dtype)
    return total


def _product(x: Array, axes: Axes) -> Any:
    if is_float(x.dtype):
        return x.prod(axes, np.float64)
    insist_on_exact_integers(np.maximum(abs(double(x)), 1).prod(axes), x.dtype)
    return x.prod(axes)


def _mean(x: Array, axes: Axes) -> Any:
    count = math.prod(x.shape[axis] for axis in axes)
    insist(count)
    return _sum(x, axes) / count


def _log_sum(x: Array, axes: Axes) -> Any:
    insist(is_float(x.dtype))
    return np.log(_sum(x, axes))


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    insist(is_float(x.dtype) and (x < np.inf).all())
    peak = x.max(axes, keepdims=True, initial=np.finfo(x.dtype).min)
    return np.log(np.exp(double(x) - peak).sum(axes)) + peak.squeeze(axes)


def _extreme(x: Array, axes: Axes, *, greatest: bool) -> Any:
    insist_on_no_nan(x)
    insist(greatest or x.size or x.dtype != bool)  # ONNX Runtime fails on it
    if is_float(x.dtype):
        bounds: tuple[float, float] = (-np.inf, np.inf)
    else:
        bounds = (False, True) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    result = x.max(axes, initial=bounds[0]) if greatest else x.min(axes, initial=bounds[1])
    if is_float(x.dtype) and not result.all():  # which of 0 and -0 wins is left open
        insist(not (is_negative_zero(x).any(axes) & (result == 0)).any())
    return result


register_all(
    _reduction,
    {
        "ReduceSum": _sum,
        "ReduceMean": _mean,
        "ReduceProd": _product,
        "ReduceSumSquare": _sum_of_squares,
        "ReduceL1": lambda x, axes: _sum(abs(x), axes),
        "ReduceL2": lambda x, axes: np.sqrt(_sum_of_squares(x, axes)),
        "ReduceLogSum": _log_sum,
        "ReduceLogSumExp": _log_sum_exp,
        "ReduceMax": lambda x, axes: _extreme(x, axes, greatest=True),
        "ReduceMin": lambda x, axes: _extreme(x, axes, greatest=False),
    },
)


def _position(find: Function) -> Function:
    def run(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
        insist_on_no_nan(x)
        axis = axis_index(axis, x.ndim)
        found = find(widen(np.flip(x, axis) if select_last_index else x), axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)

    return run


register_all(_position, {"ArgMax": np.argmax, "ArgMin": np.argmin})


def _scan(step: np.ufunc) -> Function:
    def run(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
        scanned = axis_index(int(scalar(axis)), x.ndim)
        order = along(scanned, slice(None, None, -1 if reverse else 1))
        wide = widen(x)[order]
        result = step.accumulate(wide, scanned, wide.dtype)
        if exclusive:
            result = np.roll(result, 1, scanned)
            result[along(scanned, slice(1))] = step.identity
        return np.asarray(result[order], x.dtype)

    return run


register_all(_scan, {"CumSum": np.add, "CumProd": np.multiply})


@kernel("TopK")
def _top_k(x: Array, k: Array | int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Array]:
    axis = axis_index(axis, x.ndim)
    least, (count,) = (1, [k]) if isinstance(k, int) else (0, k.tolist())
    insist(least <= count <= x.shape[axis] and (sorted or count <= 1))  # unsorted, the order is open
    insist_on_no_nan(x)
    insist_on_room(x.shape, np.int64)
    keys = widen(x)
    if largest:
        keys = -keys if is_float(x.dtype) else ~keys
    indices = keys.argsort(axis, kind="stable")[along(axis, slice(count))].astype(np.int64)
    return [np.take_along_axis(x, indices, axis), indices]
