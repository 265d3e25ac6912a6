"""What the stand-ins share: the other tools' names for passes, and the refusal of what folder lacks."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from folder.errors import UsageError
from folder.options import Options, listed
from folder.options.input_shapes import Size
from folder.options.suggestions import no_such
from folder.rules import all_rules
from folder.run.sources import Source, working_model

# Where a pass has no one counterpart, every rule that could do its work is turned off.
_GEMM = "fuse_matmul_add fuse_bias_of_two_products fuse_transpose_into_gemm fuse_batchnorm_into_matmul"
_BATCHNORM = "fuse_batchnorm fuse_batchnorm_into_matmul"
_SCALE = "fuse_scale_and_shift fuse_distant_scale"
_PAD_INTO_CONV = "fuse_pad_into_conv fuse_pad_past_unsqueeze"
_COMMON = "merge_common_nodes reuse_equal_value"
_VIEWS = "merge_reshapes merge_reshapes_around_pointwise merge_moves"
_IDLE_VIEW = "drop_idle_reshape reuse_equal_value"
_SHAPES = "shapes spell_reshape_target"
# These only tidy how a graph is stored. folder does so on every run, and can only warn of it.
_ALWAYS = (
    *("eliminate_deadend", "eliminate_duplicate_initializer", "eliminate_unused_initializer"),
    *("extract_constant_to_initializer", "weight_tying"),
)
_RULES_OF_PASS = dict.fromkeys(_ALWAYS, "") | {
    # onnxsim
    "eliminate_common_subexpression": _COMMON,
    "eliminate_consecutive_idempotent_ops": f"drop_repeated_op {_VIEWS}",
    "eliminate_identity": "drop_identity reuse_equal_value",
    "eliminate_if_with_const_cond": "inline_decided_if",
    "eliminate_nop_cast": "drop_idle_cast merge_casts reuse_equal_value",
    "eliminate_nop_concat": "drop_lone_operand_op reuse_equal_value",
    "eliminate_nop_dropout": "drop_dropout reuse_equal_value",
    "eliminate_nop_expand": f"{_IDLE_VIEW} expand_to_view drop_expand_before_broadcast",
    "eliminate_nop_flatten": _IDLE_VIEW,
    "eliminate_nop_monotone_argmax": "",
    "eliminate_nop_pad": "drop_idle_pad reuse_equal_value",
    "eliminate_nop_reshape": _IDLE_VIEW,
    "eliminate_nop_split": "drop_lone_operand_op split_to_slice reuse_equal_value",
    "eliminate_nop_transpose": f"layout channels {_IDLE_VIEW}",
    "eliminate_nop_with_unit": "drop_neutral_operand drop_added_zero drop_uniform_operand reuse_equal_value",
    "eliminate_shape_gather": _SHAPES,
    "eliminate_shape_op": _SHAPES,
    "eliminate_slice_after_shape": _SHAPES,
    "fuse_concat_into_reshape": _SHAPES,
    "fuse_consecutive_squeeze_unsqueeze": _VIEWS,
    "fuse_consecutive_squeezes": _VIEWS,
    "fuse_consecutive_unsqueezes": _VIEWS,
    "nop": "",
    "rewrite_where": "swap_where_choices",
    "fuse_add_bias_into_conv": _SCALE,
    "fuse_bn_into_conv": _BATCHNORM,
    "fuse_consecutive_concats": "flatten_concats",
    "fuse_consecutive_log_softmax": "",
    "fuse_consecutive_reduce_unsqueeze": "choose_keepdims",
    "fuse_consecutive_slices": "merge_slices",
    "fuse_consecutive_transposes": "layout channels",
    "fuse_matmul_add_bias_into_gemm": _GEMM,
    "fuse_pad_into_conv": _PAD_INTO_CONV,
    "fuse_pad_into_pool": "fuse_pad_into_pool",
    "fuse_qkv": "siblings",
    "fuse_transpose_into_gemm": "fuse_transpose_into_gemm fuse_transpose_of_gemm",
    # onnxslim
    "constant_folding": "fold_constant",
    "subexpression_elimination": _COMMON,
    "dead_node_elimination": "idle drop_identity drop_dropout drop_neutral_operand drop_added_zero "
    "drop_idle_transpose drop_idle_resize reuse_equal_value",
    "graph_fusion": "fusions padding products composites siblings reshapes layout channels merge_slices "
    "flatten_concats choose_keepdims",
    "EliminationReshapeAs": _SHAPES,
    "EliminationTransposeViewTranspose": "layout channels",
    "EliminationUnsqueeze": _VIEWS,
    "FusionConcatReshape": _SHAPES,
    "FusionGelu": "compose_gelu compose_tanh_gelu",
    "EliminationConcat": "flatten_concats",
    "EliminationReshape": "reshapes layout",
    "EliminationSlice": "merge_slices",
    "EliminationTranspose": "layout channels",
    "EliminationTransposeAsReshape": "transpose_to_reshape merge_moves",
    "FusionConvAdd": _SCALE,
    "FusionConvBN": _BATCHNORM,
    "FusionConvMul": _SCALE,
    "FusionConvTransposeAdd": _SCALE,
    "FusionConvTransposeBN": _BATCHNORM,
    "FusionConvTransposeMul": _SCALE,
    "FusionGemm": _GEMM,
    "FusionGemmAdd": f"{_SCALE} fuse_matmul_add",
    "FusionGemmMul": _SCALE,
    "FusionPadConv": _PAD_INTO_CONV,
    "FusionReduce": "choose_keepdims",
}
PASSES = tuple(_RULES_OF_PASS)


def rules_of(passes: Any) -> list[str]:
    """The rules to skip so that none of these passes' work is done."""
    names = listed(passes or ())
    for name in names:
        if name not in _RULES_OF_PASS:
            raise no_such("pass that folder can skip named", str(name), PASSES)
        if name in _ALWAYS:
            warnings.warn(f"folder does the work of {name} on every run", stacklevel=3)
    return [rule for name in names for rule in _RULES_OF_PASS[name].split()]


