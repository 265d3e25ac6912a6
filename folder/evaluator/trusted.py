"""The ops that `onnx.reference` may compute, and when. An op that is not listed is never folded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from folder.evaluator.arrays import Array
from folder.evaluator.limits import MAX_PYTHON_STEPS


class Call(NamedTuple):
    attributes: Mapping[str, Any]
    inputs: Sequence[Array | None]
    output_count: int
    result_size: int


class Trust(NamedTuple):
    agrees: Callable[[Call], object] = lambda call: True
    affordable: Callable[[Call], object] = lambda call: call.result_size <= MAX_PYTHON_STEPS
    since: int = 1
    widens: bool = False


TRUSTED = {
    op_type: Trust()
    for op_type in ("EyeLike", "Compress", "DepthToSpace", "SpaceToDepth", "Einsum", "DequantizeLinear")
}
