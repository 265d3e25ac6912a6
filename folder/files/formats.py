"""ONNX's text formats, which a file's extension chooses."""

import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format

from folder.errors import ModelError
from folder.files.storage import quoted
from folder.files.wire import decoded

_LONGEST_REASON = 200


def text_format_of(path: Path) -> str | None:
    """The name of the path's text format, or None for a binary model."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def parse_text(data: bytes, name: str, path: Path) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # ONNX calls its own syntax experimental.
            return onnx.load_model_from_string(data.decode("utf-8-sig"), name)
    except (onnx.parser.ParseError, text_format.ParseError, json_format.ParseError, ValueError) as error:
        cause = error.args[0] if isinstance(error.args[0], bytes) else str(error)
        reason = "".join(filter(str.isprintable, " ".join(decoded(cause).split())))[:_LONGEST_REASON]
        raise ModelError(f"{quoted(path)} is not a valid model in the {name} format: {reason}") from error


def print_text(proto: onnx.ModelProto, name: str) -> bytes:
    return onnx.serialization.registry.get(name).serialize_proto(proto)
