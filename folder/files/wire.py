"""Protobuf's wire format, as far as writing needs it, with room for weights that are not in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from folder.files.fields import ENTRY
from folder.files.storage import Data
from folder.files.tensors import raw_data

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


class _EscapedText(str):
    """Text that was not UTF-8. Whoever encodes it, onnx_ir included, gets the original bytes."""

    def encode(self, encoding: str = "utf-8", errors: str = "surrogateescape") -> bytes:
        return super().encode(encoding, errors)


def decoded(text: str | bytes) -> str:
    """A string field as `str`. Protobuf hands over bytes where one is not UTF-8."""
    return text if isinstance(text, str) else text.decode("utf-8", "surrogateescape")


def attribute_text(data: bytes) -> str:
    """The value of a string attribute, which may be any bytes, such as a tokenizer's model."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _EscapedText(decoded(data))


def encoded(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text


def _long_varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


class _Varints(dict[int, bytes]):
    def __missing__(self, number: int) -> bytes:
        return _long_varint(number)


varint = _Varints({number: _long_varint(number) for number in range(1024)}).__getitem__


def field_key(number: int, wire_type: int = DELIMITED) -> bytes:
    return varint(number << 3 | wire_type)


_TAGS = [field_key(number) for number in range(32)]


def int_field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def bytes_field(number: int, data: bytes) -> bytes:
    return _TAGS[number] + varint(len(data)) + data


def text_field(number: int, text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return _TAGS[number] + varint(len(data)) + data


def optional_text(number: int, text: str | None) -> bytes:
    return text_field(number, text) if text else b""


def entry_field(number: int, key: str, value: str) -> bytes:
    """A StringStringEntryProto."""
    return bytes_field(number, text_field(ENTRY.key, key) + text_field(ENTRY.value, value))


@dataclass(frozen=True, slots=True)
class Weight:
    """The raw_data of a tensor, which is read only when it is written."""

    tensor: ir.TensorProtocol
    length: int

    def __len__(self) -> int:
        return self.length


class Rope:
    """Encoded bytes with weights among them."""

    def __init__(self, parts: list["Piece"]) -> None:
        self.parts = parts
        self._length = sum(map(len, parts))

    def __len__(self) -> int:
        return self._length


Piece = bytes | Weight | Rope


def joined(parts: list[Piece]) -> Piece:
    try:
        return b"".join(parts)  # type: ignore[arg-type]
    except TypeError:
        return Rope(parts)


def message_field(number: int, parts: list[Piece]) -> Piece:
    body = joined(parts)
    header = _TAGS[number] + varint(len(body))
    return header + body if type(body) is bytes else Rope([header, body])


def flattened(piece: Piece) -> bytes:
    return b"".join(data[:] for data in stream(piece))


def stream(piece: Piece) -> Iterator[Data]:
    """The contents of a piece in order, one weight at a time."""
    if isinstance(piece, Rope):
        for part in piece.parts:
            yield from stream(part)
    elif isinstance(piece, Weight):
        yield raw_data(piece.tensor)
    else:
        yield piece
