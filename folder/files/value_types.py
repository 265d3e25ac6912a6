"""The types of values, from and to TypeProto."""

import functools
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from folder.files.fields import DIM, SHAPE, TENSOR_TYPE, TYPE
from folder.files.wire import bytes_field, decoded, int_field, optional_text, text_field

_ELEMENT_TYPES = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}


@dataclass(unsafe_hash=True)
class VerbatimType:
    """A type that onnx_ir cannot hold, such as a map or a sequence of maps. It is saved as it was read."""

    serialized: bytes
    denotation: str | None = None
    elem_type: Any = None
    dtype: Any = None


class TypeDecoder:
    """Decodes each distinct tensor type once: most values of a model share a few."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[ir.DataType, ir.Shape | None]] = {}

    def decode(self, proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
        serialized = proto.SerializeToString()
        if serialized not in self._known:
            if not _fits_ir(proto):
                return VerbatimType(serialized) if proto.WhichOneof("value") else None, None
            if not proto.HasField("tensor_type") or proto.denotation:
                return _decode_any(proto)
            self._known[serialized] = _ELEMENT_TYPES[proto.tensor_type.elem_type], _shape(proto.tensor_type)
        dtype, shape = self._known[serialized]
        return ir.TensorType(dtype), shape  # A type is not shared, as setting `value.dtype` edits it.


def _fits_ir(proto: onnx.TypeProto) -> bool:
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    if kind in ("tensor_type", "sparse_tensor_type"):
        return getattr(proto, kind).elem_type in _ELEMENT_TYPES
    return proto.HasField("opaque_type")


def _decode_any(proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    try:
        declared = ir.serde.from_proto(proto)
        _encode_any(declared.type, declared.shape)
    except ir.serde.SerdeError:  # onnx_ir can neither read nor write text that is not UTF-8.
        return VerbatimType(proto.SerializeToString()), None
    return declared.type, declared.shape


def _shape(proto: onnx.TypeProto.Tensor) -> ir.Shape | None:
    if not proto.HasField("shape"):
        return None
    dims = proto.shape.dim
    return ir.Shape(map(_dim, dims), [decoded(dim.denotation) or None for dim in dims], frozen=True)


def _dim(proto: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if proto.HasField("dim_value"):
        return proto.dim_value
    return decoded(proto.dim_param) if proto.HasField("dim_param") else None


class TypeEncoder:
    """Most values share their shape with others, which is encoded once."""

    def __init__(self) -> None:
        self._known: dict[tuple[ir.DataType, int], tuple[bytes, ir.Shape]] = {}

    def encode(self, value_type: ir.TypeProtocol | None, shape: ir.Shape | None) -> bytes:
        if type(value_type) is not ir.TensorType or value_type.denotation or shape is None:
            return _encode_any(value_type, shape)
        if (found := self._known.get(key := (value_type.dtype, id(shape)))) is None:
            dims = [dim if isinstance(dim, int) else dim.value for dim in shape]
            body = b"".join(map(_encode_dim, dims, map(shape.get_denotation, range(len(dims)))))
            tensor = int_field(TENSOR_TYPE.elem_type, value_type.dtype) + bytes_field(TENSOR_TYPE.shape, body)
            found = self._known[key] = bytes_field(TYPE.tensor_type, tensor), shape  # so its id stays taken
        return found[0]


@functools.lru_cache(maxsize=4096)
def _encode_dim(dim: int | str | None, denotation: str | None) -> bytes:
    if isinstance(dim, int):
        size = int_field(DIM.dim_value, dim)
    else:
        size = b"" if dim is None else text_field(DIM.dim_param, dim)
    return bytes_field(SHAPE.dim, size + optional_text(DIM.denotation, denotation))


def _encode_any(value_type: ir.TypeProtocol | None, shape: ir.Shape | None) -> bytes:
    if value_type is None:
        return b""
    if type(value_type) is VerbatimType:
        return value_type.serialized
    proto = ir.serde.serialize_type(value_type)
    if shape is not None:
        ir.serde.serialize_shape_into(proto, shape)
    return proto.SerializeToString()
