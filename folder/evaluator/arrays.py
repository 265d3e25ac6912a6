"""Element types, and the ways in which kernels read their operands."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from folder.evaluator.limits import insist, insist_on_room

Array = NDArray[Any]
DType = np.dtype[Any]
Ints = Array | Sequence[int]
"""An operand that is an attribute in old opsets and an input in new ones."""

DOUBLE_EXACT = 2**53
"""Integers below this survive the trip through double that ONNX Runtime makes in several kernels."""


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def convert(x: Array, dtype: DTypeLike) -> Array:
    insist_on_room(x.shape, dtype)
    return x.astype(dtype, copy=False)


def widen(x: Array) -> Array:
    """Runtimes compute float16 and narrower floats in float32."""
    return convert(x, np.float32) if is_narrow_float(x.dtype) else x


def double(x: Array) -> Array:
    return convert(x, np.float64)


def dense(x: Array) -> Array:
    """BLAS takes no broadcast or unaligned view."""
    return x if x.flags.forc and x.flags.aligned else x.copy()


def agreed(first: Array, second: Array) -> Array:
    """A result that two lawful ways of rounding both give."""
    insist(np.array_equal(first, second, equal_nan=True))
    return first


def insist_on_exact_integers(magnitudes: Array, dtype: DType) -> None:
    """Declines unless integers this large neither overflow `dtype` nor round in a double."""
    insist((magnitudes <= min(np.iinfo(dtype).max, DOUBLE_EXACT - 1)).all())


def insist_on_no_nan(x: Array) -> None:
    insist(not (is_float(x.dtype) and np.isnan(x).any()))


def is_negative_zero(x: Array) -> Array:
    return np.asarray((x == 0) & np.signbit(x))


def text_bytes(x: Array) -> int:
    """What strings take in a file, where each follows a tag and its length. A repeated one is read once."""
    sizes = ((len(text.encode(errors="replace")), count) for text, count in Counter(x.flat).items())
    return sum((2 + max(size.bit_length() - 1, 0) // 7 + size) * count for size, count in sizes)


def zero(dtype: DType) -> Array:
    return np.array("", object) if dtype.kind == "O" else np.zeros((), dtype)


def ints(operand: Ints) -> list[int]:
    if isinstance(operand, np.ndarray):
        insist(operand.ndim == 1)
        return list(operand.tolist())
    return list(operand)


def scalar(operand: Array) -> Array:
    """The one element of a 0-d or 1-d tensor."""
    insist(operand.ndim <= 1)
    return operand.reshape(())


def axis_index(axis: int, rank: int) -> int:
    insist(-rank <= axis < rank)
    return axis % rank


def axis_indices(axes: Ints, rank: int) -> tuple[int, ...]:
    indices = tuple(axis_index(axis, rank) for axis in ints(axes))
    insist(len(set(indices)) == len(indices))
    return indices


def along(axis: int, index: Array | slice) -> tuple[Array | slice, ...]:
    """An index that applies to one axis alone."""
    return (*[slice(None)] * axis, index)
