"""Stands in for onnxslim: `slim`, and `python -m folder.compat.onnxslim IN OUT`."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import onnx

from folder import __version__, files
from folder.compat.translation import conversion_to, negatives_freed, refuse, rules_of
from folder.errors import CheckError
from folder.job import Job
from folder.options import listed
from folder.run.sources import FilePath

__all__ = ["__version__", "slim"]

_UNIMPLEMENTED = {
    "inputs": None,
    "no_shape_infer": False,
    "model_check_inputs": None,
    "dump_to_disk": False,
}


def slim(
    model: onnx.ModelProto | FilePath | list[onnx.ModelProto | FilePath],
    output_model: FilePath | None = None,
    *,
    skip_fusion_patterns: Sequence[str] | None = None,
    skip_optimizations: Sequence[str] | None = None,
    input_shapes: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    model_check: bool = False,
    size_threshold: int | str | None = None,
    save_as_external_data: bool = False,
    dtype: str | None = None,
    inspect: bool = False,
    verbose: bool = False,
    **others: Any,
) -> onnx.ModelProto | None:
    """The optimized model; or None if it is written to `output_model`, or `model_check` fails.

    A list of models is only described, side by side.
    `verbose` does nothing: the logger "folder" has each rewrite at the level DEBUG.
    """
    refuse("onnxslim", others, _UNIMPLEMENTED)
    if inspect or isinstance(model, list):
        _describe(model if isinstance(model, list) else [model])
    if isinstance(model, list):
        return None
    job = Job(
        {
            "input_shapes": negatives_freed(model, input_shapes),
            "freeze_inputs": True,
            **conversion_to(dtype),
            "max_growth": size_threshold or None,
            "outputs": outputs,
            "skip": rules_of([*listed(skip_fusion_patterns or ()), *listed(skip_optimizations or ())]),
            "check": model_check,
        }
    )
    try:
        if not output_model:
            return files.to_proto(job.on_model(model))
        job.on_file(model, output_model, save_as_external_data or None)
    except CheckError as error:
        warnings.warn(f"folder gives no model: {error}", stacklevel=2)
    return None


def _describe(models: Sequence[onnx.ModelProto | FilePath]) -> None:
    from folder.cli.info import as_text
    from folder.reports.info import info

    titles = [each.graph.name if isinstance(each, onnx.ModelProto) else str(each) for each in models]
    print(as_text(titles, list(map(info, models))))


if __name__ == "__main__":
    from folder.compat.commands import onnxslim_main

    sys.exit(onnxslim_main())
