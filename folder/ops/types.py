"""Element types: their families and ranges."""

import math
from collections.abc import Iterable

import numpy as np
from onnx_ir import DataType

BOOL, INT32, INT64, STRING = DataType.BOOL, DataType.INT32, DataType.INT64, DataType.STRING
FLOAT16, FLOAT, DOUBLE, BFLOAT16 = DataType.FLOAT16, DataType.FLOAT, DataType.DOUBLE, DataType.BFLOAT16

FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT, DOUBLE})

# The types whose elements are tracked as dims, and the range of each.
RANGES: dict[DataType | None, tuple[int, int]] = {
    DataType.from_numpy(np.dtype(name)): (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}
RANGES[BOOL] = (0, 1)
INTEGERS = frozenset(RANGES) - {BOOL}

# Not from onnx, whose old releases give float32 for bfloat16 and float8.
NUMPY_TYPES = {dtype.value: dtype.numpy() for dtype in DataType if dtype.value}
TYPE_CODES = {dtype: code for code, dtype in NUMPY_TYPES.items()}


def byte_size(dtype: DataType, shape: Iterable[int]) -> int:
    """What a tensor takes in a file. A string counts as eight bytes until it is computed."""
    return -(-math.prod(shape) * (64 if dtype is STRING else dtype.bitwidth) // 8)
