"""Ops that rearrange, repeat or cut a tensor."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, Ints, axis_index, axis_indices, ints, scalar, zero
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist, insist_on_room

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@kernel("Identity")
def _identity(x: Array) -> Array:
    return x


@kernel("Dropout")
def _dropout(
    x: Array, ratio: Any = None, training_mode: Any = None, *, seed: int = 0, opset: int, output_count: int
) -> list[Array]:
    insist(opset >= 12 or output_count == 1)  # the mask was left open until then
    insist(training_mode is None or not training_mode or (ratio is not None and ratio == 0))
    return [x, np.broadcast_to(True, x.shape)]


@kernel("Reshape")
def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    dims = [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(ints(shape))]
    insist(min(dims, default=0) >= -1)
    return x.reshape(dims)


@kernel("Flatten")
def _flatten(x: Array, *, axis: int) -> Array:
    insist(-x.ndim <= axis <= x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def _squeeze(x: Array, axes: Ints | None = None) -> Array:
    if axes is None:
        return x.squeeze()
    insist(len(axes) or 1 not in x.shape)  # ONNX Runtime reads no axes as all of them
    return x.squeeze(axis_indices(axes, x.ndim))


@kernel("Unsqueeze")
def _unsqueeze(x: Array, axes: Ints) -> Array:
    added = ints(np.atleast_1d(axes))
    dims = list(x.shape)
    for axis in sorted(axis_indices(added, x.ndim + len(added))):
        dims.insert(axis, 1)
    return x.reshape(dims)


@kernel("Transpose")
def _transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    insist(min(perm or [0]) >= 0)
    return x.transpose(perm)


@kernel("Expand")
def _expand(x: Array, shape: Array) -> Array:
    dims = np.broadcast_shapes(x.shape, tuple(ints(np.atleast_1d(shape))))
    insist_on_room(dims, x.dtype)
    return np.broadcast_to(x, dims)


@kernel("Tile")
def _tile(x: Array, repeats: Array) -> Array:
    counts = ints(repeats)
    insist(min(counts, default=0) >= 0)
    dims = [dim * count for dim, count in zip(x.shape, counts, strict=True)]
    insist_on_room(dims, x.dtype)
    return np.tile(x, counts) if all(dims) else np.empty(dims, x.dtype)


@kernel("Concat")
def _concat(*parts: Array, axis: int) -> Array:
    insist_on_room([sum(part.size for part in parts)], parts[0].dtype)
    return np.concatenate(parts, axis)


@kernel("Split")
def _split(
    x: Array, split: Ints | None = None, *, axis: int, opset: int, output_count: int, **told: int
) -> list[Array]:
    num_outputs = told.get("num_outputs")
    insist(opset < 18 or (split is None) != (num_outputs is None))
    axis = axis_index(axis, x.ndim)
    length = x.shape[axis]
    if split is not None:
        sizes = ints(split)
    elif num_outputs is None:
        sizes = [length // output_count] * output_count
    else:
        insist(num_outputs == output_count)
        chunk = -(-length // num_outputs)
        sizes = [chunk] * (num_outputs - 1) + [length - chunk * (num_outputs - 1)]
        insist(sizes[-1] > 0)
    insist(len(sizes) == output_count and sum(sizes) == length and min(sizes) >= 0)
    return np.split(x, list(accumulate(sizes[:-1])), axis)


@kernel("Slice")
def _slice(x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Array:
    count = len(starts)
    cut = axis_indices(range(count) if axes is None else axes, x.ndim)
    strides = [1] * count if steps is None else ints(steps)
    index = [slice(None)] * x.ndim
    insist(index)
    for axis, start, end, step in zip(cut, ints(starts), ints(ends), strides, strict=True):
        if step < 0 and x.shape[axis]:
            insist(end not in _OPEN_ENDS)  # nothing by the spec; the whole axis in ONNX Runtime
            start = max(start, -x.shape[axis])  # unlike Python, ONNX clamps to the first element
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


@kernel("Pad")
def _pad(
    x: Array, pads: Ints, value: Array | float | None = None, axes: Ints | None = None, *, mode: str
) -> Array:
    padded = axis_indices(range(x.ndim) if axes is None else axes, x.ndim)
    amounts = ints(pads)
    insist(x.ndim and len(amounts) == 2 * len(padded))
    widths = dict(zip(padded, zip(amounts, amounts[len(padded) :], strict=False), strict=True))
    befores, afters = zip(*(widths.get(axis, (0, 0)) for axis in range(x.ndim)), strict=True)
    dims = list(map(sum, zip(befores, x.shape, afters, strict=True)))
    insist_on_room(dims, x.dtype)
    ends = zip(befores, x.shape, afters, strict=True)
    kept = x[tuple(slice(max(-before, 0), max(dim + min(after, 0), 0)) for before, dim, after in ends)]
    added = np.maximum([befores, afters], 0)
    if mode != "constant":
        insist(mode in ("edge", "reflect", "wrap") and kept.size)
        insist(mode != "reflect" or (added < kept.shape).all())  # ONNX Runtime reflects only once
        return np.asarray(np.pad(kept, added.T, mode))  # type: ignore[call-overload]
    result = np.full(dims, zero(x.dtype) if value is None else scalar(np.asarray(value, x.dtype)))
    result[tuple(map(slice, added[0], added[0] + kept.shape))] = kept
    return result


@kernel("Trilu")
def _trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    rows, columns = x.shape[-2:]
    if not x.size:
        return x
    diagonal = 0 if k is None else min(max(int(scalar(k)), -rows), columns)
    kept = ~np.tri(rows, columns, diagonal - 1, bool) if upper else np.tri(rows, columns, diagonal, bool)
    return np.where(kept, x, zero(x.dtype))
