"""Cutting the weights out of a binary model, so that protobuf parses only the graph.

The scan enters only fields that are large enough to hold a weight. Where it finds one, it leaves a
mark in its place: an `external_data` entry with the key `CUT` and the number of the cut.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from folder.files.storage import DiskFile, Extent
from folder.files.tensors import LARGE
from folder.files.wire import (
    DELIMITED,
    FIXED32,
    FIXED64,
    VARINT,
    Piece,
    entry_field,
    flattened,
    joined,
    message_field,
)

CUT = os.urandom(12).hex()  # random, so that no file holds it by itself

_WINDOW = 16 * 1024
_LONGEST_HEADER = 20  # two varints
_PROTOBUF_DEPTH = 100

# For each message, the fields that lead to tensors.
_ROUTES = {
    "ModelProto": ("graph", "functions"),
    "TrainingInfoProto": ("initialization", "algorithm"),
    "FunctionProto": ("node", "attribute_proto"),
    "GraphProto": ("node", "initializer", "sparse_initializer"),
    "NodeProto": ("attribute",),
    "AttributeProto": ("t", "g", "tensors", "graphs", "sparse_tensor", "sparse_tensors"),
    "SparseTensorProto": ("values", "indices"),
}
_SINGULAR = {"graph", "initialization", "algorithm", "t", "g", "sparse_tensor", "values", "indices"}
_NUMERIC_DATA = {"raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"}
_DATA_FIELDS = {f.number: f.name for f in onnx.TensorProto.DESCRIPTOR.fields if f.name in _NUMERIC_DATA}


class Cutout(NamedTuple):
    """The contents of one data field of a tensor."""

    field: str
    extent: Extent


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor of a parsed message, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    routes = _ROUTES[message.DESCRIPTOR.name]
    for field, value in message.ListFields():
        if field.name in routes:
            for child in [value] if field.name in _SINGULAR else value:
                yield from tensors_in(child)


def take_in(message: Any, data_of: Callable[[onnx.TensorProto], bytes]) -> None:
    """Puts the external data of a message's tensors inside them."""
    for tensor in tensors_in(message):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = data_of(tensor)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def cut_weights(source: DiskFile) -> tuple[bytes, list[Cutout]]:
    """The model's bytes without its weights, and where those are."""
    with source.opened() as file:
        scanner = _Scanner(source, file)
        parts = scanner.message(onnx.ModelProto.DESCRIPTOR, 0, source.size, depth=0)
    return flattened(joined(parts)), scanner.cuts


class _Scanner:
    def __init__(self, source: DiskFile, file: IO[bytes]) -> None:
        self._source = source
        self._file = file
        self.cuts: list[Cutout] = []

    def message(self, descriptor: Any, start: int, end: int, depth: int) -> list[Piece]:
        if depth > _PROTOBUF_DEPTH:
            raise RecursionError
        large, counts = self._fields(start, end)
        if descriptor.name == "TensorProto":
            return self._tensor(large, counts, start, end)
        if depth == 0 and not counts[onnx.ModelProto.GRAPH_FIELD_NUMBER]:
            raise DecodeError("there is no graph")  # Another kind of protobuf, which is not worth reading.
        parts: list[Piece] = []
        for field in large:
            route = descriptor.fields_by_number.get(field.number)
            if route is None or route.name not in _ROUTES[descriptor.name]:
                continue
            if route.name in _SINGULAR and counts[field.number] > 1:
                continue  # Protobuf merges the occurrences, so it must see them whole.
            inner = self.message(route.message_type, field.body, field.end, depth + 1)
            parts += self._read(start, field.start), message_field(field.number, inner)
            start = field.end
        return [*parts, self._read(start, end)]

    def _tensor(self, large: list[_Field], counts: Counter[int], start: int, end: int) -> list[Piece]:
        data = [field for field in large if field.number in _DATA_FIELDS]
        if not data or sum(counts[number] for number in _DATA_FIELDS) > 1:
            return [self._read(start, end)]
        (field,) = data
        mark = entry_field(onnx.TensorProto.EXTERNAL_DATA_FIELD_NUMBER, CUT, str(len(self.cuts)))
        extent = Extent(self._source, field.body, field.end - field.body)
        self.cuts.append(Cutout(_DATA_FIELDS[field.number], extent))
        return [self._read(start, field.start), self._read(field.end, end), mark]

    def _fields(self, position: int, end: int) -> tuple[list[_Field], Counter[int]]:
        """The large fields of a message, and how often each field occurs."""
        large: list[_Field] = []
        counts: Counter[int] = Counter()
        while position < end:
            base = position
            window = self._read(base, min(base + _WINDOW, end)) + bytes(_LONGEST_HEADER)
            stop = min(_WINDOW - _LONGEST_HEADER, end - base)
            numbers = []
            at = 0
            while at < stop:
                key, body = _varint_at(window, at)
                wire_type = key & 7
                if wire_type == DELIMITED:
                    length, body = _varint_at(window, body)
                    if length >= LARGE:
                        large.append(_Field(key >> 3, base + at, base + body, base + body + length))
                    at = body + length
                else:
                    at = _skip_scalar(window, body, key)
                numbers.append(key >> 3)
            counts.update(numbers)
            position = base + at
        if position > end:
            raise DecodeError("a field runs past the end of its message")
        return large, counts

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    """The varint at an index, and the index after it."""
    number = data[at]
    if number < 0x80:
        return number, at + 1
    number &= 0x7F
    for index in range(1, 10):
        byte = data[at + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise DecodeError("a varint is too long")


def _skip_scalar(data: bytes, at: int, key: int) -> int:
    wire_type = key & 7
    if key < 8 or wire_type not in (VARINT, FIXED32, FIXED64):  # ONNX has never had groups.
        raise DecodeError("a field has no valid tag")
    if wire_type == VARINT:
        return _varint_at(data, at)[1]
    return at + (4 if wire_type == FIXED32 else 8)
