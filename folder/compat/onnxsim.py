"""Stands in for onnxsim: `simplify`, and `python -m folder.compat.onnxsim IN OUT`."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from folder import __version__, files
from folder.compat.translation import all_but_folding, outputs_but, refuse, rules_of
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
    "target_opset_version": None,
    "extra_optimizers": None,
    "custom_rewriter": None,
    "function_rewrite_rules": None,
    "providers": None,
    "output_path": None,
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
        "input_shapes": overwrite_input_shapes or (None if dynamic_input_shape else input_shapes),
        "freeze_inputs": not mutable_initializer,
        "keep_functions": not inline_functions,
        "max_growth": tensor_size_threshold,
        "outputs": outputs_but(model, listed(unused_output or ())),
        "skip": skip,
        "check": check_n > 0,
        "check_input": input_data if check_n > 0 else None,
    }
    job = Job(options, test_shapes=test_input_shapes or (input_shapes if dynamic_input_shape else None))
    try:
        return files.to_proto(job.on_model(model)), True
    except CheckError as error:
        warnings.warn(f"folder leaves the model as it is: {error}", stacklevel=2)
        return files.to_proto(working_model(model)), False


if __name__ == "__main__":
    from folder.compat.commands import onnxsim_main

    sys.exit(onnxsim_main())
