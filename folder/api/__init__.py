"""The library's entry points."""

import os
from pathlib import Path
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from folder import files
from folder.errors import FolderError, ModelError, UsageError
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
    """Optimizes the model at `src` into `dst`, which may be `src`. A failure leaves `dst` as it was.

    A folder goes through `optimize_directory`. The report then sums up, and a failure is raised at the end.
    """
    _require_paths(src, dst)
    if not os.path.isdir(src):
        return Job(options).on_file(src, dst, external_data)
    from folder.api.directories import total

    outcomes = optimize_directory(src, dst, external_data=external_data, **options)
    if failures := [f"{name}: {each}" for name, each in outcomes.items() if isinstance(each, FolderError)]:
        raise ModelError("; ".join(failures))
    return total(outcomes)


def optimize_directory(
    src: FilePath, dst: FilePath, *, external_data: bool | None = None, **options: Any
) -> dict[str, Report | FolderError]:
    """Optimizes every model under `src` into `dst`, which may be `src`, and copies the other files.

    Returns each model's report, or its error, by its path in the folder. An option that names an input or
    a dim applies to the models that have it.
    """
    from folder.api.directories import optimize_all

    _require_paths(src, dst)
    return optimize_all(Path(src), Path(dst), external_data, options)


def _require_paths(*paths: object) -> None:
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"expected a path, not {type(path).__name__}; optimize takes a model")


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
