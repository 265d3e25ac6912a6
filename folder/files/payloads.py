"""Making, reading, measuring and comparing tensors, with as little reading as each job allows."""

from collections.abc import Hashable
from typing import cast

import numpy as np
import onnx_ir as ir

from folder.files.storage import chunks, spill
from folder.files.tensors import (
    BITS,
    NUMPY_TYPES,
    Array,
    Dims,
    RawTensor,
    SparseTensor,
    byte_count,
    frozen_shape,
    pack,
    raw_data,
    unpack,
)
from folder.files.wire import decoded, encoded, varint

_STRING = ir.DataType.STRING
_DATA_TYPES = {numpy_type: dtype for dtype, numpy_type in NUMPY_TYPES.items()}
_SPILL_FROM = 32 * 1024
_EXACT_UP_TO = 1024
_WINDOW = 128
_LITERAL_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def tensor_of(array: Array) -> ir.TensorProtocol:
    """A tensor with a copy of the array's contents. A large one goes to a temporary file."""
    if array.dtype.kind in "OSUT":
        strings = [encoded(item) for item in array.ravel().tolist()]
        return ir.StringTensor(strings, shape=frozen_shape(array.shape))
    dtype = _DATA_TYPES[array.dtype]
    if array.nbytes >= _SPILL_FROM:
        return RawTensor(dtype, array.shape, spill(pack(array, dtype)))
    return RawTensor(dtype, array.shape, array.tobytes() if BITS[dtype] >= 8 else bytes(pack(array, dtype)))


def read_array(tensor: ir.TensorProtocol) -> Array:
    """The tensor as a read-only array, of an ml_dtypes type where numpy has none, or of `str` objects."""
    dtype = tensor.dtype
    if dtype is _STRING:
        return _text_array(strings_of(tensor)).reshape(dims_of(tensor))
    if type(tensor) is SparseTensor:
        return _read_only(tensor.numpy())
    return _read_only(unpack(raw_data(tensor)[:], dtype, dims_of(tensor)))


def head(tensor: ir.TensorProtocol, count: int) -> Array:
    """The first `count` elements (or all, if there are fewer), flat, as `read_array` would give them."""
    dtype, size = tensor.dtype, tensor.size
    count = min(count, size)
    if type(tensor) is SparseTensor:
        dense = tensor.head(count)
        return _text_array(dense.tolist()) if dtype is _STRING else _read_only(dense)
    if dtype is _STRING:
        return _text_array(strings_of(tensor)[:count])
    whole_bytes = min(size, count + -count % 4)  # Four packed elements always end on a byte.
    data = raw_data(tensor)[: byte_count(dtype, whole_bytes)]
    return _read_only(unpack(data, dtype, (whole_bytes,))[:count])


def stored_bytes(tensor: ir.TensorProtocol) -> int:
    """The bytes that the tensor's contents take in a file."""
    if type(tensor) is SparseTensor:
        return stored_bytes(tensor.values) + stored_bytes(tensor.indices)
    if tensor.dtype is _STRING:
        return sum(1 + len(varint(len(string))) + len(string) for string in strings_of(tensor))
    return byte_count(tensor.dtype, tensor.size)


def fingerprint(tensor: ir.TensorProtocol) -> Hashable:
    """A key that is equal wherever `same_contents` holds. Up to 1 KB it is exact; past that, a sample."""
    dtype, dims = tensor.dtype, dims_of(tensor)
    if type(tensor) is SparseTensor:
        return dtype, dims, fingerprint(tensor.values), fingerprint(tensor.indices)
    if dtype is _STRING:
        return dtype, dims, tuple(strings_of(tensor))
    data = raw_data(tensor)
    if len(data) <= _EXACT_UP_TO:
        return dtype, dims, bytes(data[:])
    last = len(data) - _WINDOW
    return dtype, dims, b"".join(data[start : start + _WINDOW] for start in (0, last // 2, last))


def same_contents(a: ir.TensorProtocol, b: ir.TensorProtocol) -> bool:
    """Whether type, shape and every bit are equal. A sparse tensor equals only one stored as it is."""
    if a is b:
        return True
    if a.dtype != b.dtype or dims_of(a) != dims_of(b):
        return False
    if type(a) is SparseTensor and type(b) is SparseTensor:
        return same_contents(a.values, b.values) and same_contents(a.indices, b.indices)
    if SparseTensor in (type(a), type(b)):
        return False
    if a.dtype is _STRING:
        return strings_of(a) == strings_of(b)
    mine, theirs = raw_data(a), raw_data(b)
    if type(mine) is bytes and type(theirs) is bytes:
        return mine == theirs
    pairs = zip(chunks(mine), chunks(theirs), strict=True)
    return all(bytes(left) == bytes(right) for left, right in pairs)


def dims_of(tensor: ir.TensorProtocol) -> Dims:
    return tensor.dims if type(tensor) is RawTensor else tuple(tensor.shape.numpy())


def strings_of(tensor: ir.TensorProtocol) -> list[bytes]:
    return [encoded(item) for item in tensor.numpy().ravel().tolist()]


def _text_array(strings: list[bytes]) -> Array:
    return _read_only(np.array([decoded(string) for string in strings], object))


def _read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def literal(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor that a Constant node holds, in whichever of its attributes."""
    if len(node.attributes) != 1 or len(node.outputs) != 1:
        return None
    (attribute,) = node.attributes.data.values()
    if attribute.type is ir.AttributeType.TENSOR:
        return cast("ir.TensorProtocol", attribute.value)  # `as_tensor` checks the protocol, slowly
    dtype = _LITERAL_TYPES.get(attribute.name.removeprefix("value_").removesuffix("s"))
    return None if dtype is None else tensor_of(np.array(attribute.value, dtype))
