"""The library's entry points."""

import os
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from folder import files
from folder.errors import UsageError
from folder.files.encode import without_weights
from folder.files.tensors import LARGE
from folder.job import Job
from folder.results import Report
from folder.run.sources import FilePath

ModelT = TypeVar("ModelT", onnx.ModelProto, ir.Model)


def optimize(model: ModelT, **options: Any) -> ModelT:
    """Returns an optimized model of the same type, and leaves `model` unchanged.

    The options are the command line's flags in snake case, such as `dims={"batch": 1}` or `check=True`.
    """
    if isinstance(model, ir.Model):
        return Job(options).on_model(model)
    if not isinstance(model, onnx.ModelProto):
        found = type(model).__name__
        raise UsageError(
            f"expected an onnx.ModelProto or onnx_ir.Model, not {found}; optimize_file takes paths"
        )
    return files.to_proto(Job(options).on_model(model))


def optimize_file(
    src: FilePath, dst: FilePath, *, external_data: bool | None = None, **options: Any
) -> Report:
    """Optimizes the model at `src` into `dst`, which may be `src`. A failure leaves `dst` as it was."""
    for path in (src, dst):
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"expected a path, not {type(path).__name__}; optimize takes a model")
    return Job(options).on_file(src, dst, external_data)


class FolderPass(ir.passes.FunctionalPass):
    """`optimize` as an onnx_ir pass. It gives a new model, and says truly whether that differs."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._job = Job(options)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        result = self._job.on_model(model)
        return ir.passes.PassResult(result, modified=_outline(result) != _outline(model))


def _outline(model: ir.Model) -> bytes:
    """All but the contents of large weights, which no rule changes without changing a node."""
    return without_weights(model, from_size=LARGE)[0]
