"""The forms in which a caller hands a model over."""

import os
from typing import TypeAlias

import onnx
import onnx_ir as ir

from folder import files
from folder.errors import UsageError

FilePath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = FilePath | onnx.ModelProto | ir.Model


def working_model(source: Source) -> ir.Model:
    if isinstance(source, ir.Model):
        return files.working_copy(source)
    if isinstance(source, onnx.ModelProto):
        return files.from_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected a model or its path, not {type(source).__name__}")
    return files.load(source)
