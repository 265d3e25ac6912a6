"""folder's tensor classes. Each has a name of its own, and none caches what it reads."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from folder.files.storage import Extent, chunks
from folder.graph.links import TensorBase

Array = npt.NDArray[Any]
Dims = tuple[int, ...]

LARGE = 4096  # bytes from which a tensor is a weight, and is not held in memory

BITS = {dtype: dtype.bitwidth for dtype in ir.DataType if dtype.name not in ("UNDEFINED", "STRING")}
NUMPY_TYPES = {dtype: dtype.numpy() for dtype in BITS}


def byte_count(dtype: ir.DataType, elements: int) -> int:
    return (elements * BITS[dtype] + 7) // 8


def unpack(data: bytes | memoryview, dtype: ir.DataType, dims: Dims) -> Array:
    """The array whose raw_data is `data`."""
    if BITS[dtype] < 8:
        return ir.PackedTensor(np.frombuffer(data, np.uint8), dtype, shape=dims).numpy()
    return np.frombuffer(data, NUMPY_TYPES[dtype]).reshape(dims)


def pack(array: Array, dtype: ir.DataType) -> memoryview:
    """The raw_data of an array; a view of it where its layout allows."""
    if BITS[dtype] < 8:
        return memoryview(ir.Tensor(array, dtype).tobytes())
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@lru_cache(maxsize=4096)
def frozen_shape(dims: Dims) -> ir.Shape:
    return ir.Shape(dims, frozen=True)


class _Tensor(TensorBase):
    __slots__ = ("_dtype", "dims")

    def __init__(self, dtype: ir.DataType, dims: Dims) -> None:
        super().__init__()
        self._dtype = dtype
        self.dims = dims

    @property
    def dtype(self) -> ir.DataType:  # type: ignore[override]
        return self._dtype

    @property
    def shape(self) -> ir.Shape:  # type: ignore[override]
        return frozen_shape(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, stream: Any = None) -> Any:
        return self.numpy().copy().__dlpack__(stream=stream)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.dtype},{self.shape}>(name={self.name!r})"


@dataclass(frozen=True, slots=True)
class Borrowed:
    """The contents of a caller's tensor, which is only ever read."""

    tensor: ir.TensorProtocol


class RawTensor(_Tensor):
    """A numeric tensor as its raw_data: in memory, on disk, or borrowed."""

    __slots__ = ("raw",)

    def __init__(self, dtype: ir.DataType, dims: Dims, raw: bytes | Extent | Borrowed) -> None:
        super().__init__(dtype, dims)
        self.raw = raw

    @property
    def nbytes(self) -> int:
        return byte_count(self._dtype, math.prod(self.dims))

    def numpy(self) -> Array:
        return unpack(raw_data(self)[:], self._dtype, self.dims)

    def tobytes(self) -> bytes:
        return bytes(raw_data(self)[:])

    def tofile(self, file: Any) -> None:
        for chunk in chunks(raw_data(self)):
            file.write(chunk)


class SparseTensor(_Tensor):
    """A tensor that is stored as its non-zero `values` and their `indices`. `numpy()` makes it dense."""

    __slots__ = ("indices", "raw", "values")

    def __init__(self, values: ir.TensorProtocol, indices: ir.TensorProtocol, dims: Dims) -> None:
        super().__init__(values.dtype, dims)
        self.values = values
        self.indices = indices
        self.raw = (values, indices)

    def head(self, count: int) -> Array:
        """The first `count` elements of the dense tensor, flat."""
        values, positions = self.values.numpy(), self.indices.numpy()
        if positions.ndim == 2:
            strides = [math.prod(self.dims[axis + 1 :]) for axis in range(len(self.dims))]
            positions = positions @ np.array(strides, np.int64)
        is_text = self._dtype == ir.DataType.STRING
        dense = np.full(count, b"", object) if is_text else np.zeros(count, values.dtype)
        wanted = positions < count
        dense[positions[wanted]] = values[wanted]
        return dense

    def numpy(self) -> Array:
        return self.head(self.size).reshape(self.dims)

    def tobytes(self) -> bytes:
        return bytes(pack(self.numpy(), self._dtype))


def raw_data(tensor: ir.TensorProtocol) -> bytes | memoryview | Extent:
    """The read-only bytes of any numeric tensor, neither copied nor read from disk where that can be."""
    if type(tensor) is RawTensor:
        return raw_data(tensor.raw.tensor) if isinstance(tensor.raw, Borrowed) else tensor.raw
    if BITS[tensor.dtype] < 8:
        return tensor.tobytes()
    return pack(tensor.numpy(), tensor.dtype).toreadonly()