def all_but_folding() -> list[str]:
    return [rule.name for rule in all_rules() if rule.name not in ("fold_constant", "drop_identity")]


def without_outputs(source: Source, unused: Sequence[str]) -> Source:
    """Unlike `--outputs`, this leaves every input."""
    if not unused:
        return source
    model = working_model(source)
    outputs = model.graph.outputs
    names = [value.name or "" for value in outputs]
    for name in unused:
        if name not in names:
            raise no_such("output", name, names)
    if set(names) == set(unused):
        raise UsageError("every output is named as unused, so nothing would be left")
    for value in [value for value in outputs if value.name in unused]:
        outputs.remove(value)
    return model


def _shapes(given: object) -> Mapping[str, Sequence[Size]]:
    return Options.of({"input_shapes": given}).input_shapes


def zeros_left_alone(shapes: object) -> dict[str, list[Size]]:
    """As onnxsim reads shapes."""
    return {name: [size or None for size in shape] for name, shape in _shapes(shapes).items()}


def negatives_freed(source: Source, given: object) -> dict[str, list[Size]]:
    """As onnxslim reads shapes: a dim of -1 takes any size, even where the model fixes it."""
    shapes = {name: list(shape) for name, shape in _shapes(given).items()}
    is_open = any(None in shape for shape in shapes.values())
    for position, value in enumerate(working_model(source).graph.inputs if is_open else ()):
        shape = shapes.get(value.name or "", [])
        for axis, (size, declared) in enumerate(zip(shape, value.shape or (), strict=False)):
            if size is None and isinstance(declared, int):
                shape[axis] = f"input{position}_dim{axis}"
    return shapes


def opset_of(version: int | str | None) -> int | str | None:
    return onnx.defs.onnx_opset_version() if version == "latest" else version


def conversion_to(dtype: str | None) -> dict[str, Any]:
    """onnxslim converts inputs and outputs too. A function that is kept would not be converted."""
    return {"dtype": dtype, "convert_io": bool(dtype), "keep_functions": not dtype}


def refuse(tool: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Each of these options must be one of `defaults`, and have that value or None."""
    for name, value in options.items():
        if name not in defaults or not (value is None or value == defaults[name]):
            raise UsageError(f"folder does not implement {tool}'s option {name}={value!r}")
