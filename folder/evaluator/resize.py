"""Resize and Upsample, one axis at a time.

The spec's coordinates are real numbers and ONNX Runtime's are float32. Wherever they decide something
discrete (a length, the nearest pixel, inside or outside) both are computed, and must agree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from folder.evaluator.arrays import Array, agreed, along, axis_indices, double, ints, is_float
from folder.evaluator.kernels import Function, kernel
from folder.evaluator.limits import MAX_NUMPY_STEPS, MAX_PYTHON_STEPS, Declined, insist, insist_on_room

_PRECISIONS = (np.float32, np.float64)
_NEAREST: dict[str, Function] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    old: int
    new: int
    scale: float
    crop: tuple[float, float] = (0, 1)

    def coordinates(self, transformation: str, real: Any) -> Array:
        """Where in the input each output element lies."""
        at, scale, last = np.arange(self.new, dtype=real), real(self.scale), real(self.old - 1)
        start, end = map(real, self.crop)
        match transformation:
            case "asymmetric":
                found = at / scale
            case "tf_half_pixel_for_nn":
                found = (at + 0.5) / scale
            case "pytorch_half_pixel" | "align_corners" if self.new == 1:
                found = at
            case "half_pixel" | "pytorch_half_pixel":
                found = (at + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                found = self.old / 2 * (1 - self.new / (scale * self.old)) + (at + 0.5) / scale - 0.5
            case "align_corners":
                found = at * last / (self.new - 1)
            case "tf_crop_and_resize" if self.new == 1:
                found = at + 0.5 * (start + end) * last
            case "tf_crop_and_resize":
                found = start * last + at * (end - start) * last / (self.new - 1)
            case _:
                raise Declined
        return double(found)


def _lengths(old: Sequence[int], scales: Sequence[float], offset: float = 0) -> list[int]:
    lengths = [np.floor(np.array(old, real) * np.array(scales, real) + offset) for real in _PRECISIONS]
    return [int(length) for length in agreed(*lengths)]


def _plan(
    x: Array, roi: Array | None, scales: Array | None, sizes: Array | None, axes: Sequence[int], policy: str
) -> list[_Axis]:
    old = [x.shape[axis] for axis in axes]
    if sizes is None or not sizes.size:
        insist(scales is not None and policy == "stretch")
        factors = np.asarray(scales).tolist()
        new = _lengths(old, factors)
    else:
        insist(scales is None or not scales.size)
        new = ints(sizes)
        factors = [after / before for before, after in zip(old, new, strict=True)]
        if policy != "stretch":
            factors = [{"not_larger": min, "not_smaller": max}[policy](factors)] * len(axes)
            new = _lengths(old, factors, 0.5)
    insist(min(new) > 0)
    insist_on_room([max(new)], np.float64)
    crops = [(0, 1)] * len(axes) if roi is None else zip(*double(roi).reshape(2, -1).tolist(), strict=True)
    return [_Axis(*fields) for fields in zip(axes, old, new, factors, crops, strict=True)]


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(
    x: Array, axis: _Axis, at: Array, cubic_a: float | None, antialias: int, exclude_outside: int
) -> Array:
    squeeze = min(axis.scale, 1) if antialias else 1
    reach = math.ceil((1 if cubic_a is None else 2) / squeeze)
    insist(reach <= MAX_PYTHON_STEPS and x.size // axis.old * axis.new * 2 * reach <= MAX_NUMPY_STEPS)
    insist_on_room([2 * reach, axis.new], np.float64)
    taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(taps - at) * squeeze
    weights = np.maximum(1 - distance, 0) if cubic_a is None else _cubic(distance, cubic_a)
    if exclude_outside:
        weights[(taps < 0) | (taps >= axis.old)] = 0
    weights /= weights.sum(0)
    indices = taps.clip(0, axis.old - 1).astype(np.intp)
    terms = zip(indices, weights.reshape(*weights.shape, *[1] * (x.ndim - axis.index - 1)), strict=True)
    return np.asarray(sum(x.take(index, axis.index) * weight for index, weight in terms))


def _resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    insist(x.size and (not crops or (roi is not None and is_float(x.dtype))))
    insist(not exclude_outside or antialias or mode == "cubic")  # ONNX Runtime refuses the rest
    if mode == "nearest":
        insist(not antialias)
    else:  # runtimes round integers in different ways, and skip different taps of weight 0
        insist(mode in ("linear", "cubic") and is_float(x.dtype) and np.isfinite(x).all())
    resized = axis_indices(axes or range(x.ndim), x.ndim)
    plan = _plan(x, roi if crops else None, scales, sizes, resized, keep_aspect_ratio_policy)
    result, outside = x, []
    for axis in sorted(plan, key=lambda axis: axis.scale):  # shrink first
        places = [axis.coordinates(coordinate_transformation_mode, real) for real in _PRECISIONS]
        if axis.new == axis.old:  # ONNX Runtime may take such an axis for unchanged
            if np.array_equal(places[1], np.arange(axis.old)):
                continue
            insist(axis.scale != 1 and not antialias and any(other.new != other.old for other in plan))
        insist_on_room([result.size // axis.old, axis.new], x.dtype if mode == "nearest" else np.float64)
        if mode == "nearest":
            nearest = agreed(*[_NEAREST[nearest_mode](at).clip(0, axis.old - 1) for at in places])
            result = result.take(nearest.astype(np.intp), axis.index)
        else:
            cubic_a = cubic_coeff_a if mode == "cubic" else None
            result = _interpolate(result, axis, places[0], cubic_a, antialias, exclude_outside)
        if crops:
            outside.append(along(axis.index, agreed(*[(at < 0) | (at > axis.old - 1) for at in places])))
    for index in outside:
        result[index] = extrapolation_value
    return result.astype(x.dtype, copy=False)


@kernel("Resize")
def _resize_by_opset(*operands: Array, opset: int, **attributes: Any) -> Array:
    return _resize(*operands, **attributes) if opset >= 11 else _resize_from_origin(*operands, **attributes)


def _resize_from_origin(x: Array, scales: Array, *, mode: str) -> Array:
    insist(mode == "linear" or (mode == "nearest" and scales.min() >= 1))  # else no rounding is specified
    return _resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@kernel("Upsample")
def _upsample(x: Array, scales: Array | Sequence[float], *, mode: str) -> Array:
    insist(min(scales) >= 1)
    return _resize_from_origin(x, np.asarray(scales, np.float32), mode=mode)
