"""Cast and CastLike."""

import re

import ml_dtypes
import numpy as np
import onnx

from folder.evaluator.arrays import (
    Array,
    DType,
    agreed,
    convert,
    double,
    is_float,
    is_integer,
    is_narrow_float,
    widen,
)
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import MAX_PYTHON_STEPS, insist, insist_on_room
from folder.ops.types import NUMPY_TYPES

_FNUZ_TYPES = {np.dtype(ml_dtypes.float8_e4m3fnuz), np.dtype(ml_dtypes.float8_e5m2fnuz)}
_INTEGER_TEXT = re.compile(r"[+-]?[0-9]{1,20}")
_FLOAT_TEXT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?|inf)|nan", re.IGNORECASE)


@kernel("Cast", "CastLike")
def _cast(
    x: Array, *like: Array, to: int = 0, saturate: int = 1, round_mode: str = "up", opset: int
) -> Array:
    target = like[0].dtype if like else NUMPY_TYPES[to]
    # Until opset 24 the spec made NaN of an infinity in the FNUZ types, but ONNX Runtime saturates it.
    insist(opset >= 24 or target not in _FNUZ_TYPES or not np.isinf(convert(x, np.float32)).any())
    return _cast_to(x, target, bool(saturate), round_mode)


def _cast_to(x: Array, target: DType, saturate: bool, round_mode: str) -> Array:
    if x.dtype == target:
        return x
    insist(target.kind != "c")
    insist_on_room(x.shape, target)
    if target.kind == "O":
        return _format(x)
    if x.dtype.kind == "O":
        x = _parse(x, target)
    x = x.astype(np.int8) if x.dtype.kind == "V" and is_integer(x.dtype) else widen(x)
    if is_narrow_float(target):
        return _to_narrow_float(x, target, saturate, round_mode)
    if is_float(x.dtype) and is_integer(target):
        return _truncate(x, target)
    return x.astype(target)


def _truncate(x: Array, target: DType) -> Array:
    whole, limits = np.trunc(x), ml_dtypes.iinfo(target)  # type: ignore[no-untyped-call]
    insist(x.size == 0 or (limits.min <= whole.min().item() and whole.max().item() <= limits.max))
    if target.kind == "V":  # ONNX Runtime rounds to the nearest 4-bit or 2-bit integer
        insist((abs(x - whole) < 0.5).all())
    return np.asarray(whole).astype(target)


def _to_narrow_float(x: Array, target: DType, saturate: bool, round_mode: str) -> Array:
    single = convert(x, np.float32)
    if target == ml_dtypes.float8_e8m0fnu:
        # ONNX and ONNX Runtime differ at both ends of the range, and the spec leaves negatives open.
        ordinary = (single >= 2.0**-126) & (single <= 2.0**127)
        insist((ordinary | ((single == 0) & saturate)).all() and not np.signbit(single).any())
        insist(hasattr(onnx.numpy_helper, "to_float8e8m0"))
        return onnx.numpy_helper.to_float8e8m0(single, saturate, round_mode).astype(target)
    if target.name.startswith("float8"):
        if saturate:
            insist(hasattr(onnx.numpy_helper, "saturate_cast"))
            return np.asarray(onnx.numpy_helper.saturate_cast(single, target))
        _demand_clear_of_overflow(single, target)
    result = single.astype(target)
    if x.dtype == np.float64 and target == np.float16:  # runtimes round either once or twice
        return agreed(result, x.astype(target))
    return result


def _demand_clear_of_overflow(x: Array, target: DType) -> None:
    """Without saturation, ONNX Runtime departs from the spec just above a float8's greatest number."""
    greatest = float(ml_dtypes.finfo(target).max)  # type: ignore[no-untyped-call]
    insist(not ((abs(x) > greatest) & (abs(x) < 2 * greatest)).any())


def _format(x: Array) -> Array:
    """The spec fixes no spelling for floats and booleans."""
    insist(is_integer(x.dtype) and x.size <= MAX_PYTHON_STEPS)
    return np.array([str(int(number)) for number in x.flat], object).reshape(x.shape)


def _parse(x: Array, target: DType) -> Array:
    insist(x.size <= MAX_PYTHON_STEPS)
    if target.kind in "iu":
        insist(all(map(_INTEGER_TEXT.fullmatch, x.flat)))
        numbers, limits = [int(text) for text in x.flat], np.iinfo(target)
        insist(all(limits.min <= number <= limits.max for number in numbers))
        return np.array(numbers, target).reshape(x.shape)
    insist(is_float(target) and all(map(_FLOAT_TEXT.fullmatch, x.flat)))
    return double(x)
