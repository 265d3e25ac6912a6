"""Stands in for onnxsim: `simplify`, and `python -m folder.compat.onnxsim IN OUT`."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from folder import __version__, files
from folder.compat.translation import (
    all_but_folding,
    opset_of,
    refuse,
    rules_of,
    without_outputs,
    zeros_left_alone,
)
from folder.errors import CheckError
from folder.job import Job
from folder.options import listed
from folder.run.sources import FilePath, working_model

__all__ = ["__version__", "simplify"]

_UNIMPLEMENTED = {
    "skip_shape_inference": False,
    "custom_lib": None,
    "initializers_as_constants": True,
    "import_custom_schemas": True,
    "extra_optimizers": None,
    "custom_rewriter": None,
    "function_rewrite_rules": None,
    "providers": None,
    "input_fill": "random",
    "gemm_fusion_backend": "ort_cpu",
    "profile": None,
    "ort_profile": None,
    "merge_ort_profile": False,
    "output_path": None,
    "external_data_threshold": "100MB",
    "range_opt": False,
    "certify": False,
    "check_hazards": False,
    "check_gradients": False,
    "gradient_precision": "fp32",
}


def simplify(
    model: onnx.ModelProto | FilePath,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Mapping[Any, Sequence[int]] | None = None,
    test_input_shapes: Mapping[Any, Sequence[int]] | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | None = None,
    mutable_initializer: bool = False,
    *,
    input_shapes: Mapping[Any, Sequence[int]] | None = None,
    inline_functions: bool = False,
    target_opset_version: int | str | None = None,
    check_rtol: float = 1e-4,
    check_atol: float = 1e-5,
    **others: Any,
) -> tuple[onnx.ModelProto, bool]:
    """The optimized model and True or, if `check_n` asks for a check and it fails, the original and False.

    Subgraphs are always optimized, whatever `include_subgraph` says.
    """
    others |= {"skip_shape_inference": skip_shape_inference, "custom_lib": custom_lib}
    refuse("onnxsim", others, _UNIMPLEMENTED)
    skip = rules_of([*listed(skipped_optimizers or ()), *["fuse_bn_into_conv"] * skip_fuse_bn])
    skip += ["fold_constant"] * skip_constant_folding
    skip += [] if perform_optimization else all_but_folding()
    options = {
        "input_shapes": zeros_left_alone(
            overwrite_input_shapes or (None if dynamic_input_shape else input_shapes)
        ),
        "freeze_inputs": not mutable_initializer,
        "keep_functions": not inline_functions,
        "max_growth": tensor_size_threshold,
        "opset": opset_of(target_opset_version),
        "skip": skip,
        "check": check_n > 0,
        "check_input": input_data if check_n > 0 else None,
    }
    test_shapes = test_input_shapes or (input_shapes if dynamic_input_shape else None)
    job = Job(options, test_shapes=test_shapes, slack=(check_rtol, check_atol))
    try:
        return files.to_proto(job.on_model(without_outputs(model, listed(unused_output or ())))), True
    except CheckError as error:
        warnings.warn(f"folder leaves the model as it is: {error}", stacklevel=2)
        return files.to_proto(working_model(model)), False


if __name__ == "__main__":
    from folder.compat.commands import onnxsim_main

    sys.exit(onnxsim_main())
