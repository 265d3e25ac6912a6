"""Forms that ONNX Runtime's providers for accelerators leave to the CPU, which cuts the graph in pieces."""

from folder.facts.node import Node
from folder.ops.types import FLOAT, INT32
from folder.targets.target import Form


def _is_no_plain_dense_layer(gemm: Node) -> bool:
    has_rows = gemm.has("C") and not (gemm[2].is_constant and gemm[2].shape[:-1] in ((), (1,)))
    is_scaled = (gemm.number("alpha"), gemm.number("beta")) != (1, 1)
    return not gemm[1].is_constant or bool(gemm.int("transA")) or has_rows or is_scaled


def _picks_from_an_open_shape(gather: Node) -> bool:
    return gather[1].rank == 0 and (gather[0].fact.static_shape is None or gather[0].rank > 4)


def _has_no_cuda_kernel(clip: Node) -> bool:
    return clip[0].dtype is INT32 or (clip.opset == 11 and clip[0].dtype is not FLOAT)


FALLBACKS = (
    Form("Gemm", "other than a constant matrix and a constant row (CoreML)", _is_no_plain_dense_layer),
    Form("Gather", "by a scalar, from a dynamic shape or five axes (CoreML)", _picks_from_an_open_shape),
    Form("Clip", "of int32, or of other types than float32 in opset 11 (CUDA)", _has_no_cuda_kernel),
    Form("LayerNormalization", "over several axes (QNN)", lambda n: n[0].axis(n.int("axis")) < n[0].rank - 1),
)
