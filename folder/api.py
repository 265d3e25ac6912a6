"""The library's entry points."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
from collections.abc import Iterator
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from folder import files
from folder.errors import UsageError
from folder.options import Options
from folder.pipeline import Pipeline
from folder.report import Report

ModelT = TypeVar("ModelT", onnx.ModelProto, ir.Model)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is a great many live objects, and Python's collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def optimize(model: ModelT, **options: Any) -> ModelT:
    """Returns an optimized model of the same type, and leaves `model` unchanged."""
    settings = Options(**options)
    with _collector_paused():
        if isinstance(model, ir.Model):
            Pipeline(copy := files.working_copy(model), settings).run()
            return copy
        if not isinstance(model, onnx.ModelProto):
            raise UsageError(f"expected an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}")
        Pipeline(loaded := files.from_proto(model), settings).run()
        return files.to_proto(loaded)


def optimize_file(
    src: str | os.PathLike[str],
    dst: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
    **options: Any,
) -> Report:
    """Optimizes the model at `src` into `dst`, which may be `src`. A failure leaves `dst` as it was."""
    settings = Options(**options)
    with _collector_paused():
        model = files.load(src)
        report = Pipeline(model, settings).run()
        saved = files.save(model, dst, external_data=external_data)
    return dataclasses.replace(report, bytes_after=saved.size, notes=(*report.notes, *saved.notes))
