"""ONNX Runtime's CPU provider as the reference. It judges all that folder writes, whatever the target."""

import math
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from folder import files
from folder.ops.traits import RANDOM_OPS
from folder.ops.types import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, STRING

_HALF_OR_SINGLE = frozenset({FLOAT16, FLOAT})
_REAL = _HALF_OR_SINGLE | {DOUBLE}
_NUMBERS = _REAL | {INT32, INT64}
_PLAIN = _NUMBERS | {BOOL, STRING, DataType.INT8, DataType.UINT8}
_MOVABLE = _PLAIN | {DataType.INT16, DataType.UINT16, DataType.UINT32, DataType.UINT64, DataType.BFLOAT16}

_KERNELS = {
    "Cast Concat Flatten Gather Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze": _MOVABLE,
    "Size": _MOVABLE - {DataType.BFLOAT16},
    "Expand Tile": _PLAIN - {STRING},
    "Abs Add Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Sub": _NUMBERS,
    "CumSum MatMul Pad ReduceMax ReduceMin ReduceProd ReduceSum": _NUMBERS,
    "GatherElements GatherND ScatterElements ScatterND": _PLAIN,
    "DequantizeLinear": _HALF_OR_SINGLE | {DataType.INT4, DataType.UINT4, DataType.INT8, DataType.UINT8},
    "Equal": _NUMBERS | {BOOL},
    "Where": _NUMBERS | {STRING, DataType.UINT8},
    "Range": {FLOAT, DOUBLE, INT32, INT64},
    "Exp Gemm LayerNormalization Log Reciprocal Relu Sigmoid Softmax Sqrt Sum Tanh": _REAL,
    "And Not Or Xor": {BOOL},
    "ConstantOfShape": {INT64},
}
_TYPES = {op: frozenset(types) for ops, types in _KERNELS.items() for op in ops.split()}
_TYPE_AGNOSTIC = ("If", "Loop", "Scan", "Optional", "Sequence", "SplitToSequence", "ConcatFromSequence")
_FIRST_WITHOUT_KERNEL = {
    **dict.fromkeys((*RANDOM_OPS, "GlobalLpPool", "MaxRoiPool", "RoiAlign"), 22),
    "Swish": 25,
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), 28),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), 28),
}
PICKY_OPS = ("Div", "Mod", "Resize", "Upsample")
_FIRST_OPSETS = {("Clip", DOUBLE): 12, ("Max", DOUBLE): 8, ("Min", DOUBLE): 8}


def has_kernel(op_type: str, dtype: DataType | None, opset: int) -> bool:
    """Ops that the table does not name are trusted for float32 and float16."""
    if opset >= _FIRST_WITHOUT_KERNEL.get(op_type, math.inf):
        return False
    if op_type.startswith(_TYPE_AGNOSTIC) or (dtype is None and _TYPES.get(op_type, frozenset()) >= _PLAIN):
        return True
    return dtype in _TYPES.get(op_type, _HALF_OR_SINGLE) and opset >= _FIRST_OPSETS.get((op_type, dtype), 0)


def kernel_refuses(node: ir.Node, constants: Sequence[ir.TensorProtocol | None]) -> bool:
    """The kernels of `PICKY_OPS` check two kinds of constant as they are made: divisors and scales."""
    if node.op_type in ("Div", "Mod") and (divisor := constants[-1] if constants else None) is not None:
        return divisor.dtype.is_integer() and not files.read_array(divisor).all()
    if node.op_type in ("Resize", "Upsample") and len(constants) > 1:
        scales = [] if (given := constants[:3][-1]) is None else files.read_array(given).ravel().tolist()
        ranks = {"linear": (2, 3, 4, 5), "cubic": (2, 4)}.get(node.attributes.get_string("mode") or "")
        is_spatial = len(scales) < 4 or (scales[0] == 1 and 1 in (scales[1], len(scales) == 4 and scales[3]))
        is_in_range = all(scale >= 1 if node.op_type == "Upsample" else scale > 0 for scale in scales)
        return bool(scales) and not (is_in_range and (not ranks or (len(scales) in ranks and is_spatial)))
    return False
