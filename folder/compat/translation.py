"""What the stand-ins share: the other tools' names for passes, and the refusal of what folder lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

from folder.errors import UsageError
from folder.options import listed
from folder.options.suggestions import no_such
from folder.rules import RULES
from folder.run.sources import Source, working_model

# Where a pass has no one counterpart, every rule that could do its work is turned off.
_GEMM = "fuse_matmul_add fuse_bias_of_two_products fuse_transpose_into_gemm fuse_batchnorm_into_matmul"
_BATCHNORM = "fuse_batchnorm fuse_batchnorm_into_matmul"
_SCALE = "fuse_scale_and_shift fuse_distant_scale"
_PAD_INTO_CONV = "fuse_pad_into_conv fuse_pad_past_unsqueeze"
_RULES_OF_PASS = {
    # onnxsim
    "eliminate_common_subexpression": "merge_common_nodes reuse_equal_value",
    "eliminate_if_with_const_cond": "inline_decided_if",
    "eliminate_nop_cast": "drop_idle_cast",
    "eliminate_nop_dropout": "drop_dropout",
    "eliminate_nop_monotone_argmax": "",
    "eliminate_nop_pad": "drop_idle_pad",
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
    "fuse_qkv": "",
    "fuse_transpose_into_gemm": "fuse_transpose_into_gemm fuse_transpose_of_gemm",
    # onnxslim
    "constant_folding": "fold_constant",
    "subexpression_elimination": "merge_common_nodes reuse_equal_value",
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
    return [rule for name in names for rule in _RULES_OF_PASS[name].split()]


def all_but_folding() -> list[str]:
    return [rule.name for rule in RULES if rule.name not in ("fold_constant", "drop_identity")]


def outputs_but(model: Source, unused: Sequence[str]) -> list[str] | None:
    if not unused:
        return None
    names = [value.name or "" for value in working_model(model).graph.outputs]
    for name in unused:
        if name not in names:
            raise no_such("output", name, names)
    if set(names) == set(unused):
        raise UsageError("every output is named as unused, so nothing would be left")
    return [name for name in names if name not in unused]


def refuse(tool: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Each of these options must be one of `defaults`, and have that value or None."""
    for name, value in options.items():
        if name not in defaults or not (value is None or value == defaults[name]):
            raise UsageError(f"folder does not implement {tool}'s option {name}={value!r}")
