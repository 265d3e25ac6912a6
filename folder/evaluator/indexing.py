"""Ops that read or write a tensor at given indices."""

import math

import numpy as np

from folder.evaluator.arrays import (
    Array,
    along,
    axis_index,
    double,
    insist_on_exact_integers,
    insist_on_no_nan,
    is_float,
    is_narrow_float,
    is_negative_zero,
)
from folder.evaluator.kernels import Function, kernel
from folder.evaluator.limits import insist, insist_on_room

Index = tuple[Array, ...]

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _wrapped(indices: Array, length: int) -> Array:
    insist_on_room(indices.shape, np.int64)
    insist(indices.size == 0 or (-length <= int(indices.min()) and int(indices.max()) < length))
    return np.where(indices < 0, indices.astype(np.int64) + length, indices)


def _element_index(x: Array, indices: Array, axis: int) -> Index:
    axis = axis_index(axis, x.ndim)
    insist(all(other == axis or indices.shape[other] <= dim for other, dim in enumerate(x.shape)))
    insist(indices.ndim == x.ndim)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _wrapped(indices, x.shape[axis])
    return tuple(index)


def _nd_index(x: Array, indices: Array, batch_dims: int = 0) -> Index:
    depth = indices.shape[-1]
    insist(0 <= batch_dims < indices.ndim and 1 <= depth <= x.ndim - batch_dims)
    insist(x.shape[:batch_dims] == indices.shape[:batch_dims])
    insist_on_room(indices.shape[:-1] + x.shape[batch_dims + depth :], x.dtype)
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *(_wrapped(indices[..., axis], x.shape[batch_dims + axis]) for axis in range(depth)))


@kernel("Gather")
def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    axis = axis_index(axis, x.ndim)
    dims = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    insist_on_room(dims, x.dtype)
    # ONNX Runtime copies only the first string of each slice.
    insist(x.dtype.kind != "O" or math.prod(x.shape[axis + 1 :]) == 1)
    if 0 in dims:  # numpy checks indices only as it reads
        _wrapped(indices, x.shape[axis])
    return np.asarray(x[along(axis, indices)], x.dtype)


@kernel("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_index(x, indices, axis)]


@kernel("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return np.asarray(x[_nd_index(x, indices, batch_dims)], x.dtype)


@kernel("Scatter", "ScatterElements")
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    insist(updates.shape == indices.shape)
    return _scatter(x, _element_index(x, indices, axis), updates, reduction)


@kernel("ScatterND")
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    insist(updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return _scatter(x, _nd_index(x, indices), updates, reduction)


def _scatter(x: Array, index: Index, updates: Array, reduction: str) -> Array:
    result = x.copy()
    if not updates.size:
        return result
    if reduction == "none":
        insist(_are_distinct(index, x.shape))  # the spec does not say which update wins
        result[index] = updates if updates.ndim else updates[()]
        return result
    insist(x.dtype.kind not in "Ocb" and not is_narrow_float(x.dtype))  # ONNX Runtime fails on most of these
    if reduction == "mean":
        return _scatter_mean(x, index, updates)
    if reduction in ("max", "min") and is_float(x.dtype):
        for operand in (x, updates):
            insist_on_no_nan(operand)
            insist(not is_negative_zero(operand).any())
    _REDUCTIONS[reduction].at(result, index, updates)
    return result


def _scatter_mean(x: Array, index: Index, updates: Array) -> Array:
    def totals(term: Function) -> Array:
        return _scatter(term(double(x)), index, term(double(updates)), "add")

    if is_float(x.dtype):
        return np.asarray(totals(np.asarray) / totals(np.ones_like), x.dtype)
    insist_on_exact_integers(totals(np.abs), np.dtype(np.int64))
    return np.asarray(totals(np.asarray) // totals(np.ones_like), x.dtype)


def _are_distinct(index: Index, shape: tuple[int, ...]) -> bool:
    dims = shape[: len(index)]
    positions = np.ravel_multi_index(index, dims)
    hit = np.zeros(math.prod(dims), bool)
    hit[positions] = True
    return bool(np.count_nonzero(hit) == positions.size)


@kernel("NonZero")
def _non_zero(x: Array) -> Array:
    insist(x.ndim and x.dtype.kind != "O")  # runtimes disagree on the shape for a scalar
    insist_on_room([x.ndim, int(np.count_nonzero(x))], np.int64)
    return np.array(x.nonzero(), np.int64)
