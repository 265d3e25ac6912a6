"""ONNX's text formats, which a file's extension chooses."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from folder.errors import ModelError
from folder.files.scan import tensors_in
from folder.files.storage import quoted
from folder.files.wire import decoded

_PARSE_ERRORS = (onnx.parser.ParseError, text_format.ParseError, json_format.ParseError, ValueError)
_LONGEST_LINE = 120


def text_format_of(path: Path) -> str | None:
    """The name of the path's text format, or None for a binary model."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def parse_text(data: bytes, name: str, path: Path) -> onnx.ModelProto:
    try:
        text = data.decode("utf-8-sig")
        # ONNX's loader warns that its own syntax is experimental; its parser does not.
        return onnx.parser.parse_model(text) if name == "onnxtxt" else onnx.load_model_from_string(text, name)
    except _PARSE_ERRORS as error:
        raise ModelError(f"{quoted(path)} is not a model in the {name} format: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """A parser's complaint as one short line. It quotes the file, so it may hold anything."""
    complaint = error.args[0] if isinstance(error, onnx.parser.ParseError) else str(error)
    lines = [line.strip()[:_LONGEST_LINE] for line in decoded(complaint).splitlines()[:3]]
    return "".join(filter(str.isprintable, " ".join(lines)))


def print_text(proto: onnx.ModelProto, name: str, path: Path) -> bytes:
    """ONNX's printers skip what they cannot spell, so the text is read back before it is trusted."""
    try:
        text: bytes = onnx.serialization.registry.get(name).serialize_proto(proto)
        if _is_utf8(proto) and _inline_data(parse_text(text, name, path)) == _inline_data(proto):
            return text
    except (ModelError, DecodeError, json_format.Error, TypeError, ValueError):
        pass
    raise ModelError(f"cannot write {quoted(path)}: the {name} format cannot hold this model; use .onnx")


def _is_utf8(message: Any) -> bool:
    """Protobuf hands over bytes for a name that is not, and JSON would print their repr in its place."""
    for field, value in message.ListFields():
        items = [value] if isinstance(value, str | bytes | Message) else value
        if field.type == field.TYPE_STRING and bytes in map(type, items):
            return False
        if field.type == field.TYPE_MESSAGE and not all(map(_is_utf8, items)):
            return False
    return True


def _inline_data(proto: onnx.ModelProto) -> list[object]:
    return [
        tensor.string_data[:] or onnx.numpy_helper.to_array(tensor).tobytes()
        for tensor in tensors_in(proto)
        if not tensor.external_data
    ]
