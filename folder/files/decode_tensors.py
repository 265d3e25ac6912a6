"""From TensorProto to a checked tensor whose weight is not in memory."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from folder.errors import ModelError
from folder.files.scan import CUT, Cutout
from folder.files.storage import Extent, spill
from folder.files.tensors import (
    BITS,
    LARGE,
    Borrowed,
    Dims,
    RawTensor,
    SparseTensor,
    byte_count,
    frozen_shape,
)
from folder.files.wire import bytes_field, decoded

# Given a tensor with external data and the bytes that its shape needs, finds them.
Locate = Callable[[onnx.TensorProto, int], bytes | Extent | Borrowed]

MAX_RANK = 64  # numpy's own limit
_MAX_ELEMENTS = 2**59  # numpy counts an array's bytes in 63 bits, even if a dim of 0 empties it.

_DATA_TYPES = {int(dtype): dtype for dtype in (*BITS, ir.DataType.STRING)}
_TYPED_FIELDS = dict.fromkeys(BITS, "int32_data")  # as for every narrow type, which onnx may be too old for
_TYPED_FIELDS |= {d: onnx.helper.tensor_dtype_to_field(d) for d in BITS if BITS[d] >= 32}
_ALL_TYPED_FIELDS = sorted(set(_TYPED_FIELDS.values()))
_SAME_AS_RAW = ("raw_data", "float_data", "double_data")


def metadata_of(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {decoded(entry.key): decoded(entry.value) for entry in entries}


class TensorDecoder:
    """Decodes the tensors of one model. It never changes a proto."""

    def __init__(self, locate: Locate, cuts: Sequence[Cutout] = ()) -> None:
        self._locate = locate
        self._cuts = cuts

    def dense(self, proto: onnx.TensorProto, owner: str = "") -> ir.TensorProtocol:
        """`owner` stands for a nameless tensor in messages."""
        name = decoded(proto.name)
        try:
            tensor = self._contents(proto)
        except (ModelError, ValueError) as error:
            raise ModelError(f"tensor {name or owner!r}: {error}") from error
        tensor.name = name or None
        if proto.doc_string:
            tensor.doc_string = decoded(proto.doc_string)
        if proto.metadata_props:
            tensor.metadata_props.update(metadata_of(proto.metadata_props))
        return tensor

    def sparse(self, proto: onnx.SparseTensorProto, owner: str = "") -> SparseTensor:
        values = self.dense(proto.values, owner)
        owner = values.name or owner
        has_indices = proto.HasField("indices")
        indices = self.dense(proto.indices, owner) if has_indices else RawTensor(ir.DataType.INT64, (0,), b"")
        tensor = SparseTensor(values, indices, tuple(proto.dims))
        if not _indices_fit(tensor):
            raise ModelError(f"sparse tensor {owner!r}: its indices do not fit its values and its shape")
        tensor.name = values.name
        return tensor

    def _contents(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        dtype, dims = _DATA_TYPES.get(proto.data_type), tuple(proto.dims[:])
        if dtype is None:
            raise ModelError(f"its element type {proto.data_type} is unknown")
        if len(dims) > MAX_RANK:
            raise ModelError(f"it has {len(dims)} dims, and the limit is {MAX_RANK}")
        if dims and min(dims) < 0:
            raise ModelError(f"its shape {list(dims)} has a negative dim")
        if 0 in dims and math.prod(filter(None, dims)) >= _MAX_ELEMENTS:
            raise ModelError(f"its shape {list(dims)} is too large")
        if dtype is ir.DataType.STRING:
            check_fit(len(proto.string_data), math.prod(dims), "strings", dims)
            return ir.StringTensor(proto.string_data[:], shape=frozen_shape(dims))
        return RawTensor(dtype, dims, self.raw(proto, dtype, dims))

    def raw(self, proto: onnx.TensorProto, dtype: ir.DataType, dims: Dims) -> bytes | Extent | Borrowed:
        needed = byte_count(dtype, math.prod(dims))
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return self._locate(proto, needed)
        if proto.external_data and proto.external_data[-1].key == CUT:
            return _from_cut(self._cuts[int(proto.external_data[-1].value)], dtype, dims)
        if proto.HasField("raw_data"):
            data = proto.raw_data
            check_fit(len(data), needed, "bytes", dims)
            return data if needed < LARGE else Borrowed(ir.serde.TensorProtoTensor(proto))
        _check_typed_field(proto, dtype, dims)
        tensor = ir.serde.TensorProtoTensor(proto)
        return tensor.tobytes() if needed < LARGE else Borrowed(tensor)


def _from_cut(cut: Cutout, dtype: ir.DataType, dims: Dims) -> Extent:
    _check_field_suits(cut.field, dtype)
    if cut.field in _SAME_AS_RAW:
        check_fit(len(cut.extent), byte_count(dtype, math.prod(dims)), "bytes", dims)
        return cut.extent
    # Varints cannot be read at random, so they are decoded now, one tensor at a time.
    proto = onnx.TensorProto(data_type=dtype, dims=dims)
    proto.MergeFromString(bytes_field(proto.DESCRIPTOR.fields_by_name[cut.field].number, cut.extent[:]))
    _check_typed_field(proto, dtype, dims)
    return spill(ir.serde.TensorProtoTensor(proto).tobytes())


def _check_typed_field(proto: onnx.TensorProto, dtype: ir.DataType, dims: Dims) -> None:
    for field in _ALL_TYPED_FIELDS:
        if getattr(proto, field):
            _check_field_suits(field, dtype)
    needed = math.prod(dims)
    if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128):
        needed *= 2
    elif BITS[dtype] in (2, 4):
        needed = byte_count(dtype, needed)
    field = _TYPED_FIELDS[dtype]
    check_fit(len(getattr(proto, field)), needed, f"entries in {field}", dims)


def _check_field_suits(field: str, dtype: ir.DataType) -> None:
    if field not in ("raw_data", _TYPED_FIELDS[dtype]):
        raise ModelError(f"it is of type {dtype.name}, but has data in {field}")


def check_fit(found: int, needed: int, unit: str, dims: Dims) -> None:
    if found != needed:
        raise ModelError(f"it has {found} {unit}, but its shape {list(dims)} needs {needed}")


def _indices_fit(tensor: SparseTensor) -> bool:
    count, rank = tensor.values.size, len(tensor.dims)
    if rank > MAX_RANK or min(tensor.dims, default=0) < 0 or tensor.size >= _MAX_ELEMENTS:
        return False
    indices = tensor.indices.numpy()
    if len(tensor.values.shape) != 1 or indices.dtype.kind != "i":
        return False
    if indices.shape not in ((count,), (count, rank)):
        return False
    limits = np.array(tensor.size if indices.ndim == 1 else tensor.dims, np.int64)
    return bool(((indices >= 0) & (indices < limits)).all())
